#include "system/crowding.h"

#include <ATen/Parallel.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <optional>
#include <thread>

#include "system/clock.h"
#include "system/forking.h"

namespace torchscribe {
namespace {

// In milliseconds. A window spans several time slices.
constexpr int64_t kWindow = 20, kShortestQuiet = 100, kLongestQuiet = 3200;

// In nanoseconds, since the thread began.
struct Schedule {
  long long running = 0, waiting = 0;
};

std::optional<Schedule> read_schedule() {
  std::FILE* file = std::fopen("/proc/thread-self/schedstat", "re");
  if (!file) return std::nullopt;
  Schedule schedule;
  const bool is_read = std::fscanf(file, "%lld %lld", &schedule.running, &schedule.waiting) == 2;
  std::fclose(file);
  return is_read ? std::optional(schedule) : std::nullopt;
}

// libgomp reads its wait policy once, but all but stops spinning while it has more threads than there are cores. So
// a thread of ours keeps a team of idle ones for a while.
class Quiet {
 public:
  static void begin(int64_t now) {
    [[maybe_unused]] static const int registered = pthread_atfork(end_before_fork, after_fork, after_fork);
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || now < until_) return;
    join();
    // Each return to spinning that fails puts the next one off for longer.
    length_ = now - until_ < length_ + 4 * kWindow ? std::min(2 * length_, kLongestQuiet) : kShortestQuiet;
    until_ = now + length_;
    team_size_ = std::max(2, omp_get_num_procs() - at::get_num_threads() + 2);
    pthread_t thread;
    if (pthread_create(&thread, nullptr, keep_idle_team, nullptr) == 0) keeper_ = thread;
  }

  static bool lasts() { return coarse_milliseconds() < until_; }

 private:
  static void* keep_idle_team(void*) {
#pragma omp parallel num_threads(team_size_)
    asm volatile("");
    while (lasts()) std::this_thread::sleep_for(std::chrono::milliseconds(kWindow));
    return nullptr;
  }

  static void join() {
    if (keeper_) pthread_join(*keeper_, nullptr);
    keeper_.reset();
  }

  // A child would count the team's threads for ever.
  static void end_before_fork() {
    mutex_.lock();
    until_ = 0;
    join();
  }
  static void after_fork() { mutex_.unlock(); }

  static inline Mutex mutex_;
  static inline std::atomic<int64_t> until_ = 0;
  static inline int64_t length_ = kShortestQuiet;
  static inline int team_size_ = 0;
  static inline std::optional<pthread_t> keeper_;
};

constinit thread_local Schedule seen;
constinit thread_local int64_t next_review = 0;

}  // namespace

void adapt_to_crowding() {
  const int64_t now = coarse_milliseconds();
  if (now < next_review) return;
  next_review = now + kWindow;
  const std::optional<Schedule> schedule = at::get_num_threads() > 1 ? read_schedule() : std::nullopt;
  if (!schedule) return;
  const long long running = schedule->running - seen.running, waiting = schedule->waiting - seen.waiting;
  if (running >= 0 && running + waiting < kWindow * 500'000) return;  // a forked child counts from 0 again
  seen = *schedule;
  if (running > 0 && 3 * waiting > running) Quiet::begin(now);
}

bool is_crowded() { return Quiet::lasts(); }

}  // namespace torchscribe
