#include "system/placement.h"

#include <sched.h>

#include <map>
#include <mutex>

#include "system/forking.h"

namespace torchscribe::placement {
namespace {

struct Stay {
  cpu_set_t allowed, given;
  int64_t until;
};

Mutex mutex;
auto& stays = *new std::map<pid_t, Stay>;  // another thread may release them while the process exits

}  // namespace

void bring_here(std::span<const pid_t> threads, int64_t until) {
  const int core = sched_getcpu();
  cpu_set_t here{};
  CPU_SET(core, &here);
  const std::lock_guard lock(mutex);
  for (pid_t thread : threads) {
    cpu_set_t present;
    if (sched_getaffinity(thread, sizeof present, &present) != 0) continue;
    const auto stay = stays.find(thread);
    const cpu_set_t allowed =
        stay != stays.end() && CPU_EQUAL(&present, &stay->second.given) ? stay->second.allowed : present;
    if (CPU_ISSET(core, &allowed) && sched_setaffinity(thread, sizeof here, &here) == 0) {
      stays[thread] = {allowed, here, until};
    }
  }
}

void release(int64_t now) {
  const std::lock_guard lock(mutex);
  std::erase_if(stays, [&](const auto& entry) {
    const auto& [thread, stay] = entry;
    if (now < stay.until) return false;
    // Cores that someone else has chosen meanwhile stand.
    cpu_set_t present;
    if (sched_getaffinity(thread, sizeof present, &present) == 0 && CPU_EQUAL(&present, &stay.given)) {
      sched_setaffinity(thread, sizeof stay.allowed, &stay.allowed);
    }
    return true;
  });
}

}  // namespace torchscribe::placement
