#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "ir/program.h"
#include "runtime/locks.h"

namespace torchscribe {

// The slots of a running program. Each read and write is atomic; what a slot's value holds is not guarded.
class ModuleState {
 public:
  explicit ModuleState(std::vector<Slot> slots) : slots_(std::move(slots)) {}

  Value get(size_t index) const {
    std::lock_guard lock(mutex_);
    return slots_.at(index).value;
  }

  void set(size_t index, Value value) {
    // The old value dies after the lock is released, as freeing a tensor may wait for the GIL.
    std::lock_guard lock(mutex_);
    std::swap(slots_.at(index).value, value);
  }

  template <typename Test>
  bool all_of(const std::vector<size_t>& indices, Test&& test) const {
    if (indices.empty()) return true;
    std::lock_guard lock(mutex_);
    for (size_t index : indices) {
      if (!test(index, slots_[index].value)) return false;
    }
    return true;
  }

  std::vector<Slot> snapshot() const {
    std::lock_guard lock(mutex_);
    return slots_;
  }

  std::shared_ptr<Lock> lock_named(const std::string& name) {
    std::lock_guard guard(mutex_);
    std::shared_ptr<Lock>& lock = locks_[name];
    return lock ? lock : lock = std::make_shared<Lock>();
  }

 private:
  mutable Mutex mutex_;
  std::vector<Slot> slots_;
  std::map<std::string, std::shared_ptr<Lock>> locks_;
};

}  // namespace torchscribe
