#include "conv/team.h"

#include <ATen/Parallel.h>

#include <atomic>
#include <thread>

namespace torchscribe::conv {
namespace {

constexpr int kSpinsBeforeYielding = 2000;

struct alignas(64) Counter {
  std::atomic<int64_t> value = 0;
};

void wait_for(const Counter& counter, int64_t value) {
  for (int spins = 0; counter.value.load(std::memory_order_acquire) < value; spins += spins < kSpinsBeforeYielding) {
    if (spins == kSpinsBeforeYielding) std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
}

}  // namespace

// Each thread starts on its own share of a stage, which tends to read what it wrote in the one before, and then takes
// what the others have not started. So no thread waits for one that the system has not run yet.
void run_stages(std::span<const Stage> stages, int64_t threads, float* const* buffers, float* scratch,
                int64_t scratch_step) {
  std::vector<Counter> counters(stages.size() * (threads + 1));  // tasks taken from each share, and tasks finished
  at::parallel_for(0, threads, 1, [&](int64_t thread, int64_t) {
    Counter* taken = counters.data();
    for (const Stage& stage : stages) {
      const int64_t shares = std::min(threads, stage.tasks);
      int64_t finished = 0;
      for (int64_t turn = 0; thread < shares && turn < shares; ++turn) {
        const int64_t owner = (thread + turn) % shares;
        const Range share = part(stage.tasks, shares, owner);
        std::atomic<int64_t>& next = taken[owner].value;
        while (next.load(std::memory_order_relaxed) < share.size()) {
          const int64_t index = share.begin + next.fetch_add(1, std::memory_order_relaxed);
          if (index >= share.end) break;
          stage.run({index, buffers, scratch + thread * scratch_step});
          ++finished;
        }
      }
      if (finished) taken[threads].value.fetch_add(finished, std::memory_order_release);
      wait_for(taken[threads], stage.tasks);
      taken += threads + 1;
    }
  });
}

}  // namespace torchscribe::conv
