#include "kernels/plan.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_strided.h>

namespace torchscribe::kernels {
namespace {

at::Tensor allocate(const Geometry& geometry, c10::ScalarType dtype, c10::Device device) {
  // For a small tensor, the way through the dispatcher would take as long as the kernel.
  if (device.is_cpu()) return at::Tensor(at::detail::empty_strided_cpu(geometry.sizes, geometry.strides, dtype));
  return at::empty_strided(geometry.sizes, geometry.strides, at::TensorOptions(dtype).device(device));
}

}  // namespace

const Launcher* Specialization::launcher(const Stage& stage) {
  std::vector<int64_t> variant = stage.variant();
  const std::lock_guard lock(mutex_);
  if (const auto found = launchers_.find(variant); found != launchers_.end()) return found->second;
  const Launcher* launcher = find_launcher(stage.kernel(lowered_), device_);
  launchers_.emplace(std::move(variant), launcher);
  return launcher;
}

std::shared_ptr<const Plan> Plan::create(std::shared_ptr<Specialization> specialization,
                                         std::span<const Value> inputs) {
  std::optional<Schedule> stages = schedule(specialization->lowered(), inputs, target_of(specialization->device()));
  if (!stages) return nullptr;
  auto plan = std::make_shared<Plan>();
  plan->schedule_ = std::move(*stages);
  for (const Stage& stage : plan->schedule_.stages) {
    if (!plan->launchers_.emplace_back(specialization->launcher(stage))) return nullptr;
  }
  plan->specialization_ = std::move(specialization);
  return plan;
}

bool Plan::run(std::span<const Value> inputs, std::span<Value> outputs) const {
  const Lowered& lowered = specialization_->lowered();
  const c10::Device device = specialization_->device();
  c10::SmallVector<Number, 16> numbers;
  for (const NumberSource& source : lowered.numbers) {
    const std::optional<Number> number = source.read(inputs);
    if (!number) return false;
    numbers.push_back(*number);
  }

  c10::SmallVector<at::Tensor, 32> computed(lowered.terms.size());
  const auto tensor_of = [&](int32_t term) -> const at::Tensor& {
    const int32_t input = lowered.terms[term].input;
    return input >= 0 ? inputs[input].as_tensor() : computed[term];
  };
  for (size_t s = 0; s < launchers_.size(); ++s) {
    const Stage& stage = schedule_.stages[s];
    c10::SmallVector<at::Tensor, 4> copies;
    c10::SmallVector<char*, 16> data;
    for (const auto& [term, buffer, repacked] : stage.bindings) {
      if (buffer.is_output) computed[term] = allocate(schedule_.terms[term], buffer.dtype, device);
      if (repacked) copies.push_back(allocate(*repacked, buffer.dtype, device).copy_(tensor_of(term)));
      // Asking for a mutable address would copy an input that is shared copy-on-write.
      const void* address = (repacked ? copies.back() : tensor_of(term)).const_data_ptr();
      data.push_back(static_cast<char*>(const_cast<void*>(address)));
    }
    if (!launchers_[s]->launch(stage.loops, {data.data(), data.size()}, {numbers.data(), numbers.size()})) return false;
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = tensor_of(lowered.results[i]);
  return true;
}

}  // namespace torchscribe::kernels
