#include "conv/network_kernel.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include "conv/schedule.h"
#include "values/fast_tensors.h"

namespace torchscribe::conv {
namespace {

using c10::DispatchKey;

// Making a schedule takes microseconds for each layer, as the packed weights are kept.
constexpr size_t kMaxSchedules = 32;

// A dispatch mode, a tracer or a functorch transform has to see every operator, and autocast changes their dtype.
bool modes_interfere() {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return !c10::default_included_set.isSupersetOf(local.included_) || !local.excluded_.has(DispatchKey::AutocastCPU);
}

Layout layout_of(const at::Tensor& tensor) {
  Layout layout{.sizes = {1, 1, 1, 1}, .rank = tensor.dim()};
  std::ranges::copy(tensor.sizes(), layout.sizes.end() - layout.rank);
  std::ranges::copy(tensor.strides(), layout.strides.end() - layout.rank);
  return layout;
}

}  // namespace

bool is_plain_float(const Value& value) {
  // Any other key, such as Negative, Python or NestedTensor, changes what an operator does.
  constexpr c10::DispatchKeySet kPlain(
      {DispatchKey::CPU, DispatchKey::AutogradCPU, DispatchKey::ADInplaceOrView, DispatchKey::AutocastCPU});
  if (!value.is_tensor()) return false;
  const at::Tensor& tensor = value.as_tensor();
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return kPlain.isSupersetOf(impl.key_set()) && tensor.scalar_type() == c10::kFloat && impl.has_storage() &&
         impl.numel() > 0 && impl.storage_initialized() && !tensor._fw_grad(0).defined();
}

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
  if (modes_interfere()) return false;
  std::vector<Layout> layouts;
  c10::SmallVector<float*, 8> addresses;
  for (size_t index : ports_.inputs) {
    if (!is_plain_float(inputs[index])) return false;
    const at::Tensor& tensor = inputs[index].as_tensor();
    if (tensor.dim() > 4 || (tensor.requires_grad() && c10::GradMode::is_enabled())) return false;
    layouts.push_back(layout_of(tensor));
    addresses.push_back(const_cast<float*>(tensor.const_data_ptr<float>()));
  }
  const std::shared_ptr<const Schedule> schedule = find_schedule(std::move(layouts));
  if (!schedule) return false;

  c10::SmallVector<at::Tensor, 4> results;
  for (const Layout& layout : schedule->outputs()) {
    at::Tensor& result = results.emplace_back(empty_strided_cpu(layout.sizes, layout.strides, c10::kFloat));
    addresses.push_back(result.mutable_data_ptr<float>());
    const int writes = result.is_inference() ? 0 : ports_.writes[results.size() - 1];
    for (int write = 0; write < writes; ++write) result.unsafeGetTensorImpl()->bump_version();
  }
  if (!schedule->run({addresses.data(), addresses.size()})) return false;
  for (size_t index = 0; index < outputs.size(); ++index) outputs[index] = results[ports_.outputs[index]];
  return true;
}

}  // namespace torchscribe::conv
