#include "runtime/locks.h"

#include <algorithm>
#include <cmath>

#include "runtime/interruption.h"
#include "runtime/module_state.h"
#include "values/host.h"

namespace torchscribe {
namespace {

constexpr double kSecondsBetweenChecks = 0.02;

// A forked child may give the address and the id of a lost thread to a new one, but never its number.
uint64_t number_of_this_thread() {
  static std::atomic<uint64_t> last = 0;
  thread_local const uint64_t number = ++last;
  return number;
}

// `attempt` waits for at most the seconds that it is given.
template <typename Attempt>
bool keep_trying(double timeout, Attempt&& attempt) {
  for (double left = timeout < 0 ? INFINITY : timeout; !attempt(std::min(left, kSecondsBetweenChecks));) {
    if (!((left -= kSecondsBetweenChecks) > 0)) return false;
    Watch::of_this_thread().check();
  }
  return true;
}

struct Held {
  Value symbol;
  std::shared_ptr<Lock> own;  // null for Python's

  static Held of(ModuleState& state, const Value& lock) {
    return {lock, lock.as_symbol().host ? nullptr : state.lock_named(lock.as_symbol().name)};
  }

  bool is(const Held& other) const {
    return own == other.own && symbol.as_symbol().name == other.symbol.as_symbol().name;
  }

  void release() const {
    if (!own) return void(Host::installed()->serve("release", {symbol}));
    if (!own->release()) raise_error(ErrorKind::RuntimeError, "cannot release un-acquired lock");
  }
};

thread_local std::vector<Held> held;

}  // namespace

bool Lock::acquire(bool is_reentrant, double timeout) {
  const uint64_t self = is_reentrant ? number_of_this_thread() : 0;
  if (is_reentrant && owner_ == self) return ++depth_;
  const auto attempt = [&](double seconds) {
    const Activity waiting(false);
    return mutex_.try_lock_for(std::chrono::milliseconds(std::lround(seconds * 1000)));
  };
  if (!mutex_.try_lock() && (timeout == 0 || !keep_trying(timeout, attempt))) return false;
  owner_ = self;
  depth_ = 1;
  return true;
}

bool Lock::release() {
  if (depth_ == 0 || (owner_ && owner_ != number_of_this_thread())) return false;
  if (--depth_ > 0) return true;
  owner_ = 0;
  mutex_.unlock();
  return true;
}

namespace locks {

bool acquire(ModuleState& state, const Value& lock, bool is_reentrant, double timeout) {
  Held wanted = Held::of(state, lock);
  const auto in_python = [&](double seconds) { return Host::installed()->serve("acquire", {lock, seconds}).as_bool(); };
  if (!(wanted.own ? wanted.own->acquire(is_reentrant, timeout) : keep_trying(timeout, in_python))) return false;
  held.push_back(std::move(wanted));
  return true;
}

void release(ModuleState& state, const Value& lock) {
  const Held given = Held::of(state, lock);
  given.release();
  const auto latest = std::find_if(held.rbegin(), held.rend(), [&](const Held& one) { return one.is(given); });
  if (latest != held.rend()) held.erase(latest.base() - 1);
}

size_t count_held() { return held.size(); }

void release_down_to(size_t count) {
  for (; held.size() > count; held.pop_back()) held.back().release();
}

}  // namespace locks
}  // namespace torchscribe
