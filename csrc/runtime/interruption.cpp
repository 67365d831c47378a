#include "runtime/interruption.h"

#include <utility>

#include "system/clock.h"
#include "system/crowding.h"
#include "system/forking.h"

namespace torchscribe {
namespace {

// Python's check takes the GIL, which a busy thread keeps for 5 ms.
constexpr int64_t kMillisecondsBetweenSignalChecks = 100;
constexpr int64_t kMillisecondsForCleanup = 1000;

std::atomic<void (*)()> signal_check = nullptr;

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

ProgramError cancellation() { return ProgramError(make_exception(cancelled_class(), {"the call was cancelled"})); }

Watch::Scope::Scope(const std::stop_token& token)
    : token_(token), outer_(std::exchange(of_this_thread().scope_, this)) {}

Watch::Scope::~Scope() { of_this_thread().scope_ = outer_; }

void Watch::Scope::cancel() {
  if (!has_cancelled()) {
    abort_at_ = coarse_milliseconds() + kMillisecondsForCleanup;
    throw cancellation();
  }
  if (coarse_milliseconds() >= abort_at_) throw Abort(cancellation());
}

void Watch::rest() {
  Activity::pause_if_forking();
  adapt_to_crowding();
}

void Watch::check() {
  turns_left_ = kTurnsBetweenChecks;
  Activity::pause_if_forking();
  check_token();
  const auto check_signals = signal_check.load(std::memory_order_relaxed);
  if (!check_signals) return;
  const int64_t now = coarse_milliseconds();
  if (now < next_signal_check_) return;
  next_signal_check_ = now + kMillisecondsBetweenSignalChecks;
  try {
    check_signals();
  } catch (const std::exception&) {
    throw current_error();
  }
}

}  // namespace torchscribe
