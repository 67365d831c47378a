#include "kernels/backend.h"

#include <ATen/Parallel.h>

#include <atomic>
#include <future>
#include <map>
#include <mutex>

#include "kernels/render.h"
#include "system/forking.h"

namespace torchscribe::kernels {
namespace {

struct Entry {
  Mutex building;  // threads that want other kernels need not wait
  std::atomic<bool> done = false;
  std::unique_ptr<Launcher> launcher;
  std::string failure;
};

Entry& entry_for(const std::string& source, c10::DeviceIndex device) {
  // Never destroyed: other threads may still run kernels while the process exits.
  static auto& entries = *new std::map<std::pair<c10::DeviceIndex, std::string>, Entry>();
  static Mutex mutex;
  const std::lock_guard lock(mutex);
  return entries[{device, source}];
}

void build(Entry& entry, const Kernel& kernel, const std::string& source, c10::Device device) {
  const std::lock_guard lock(entry.building);
  if (entry.done) return;
  try {
    entry.launcher = device.is_cuda() ? build_for_cuda(kernel, source, device.index()) : build_for_cpu(kernel, source);
  } catch (const NoCompiler&) {
  } catch (const BuildError& error) {
    entry.failure = error.what();
  }
  if (!entry.launcher && device.is_cpu()) entry.launcher = interpret_on_cpu(kernel);
  entry.done = true;
}

}  // namespace

void warn_unbuilt(Target target, const std::string& failure) {
  static std::atomic<bool> warned[2];
  const bool cuda = target == Target::Cuda;
  if (warned[cuda].exchange(true)) return;
  TORCH_WARN(cuda ? "torchscribe runs CUDA operators unfused" : "torchscribe interprets its kernels",
             ", which is slower: ", failure);
}

std::vector<const Launcher*> find_launchers(std::span<const Kernel> kernels, c10::Device device) {
  std::vector<std::string> sources;
  std::vector<Entry*> entries;
  int64_t missing = 0;
  for (const Kernel& kernel : kernels) {
    sources.push_back(device.is_cuda() ? render_cuda(kernel) : render_c(kernel));
    missing += !entries.emplace_back(&entry_for(sources.back(), device.index()))->done;
  }

  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < kernels.size(); i = next++) build(*entries[i], kernels[i], sources[i], device);
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < std::min<int64_t>(missing, at::get_num_threads()); ++i) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();

  std::vector<const Launcher*> launchers;
  for (const Entry* entry : entries) {
    launchers.push_back(entry->launcher.get());
    if (!entry->failure.empty()) warn_unbuilt(target_of(device), entry->failure);
  }
  return launchers;
}

}  // namespace torchscribe::kernels
