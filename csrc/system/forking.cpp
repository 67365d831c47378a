#include "system/forking.h"

#include <dlfcn.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

namespace torchscribe {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr uint32_t kAwaited = 1;
uint32_t process_mark = 2;  // even, and another in each child

std::atomic<int> running_threads = 0;
constinit thread_local bool runs_here = false;

// A child would wait for the OpenMP threads of the one that forked. Without them, both sides start new ones.
void end_openmp_threads() {
  constexpr int kSoftPause = 1;
  static const auto pause = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  if (pause) pause(kSoftPause);
}

}  // namespace

bool Mutex::try_lock() {
  uint32_t seen = state_.load(std::memory_order_relaxed);
  return (seen & ~kAwaited) != process_mark &&
         state_.compare_exchange_strong(seen, process_mark, std::memory_order_acquire);
}

bool Mutex::try_lock_for(std::chrono::milliseconds patience) {
  if (try_lock()) return true;
  const Clock::time_point deadline = Clock::now() + patience;
  while ((state_.exchange(process_mark | kAwaited, std::memory_order_acquire) & ~kAwaited) == process_mark) {
    const std::chrono::nanoseconds left = deadline - Clock::now();
    if (left <= 0s) return false;
    const timespec timeout{left / 1s, (left % 1s).count()};
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, process_mark | kAwaited, &timeout);
  }
  return true;
}

void Mutex::unlock() {
  if (state_.exchange(0, std::memory_order_release) & kAwaited) syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
}

std::atomic<uint32_t> Activity::forks_ = 0;

const int Activity::registered_ = pthread_atfork(before_fork, after_fork, in_child);

Activity::Activity(bool is_running) : was_running_(runs_here) { become(is_running); }

Activity::~Activity() { become(was_running_); }

void Activity::become(bool is_running) {
  if (is_running == runs_here) return;
  runs_here = is_running;
  running_threads += is_running ? 1 : -1;
  if (is_running && forks_) pause();
}

void Activity::pause() {
  while (runs_here && forks_) {
    --running_threads;
    while (forks_) std::this_thread::sleep_for(200us);
    ++running_threads;
  }
}

void Activity::before_fork() {
  ++forks_;
  const Clock::time_point deadline = Clock::now() + 1s;
  while (running_threads > runs_here && Clock::now() < deadline) std::this_thread::sleep_for(100us);
  end_openmp_threads();
}

void Activity::after_fork() { --forks_; }

void Activity::in_child() {
  process_mark += 2;
  running_threads = runs_here;
  forks_ = 0;
}

}  // namespace torchscribe
