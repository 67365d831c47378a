#include "system/crowding.h"

#include <ATen/Parallel.h>
#include <omp.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "system/clock.h"
#include "system/forking.h"
#include "system/placement.h"

namespace torchscribe {
namespace {

// In milliseconds. A window spans several time slices.
constexpr int64_t kWindow = 20, kShortestQuiet = 100, kLongestQuiet = 3200;
// In nanoseconds. A team does less work than this sooner on one core than by waking threads on other, busy ones.
constexpr long long kLittleWork = 300'000;

// Since the thread began.
struct Schedule {
  long long running = 0, waiting = 0;  // in nanoseconds
  long long turns = 0;                 // on a core
};

std::optional<Schedule> read_schedule() {
  std::FILE* file = std::fopen("/proc/thread-self/schedstat", "re");
  if (!file) return std::nullopt;
  Schedule schedule;
  const bool is_read = std::fscanf(file, "%lld %lld %lld", &schedule.running, &schedule.waiting, &schedule.turns) == 3;
  std::fclose(file);
  return is_read ? std::optional(schedule) : std::nullopt;
}

// The other threads of this one's team.
std::vector<pid_t> find_workers() {
  std::vector<pid_t> team(omp_get_max_threads());
#pragma omp parallel
  team[omp_get_thread_num()] = static_cast<pid_t>(syscall(SYS_gettid));
  team.erase(team.begin());
  std::erase(team, 0);
  return team;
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

  // The keeper lets the workers go unless this is soon called again, and always before they spin again. The caller
  // stays free, since the threads and processes that it starts would inherit its one core.
  static void share_core_with_workers(int64_t now) {
    if (now >= until_) return;
    const std::vector<pid_t> workers = find_workers();
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const std::lock_guard ending(ending_);
    if (lock && keeper_ && coarse_milliseconds() < until_) placement::bring_here(workers, now + 2 * kWindow);
  }

 private:
  static void* keep_idle_team(void*) {
#pragma omp parallel num_threads(team_size_)
    asm volatile("");
    while (coarse_milliseconds() < until_) {
      std::this_thread::sleep_for(std::chrono::milliseconds(kWindow));
      placement::release(coarse_milliseconds());
    }
    const std::lock_guard ending(ending_);
    placement::release(INT64_MAX);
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
  static inline Mutex ending_;  // keeps a worker from being moved after the keeper's last release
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
  const long long turns = schedule->turns - seen.turns;
  seen = *schedule;
  if (running <= 0 || 3 * waiting <= running) return;
  Quiet::begin(now);
  // In a team that sleeps, this thread takes about one turn for each parallel operator.
  if (running * at::get_num_threads() < turns * kLittleWork) Quiet::share_core_with_workers(now);
}

}  // namespace torchscribe
