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
  std::recursive_timed_mutex& mutex() { return mutex_; }
  // Locks the mutex. Its holder may never finish, so the wait can be interrupted as a call can.
  std::unique_lock<std::recursive_timed_mutex> wait_for_turn();

 private:
  std::atomic<bool> needed_ = false;
  std::recursive_timed_mutex mutex_;
};

}  // namespace torchscribe
