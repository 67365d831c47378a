// Lets a process fork while other threads are in calls, which the child will never finish.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace torchscribe {

// A mutex that a forked child finds unlocked. Any thread may unlock it.
class Mutex {
 public:
  bool try_lock();
  bool try_lock_for(std::chrono::milliseconds patience);
  void lock() {
    while (!try_lock_for(std::chrono::minutes(1))) {
    }
  }
  void unlock();

 private:
  std::atomic<uint32_t> state_ = 0;  // 0, or the mark of the process that locked it, plus 1 if a thread waits
};

// Says, while it lives, whether this thread runs a program. A fork waits until all that do have reached a pause, where
// no data is half written. It gives up after a second, since such a thread is then deep inside one operator.
class Activity {
 public:
  explicit Activity(bool is_running);
  Activity(const Activity&) = delete;
  ~Activity();

  static void pause_if_forking() {
    if (forks_.load(std::memory_order_relaxed)) [[unlikely]]
      pause();
  }

 private:
  static void become(bool is_running);
  static void pause();
  static void before_fork();
  static void after_fork();
  static void in_child();

  static const int registered_;         // on loading, since a fork may race with the first call
  static std::atomic<uint32_t> forks_;  // that are under way
  bool was_running_;
};

}  // namespace torchscribe
