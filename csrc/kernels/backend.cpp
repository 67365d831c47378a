#include "kernels/backend.h"

#include <atomic>
#include <map>
#include <mutex>

#include "kernels/render.h"

namespace torchscribe::kernels {
namespace {

struct Entry {
  std::mutex building;  // threads that want other kernels need not wait
  bool tried = false;
  std::unique_ptr<Launcher> launcher;
};

Entry& entry_for(const std::string& source, c10::DeviceIndex device) {
  // Never destroyed: other threads may still run kernels while the process exits.
  static auto& entries = *new std::map<std::pair<c10::DeviceIndex, std::string>, Entry>();
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return entries[{device, source}];
}

void warn_once(bool cuda, const BuildError& error) {
  static std::atomic<bool> warned[2];
  if (warned[cuda].exchange(true)) return;
  TORCH_WARN("torchscribe runs ", cuda ? "CUDA" : "CPU", " operators unfused, which is slower: ", error.what());
}

}  // namespace

const Launcher* find_launcher(const Kernel& kernel, c10::Device device) {
  const std::string source = device.is_cuda() ? render_cuda(kernel) : render_c(kernel);
  Entry& entry = entry_for(source, device.index());
  const std::lock_guard lock(entry.building);
  if (std::exchange(entry.tried, true)) return entry.launcher.get();
  try {
    entry.launcher = device.is_cuda() ? build_for_cuda(kernel, source, device.index()) : build_for_cpu(kernel, source);
  } catch (const BuildError& error) {
    warn_once(device.is_cuda(), error);
  }
  return entry.launcher.get();
}

}  // namespace torchscribe::kernels
