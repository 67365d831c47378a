#pragma once

#include <atomic>
#include <mutex>

#include "runtime/executable.h"

namespace torchscribe {

// Containers have no locks of their own, so the calls of a program that may keep one in its state take turns.
class StateLock {
 public:
  explicit StateLock(const Executable& executable);

  bool needed() const { return needed_; }
  // Call before `value` is put into a slot from outside the program.
  void admit(const Value& value);
  std::recursive_mutex& mutex() { return mutex_; }

 private:
  std::atomic<bool> needed_ = false;
  std::recursive_mutex mutex_;
};

}  // namespace torchscribe
