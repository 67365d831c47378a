#include "conv/network_kernel.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>

#include "conv/schedule.h"
#include "layers/plain.h"

namespace torchscribe::conv {
namespace {

// Making a schedule takes microseconds for each layer, as the packed weights are kept.
constexpr size_t kMaxSchedules = 32;

Layout layout_of(const at::Tensor& tensor, bool flat) {
  Layout layout{.sizes = {1, 1, 1, 1}, .rank = tensor.dim() + flat};
  for (int64_t back = 1; back <= tensor.dim(); ++back) {
    const int64_t dim = 4 - back - (flat && back > 1);
    layout.sizes[dim] = tensor.size(-back), layout.strides[dim] = tensor.stride(-back);
  }
  return layout;
}

at::Tensor new_tensor(const Layout& layout, bool flat) {
  const auto& [sizes, strides, rank] = layout;
  if (!flat) return layers::new_floats(sizes, strides);
  return layers::new_floats({sizes[0], sizes[1], sizes[3]}, {strides[0], strides[1], strides[3]});
}

}  // namespace

std::shared_ptr<const Schedule> NetworkKernel::find_schedule(std::vector<Layout> inputs) const {
  const int64_t threads = at::in_parallel_region() ? 1 : at::get_num_threads();
  std::unique_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.threads == threads && entry.inputs == inputs) return entry.schedule;
  }
  lock.unlock();  // packing weights takes long
  const std::optional<std::vector<Layout>> layouts = infer_layouts(network_, inputs);
  const auto schedule = layouts ? std::make_shared<const Schedule>(network_, *layouts, threads) : nullptr;
  lock.lock();
  if (entries_.size() == kMaxSchedules) entries_.pop_back();
  entries_.push_front({std::move(inputs), threads, schedule});
  return schedule;
}

bool NetworkKernel::run(std::span<Value> inputs, std::span<Value> outputs) const {
  if (!layers::modes_are_plain()) return false;
  std::vector<Layout> layouts;
  c10::SmallVector<float*, 8> addresses;
  for (size_t index : ports_.inputs) {
    if (!layers::plain_tensor(inputs[index])) return false;
    const at::Tensor& tensor = inputs[index].as_tensor();
    if (tensor.dim() + network_.is_flat > 4) return false;
    layouts.push_back(layout_of(tensor, network_.is_flat));
    addresses.push_back(const_cast<float*>(tensor.const_data_ptr<float>()));
  }
  const std::shared_ptr<const Schedule> schedule = find_schedule(std::move(layouts));
  if (!schedule) return false;

  c10::SmallVector<at::Tensor, 4> results;
  for (const Layout& layout : schedule->outputs()) {
    at::Tensor& result = results.emplace_back(new_tensor(layout, network_.is_flat));
    addresses.push_back(result.mutable_data_ptr<float>());
    const int writes = result.is_inference() ? 0 : ports_.writes[results.size() - 1];
    for (int write = 0; write < writes; ++write) result.unsafeGetTensorImpl()->bump_version();
  }
  schedule->run({addresses.data(), addresses.size()});
  for (size_t index = 0; index < outputs.size(); ++index) outputs[index] = results[ports_.outputs[index]];
  return true;
}

}  // namespace torchscribe::conv
