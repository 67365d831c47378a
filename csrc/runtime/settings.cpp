#include "runtime/settings.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "runtime/modes.h"
#include "system/forking.h"
#include "values/cuda_library.h"

namespace torchscribe::settings {
namespace {

constinit thread_local std::optional<c10::Device> default_device;

template <auto kFlag>
Value flag() {
  return (at::globalContext().*kFlag)();
}

struct Row {
  std::string_view name;
  Value (*read)();
  Intrinsic switch_ = Intrinsic::None;
};

using Context = at::Context;
constexpr Intrinsic kSwap = Intrinsic::SwapAttentionBackends;
constexpr Row kRows[] = {
    {"default_device", [] { return default_device ? Value(*default_device) : Value(); }, Intrinsic::EnterDevice},
    {"cudnn_enabled", flag<&Context::userEnabledCuDNN>},
    {"deterministic_algorithms", flag<&Context::deterministicAlgorithms>},
    {"deterministic_algorithms_warn_only", flag<&Context::deterministicAlgorithmsWarnOnly>},
    {"cudnn_benchmark", flag<&Context::benchmarkCuDNN>},
    {"cudnn_deterministic", flag<&Context::deterministicCuDNN>},
    {"mkldnn_enabled", flag<&Context::userEnabledMkldnn>},
    {"math_sdp_enabled", flag<&Context::userEnabledMathSDP>, kSwap},
    {"flash_sdp_enabled", flag<&Context::userEnabledFlashSDP>, kSwap},
    {"mem_efficient_sdp_enabled", flag<&Context::userEnabledMemEfficientSDP>, kSwap},
    {"cudnn_sdp_enabled", flag<&Context::userEnabledCuDNNSDP>, kSwap},
    {"num_threads", []() -> Value { return at::get_num_threads(); }},
    {"cuda_device_count", []() -> Value { return cuda_device_count(); }},
};

const Row* find_row(std::string_view name) {
  const Row* row = std::ranges::find(kRows, name, &Row::name);
  return row == std::end(kRows) ? nullptr : row;
}

struct Published {
  Mutex mutex;
  std::map<std::string, Value, std::less<>> values;
};

Published& published() {
  static auto* instance = new Published;  // never freed, as threads may still run programs at exit
  return *instance;
}

}  // namespace

Value read(std::string_view name, const Value& compiled) {
  if (const Row* row = find_row(name)) return row->read();
  const std::lock_guard lock(published().mutex);
  const auto found = published().values.find(name);
  return found == published().values.end() ? compiled : found->second;
}

bool needs_python(std::string_view name) { return !find_row(name); }

void publish(const std::string& name, Value value) {
  const std::lock_guard lock(published().mutex);
  published().values[name] = std::move(value);
}

std::vector<Setting> find_steady(const Function& function) {
  std::vector<Setting> found;
  std::set<Intrinsic> used;
  for (const Node& node : function.nodes()) {
    if (node.op->intrinsic != Intrinsic::None) used.insert(node.op->intrinsic);
    if (node.op->intrinsic != Intrinsic::Setting || !node.inputs[0].constant().is_str()) continue;
    const std::string& name = node.inputs[0].constant().as_str();
    if (!std::ranges::count(found, name, &Setting::name)) found.push_back({name, node.inputs[1].constant()});
  }
  std::erase_if(found,
                [&](const Setting& one) { return find_row(one.name) && used.contains(find_row(one.name)->switch_); });
  return found;
}

Value swap_default_device(const Value& device) {
  const auto old = std::exchange(default_device, device.is_none() ? std::nullopt : std::optional(device.as_device()));
  return old ? Value(*old) : Value();
}

Value enter_default_device(const Value& device) {
  return modes::enter_scope([old = swap_default_device(device)] { swap_default_device(old); });
}

}  // namespace torchscribe::settings
