#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "runtime/executable.h"
#include "runtime/locks.h"
#include "values/cycles.h"

namespace torchscribe {

// Containers have no locks of their own, so the calls of a program that may keep one in its state take turns.
// It has to outlive the executable, to free the cycles in that state.
class StateLock {
 public:
  // One call's use of the state, with the arguments and results that it makes. The wait can be interrupted.
  class Turn {
   public:
    using Wait = void (*)(const std::function<void()>& until_locked);

    explicit Turn(StateLock& lock, Wait wait = [](const std::function<void()>& until_locked) { until_locked(); });
    Turn(const Turn&) = delete;
    ~Turn();

    bool is_exclusive() const { return held_; }

   private:
    Lock* held_ = nullptr;
    std::optional<CycleCollector::Scope> cycles_;
  };

  explicit StateLock(const Executable& executable);

  // Call before `value` is put into a slot from outside the program.
  void admit(const Value& value);

 private:
  std::atomic<bool> needed_ = false;
  Lock lock_;
  CycleCollector cycles_;
};

}  // namespace torchscribe
