// `threading.Lock` and `RLock`. A lock is a symbol. While it stands for a Python object, that very lock is taken, so
// it also excludes eager code. In a saved program each name has a lock of its own, which is part of the state.
#pragma once

#include <atomic>
#include <cstdint>

#include "system/forking.h"
#include "values/value.h"

namespace torchscribe {

class ModuleState;

// Its holder may never finish, so a wait can be interrupted as a call can.
class Lock {
 public:
  // A negative timeout, in seconds, is none. Says whether it has the lock.
  bool acquire(bool is_reentrant, double timeout = -1);
  bool release();  // false if it was not held, or is reentrant and another thread's

 private:
  Mutex mutex_;
  std::atomic<uint64_t> owner_ = 0;  // of a reentrant one
  std::atomic<int> depth_ = 0;
};

namespace locks {

bool acquire(ModuleState& state, const Value& lock, bool is_reentrant, double timeout);
void release(ModuleState& state, const Value& lock);

// For a call that ends without running its own releases: the locks that programs hold on this thread.
size_t count_held();
void release_down_to(size_t count);

}  // namespace locks
}  // namespace torchscribe
