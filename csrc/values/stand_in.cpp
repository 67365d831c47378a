#include "values/stand_in.h"

#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/variable.h>

namespace torchscribe::stand_in {
namespace {

using Key = c10::DispatchKey;

// Any other key, such as Conjugate, Python or NestedTensor, changes what an operator does.
constexpr c10::DispatchKeySet kCpu({Key::CPU, Key::AutogradCPU, Key::ADInplaceOrView, Key::AutocastCPU});
constexpr c10::DispatchKeySet kCuda({Key::CUDA, Key::AutogradCUDA, Key::ADInplaceOrView, Key::AutocastCUDA});

// Asking takes a lock, so first see whether the tensor or its base ever had one.
bool has_tangent(const at::Tensor& tensor, const torch::autograd::AutogradMeta& meta) {
  const auto* view = meta.is_view_ ? static_cast<const torch::autograd::DifferentiableViewMeta*>(&meta) : nullptr;
  const auto* base =
      view && view->has_fw_view() ? torch::autograd::impl::get_autograd_meta(view->get_forward_view().base_) : nullptr;
  return (meta.fw_grad_ || (base && base->fw_grad_)) && tensor._fw_grad(0).defined();
}

}  // namespace

bool is_intercepted() {
  return !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_);
}

bool autocasts(c10::DeviceType device) {
  return !c10::impl::tls_local_dispatch_key_set().excluded_.has(device == c10::kCUDA ? Key::AutocastCUDA
                                                                                     : Key::AutocastCPU);
}

bool has_its_elements(const c10::TensorImpl& tensor) {
  if (!tensor.has_storage() || tensor.numel() == 0 || !tensor.storage_initialized()) return false;
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int64_t last = tensor.storage_offset();
  for (size_t dim = 0; dim < sizes.size(); ++dim) last += (sizes[dim] - 1) * strides[dim];
  return (last + 1) * tensor.itemsize() <= tensor.unsafe_storage().nbytes();
}

bool is_ordinary(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if ((!kCpu.isSupersetOf(impl.key_set()) && !kCuda.isSupersetOf(impl.key_set())) || impl.is_wrapped_number())
    return false;
  const auto* meta = static_cast<const torch::autograd::AutogradMeta*>(impl.autograd_meta());
  return !meta || !((c10::GradMode::is_enabled() && meta->requires_grad()) || has_tangent(tensor, *meta));
}

[[gnu::flatten]] const at::Tensor* plain_tensor(const Value& value) {
  if (!value.is_tensor()) return nullptr;
  const at::Tensor& tensor = value.as_tensor();
  return is_ordinary(tensor) && has_its_elements(*tensor.unsafeGetTensorImpl()) ? &tensor : nullptr;
}

}  // namespace torchscribe::stand_in
