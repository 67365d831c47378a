#include "runtime/interruption.h"

#include <time.h>

namespace torchscribe {
namespace {

// Python's check takes the GIL, which a busy thread keeps for 5 ms.
constexpr int64_t kMillisecondsBetweenSignalChecks = 100;

std::atomic<void (*)()> signal_check = nullptr;

int64_t coarse_milliseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

void set_signal_check(void (*check)()) { signal_check = check; }

const ClassRef& cancelled_class() {
  static const ClassRef cls = std::make_shared<Class>(
      Class{"torchscribe", "Cancelled", {"torchscribe.Cancelled", "builtins.BaseException", "builtins.object"}});
  return cls;
}

Watch& Watch::of_this_thread() {
  static constinit thread_local Watch watch;
  return watch;
}

void Watch::cancel() {
  throw Interruption(ProgramError(make_exception(cancelled_class(), {"the call was cancelled"})));
}

void Watch::check() {
  turns_left_ = kTurnsBetweenChecks;
  check_token();
  const auto check_signals = signal_check.load(std::memory_order_relaxed);
  if (!check_signals) return;
  const int64_t now = coarse_milliseconds();
  if (now < next_signal_check_) return;
  next_signal_check_ = now + kMillisecondsBetweenSignalChecks;
  try {
    check_signals();
  } catch (const std::exception&) {
    throw Interruption(current_error());
  }
}

}  // namespace torchscribe
