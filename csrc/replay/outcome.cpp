#include "replay/outcome.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/InferenceMode.h>

#include "values/autocast_state.h"
#include "values/parts.h"
#include "values/stand_in.h"

namespace torchscribe::replay {
namespace {

// A kernel that writes more takes longer than its launch.
constexpr int64_t kMaxResultBytes = 16 << 20;

struct Hole final : Opaque {
  std::string_view type_name() const override { return "hole"; }
};

std::atomic<int64_t> outcomes_made = 0;

// Lists are copied, since the program may change them.
Value map_leaves(const Value& value, const auto& change) {
  if (!value.is_sequence()) return change(value);
  std::vector<Value> items;
  for (const Value& item : value.as_sequence().items) items.push_back(map_leaves(item, change));
  return value.is(Kind::Tuple) ? Value::tuple(std::move(items)) : Value::list(std::move(items));
}

}  // namespace

Layout::Layout(const at::Tensor& tensor)
    : dtype(tensor.scalar_type()), sizes(tensor.sizes()), strides(tensor.strides()) {}

int64_t Layout::bytes() const { return at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype)); }

at::Tensor Layout::on(c10::Storage storage, int64_t offset) const {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CUDA), c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(sizes), c10::IntArrayRef(strides), offset);
  return tensor;
}

bool describe(std::span<const Value> operands, Key& key, Tensors& tensors) {
  const auto add = [&](const Value& leaf, int) {
    if (leaf.is_str()) {
      key.push_back(std::ssize(leaf.as_str()));
      key.append(leaf.as_str().begin(), leaf.as_str().end());
      return true;
    }
    if (!leaf.is_tensor()) {
      key.push_back(leaf.is_none() ? 0 : leaf.bits());
      return leaf.kind() < Kind::Tensor;
    }
    const at::Tensor& tensor = *tensors.emplace_back(&leaf.as_tensor());
    if (!tensor.is_cuda() || !stand_in::is_ordinary(tensor) || tensor.requires_grad()) return false;
    key.push_back(tensor.dim() << 9 | tensor.is_inference() << 8 | static_cast<int64_t>(tensor.scalar_type()));
    key.append(tensor.sizes().begin(), tensor.sizes().end());
    key.append(tensor.strides().begin(), tensor.strides().end());
    return true;
  };
  return std::ranges::all_of(operands, [&](const Value& operand) { return visit_parts(operand, key, add); });
}

int64_t describe_settings() {
  at::Context& context = at::globalContext();
  uint64_t hash = 0;
  const auto add = [&](auto... settings) {
    ((hash = hash * 0x9e3779b97f4a7c15 + static_cast<uint64_t>(settings)), ...);
  };
  add(c10::InferenceMode::is_enabled(), c10::get_default_dtype_as_scalartype(), stand_in::autocasts(c10::kCUDA),
      AutocastState::of(c10::kCUDA).dtype);
  add(context.deterministicAlgorithms(), context.deterministicAlgorithmsWarnOnly(),
      context.deterministicFillUninitializedMemory());
  add(context.userEnabledCuDNN(), context.benchmarkCuDNN(), context.deterministicCuDNN());
  add(context.userEnabledFlashSDP(), context.userEnabledMemEfficientSDP(), context.userEnabledMathSDP(),
      context.userEnabledCuDNNSDP(), context.allowFP16BF16ReductionMathSDP());
  for (const auto backend : context.sDPPriorityOrder()) add(backend);
  add(context.allowFP16ReductionCuBLAS(), context.allowBF16ReductionCuBLAS(), context.allowFP16AccumulationCuBLAS());
  add(context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL),
      context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV),
      context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::RNN));
  return static_cast<int64_t>(hash);
}

Outcome::Outcome(const Work& work, std::span<Value> operands, std::span<Value> given_results, c10::Device device)
    : work(work), number(outcomes_made++) {
  std::vector<const c10::StorageImpl*> given;
  for (const Value& operand : operands) {
    blanks_.push_back(map_leaves(operand, [&](const Value& leaf) {
      if (!leaf.is_tensor()) return leaf;
      layouts.emplace_back(leaf.as_tensor());
      given.push_back(leaf.as_tensor().storage().unsafeGetStorageImpl());
      return Value::opaque<Hole>();
    }));
  }
  kind = work.run(operands, given_results) ? classify(given_results, given, device) : Kind::Declines;
}

auto Outcome::classify(std::span<const Value> values, std::span<const c10::StorageImpl* const> given,
                       c10::Device device) -> Kind {
  if (work.use == DeviceUse::Overwrites) {
    results.resize(values.size(), {Result::Kind::Operand});
    return Kind::Launches;
  }
  std::vector<const c10::StorageImpl*> made;
  for (const Value& value : values) {
    Result& result = results.emplace_back();
    if (value.is_none()) continue;
    const at::Tensor* tensor = stand_in::plain_tensor(value);
    if (!tensor || tensor->device() != device) return Kind::Other;
    const c10::StorageImpl* storage = tensor->storage().unsafeGetStorageImpl();
    if (std::ranges::count(given, storage)) return values.size() == 1 && !work.run_body ? Kind::Views : Kind::Other;
    result = {Result::Kind::New, Layout(*tensor),
              tensor->is_inference() ? 0 : static_cast<uint32_t>(tensor->_version())};
    if (std::ranges::count(made, storage) || tensor->storage_offset() || result.layout.bytes() > kMaxResultBytes) {
      return Kind::Other;
    }
    made.push_back(storage);
  }
  return made.empty() ? Kind::Other : Kind::Launches;
}

std::vector<Value> Outcome::operands_with(std::span<at::Tensor> tensors) const {
  auto next = tensors.begin();
  const auto fill = [&](const Value& leaf) {
    return leaf.is(torchscribe::Kind::Opaque) ? Value(std::move(*next++)) : leaf;
  };
  std::vector<Value> operands;
  for (const Value& blank : blanks_) operands.push_back(map_leaves(blank, fill));
  return operands;
}

}  // namespace torchscribe::replay
