#include "runtime/frozen_weights.h"

#include <ATen/core/Tensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/COW.h>

#include <algorithm>
#include <unordered_map>

#include "system/checksum.h"

namespace torchscribe {
namespace {

namespace cow = c10::impl::cow;

bool is_dense(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_quantized() &&
         !tensor.key_set().has(c10::DispatchKey::Python) && tensor.has_storage();
}

// Null unless it is a dense tensor on the CPU. The passes copy nothing from any other, though they may keep a view of
// it.
c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  c10::StorageImpl* storage = tensor.is_cpu() && is_dense(tensor) ? tensor.storage().unsafeGetStorageImpl() : nullptr;
  return storage && storage->data() ? storage : nullptr;
}

// An ordinary storage, which operators may ask for a pointer without moving it. It keeps the sealed one's memory alive.
c10::Storage pin(c10::StorageImpl& sealed) {
  auto* clone = new c10::Storage(cow::lazy_clone_storage(sealed));
  const auto release = [](void* owner) { delete static_cast<c10::Storage*>(owner); };
  return {c10::Storage::use_byte_size_t(), sealed.nbytes(),
          c10::DataPtr(const_cast<void*>(clone->data()), clone, release, c10::kCPU)};
}

at::Tensor twin_of(const at::Tensor& weight, const c10::Storage& storage) {
  const c10::impl::ExcludeDispatchKeyGuard unseen_by_modes(c10::DispatchKey::Python);
  const c10::TensorImpl& original = *weight.unsafeGetTensorImpl();
  const auto twin = original.shallow_copy_and_detach(original.version_counter(), /*allow_tensor_metadata_change=*/true);
  twin->set_storage_keep_dtype(storage);
  return at::Tensor(twin);
}

}  // namespace

bool is_sealed(const at::Tensor& tensor) {
  const c10::StorageImpl* storage = storage_of(tensor);
  return storage && cow::is_cow_data_ptr(storage->data_ptr());
}

void seal(const at::Tensor& tensor) {
  c10::StorageImpl* storage = storage_of(tensor);
  if (storage && storage->allocator() && storage->resizable()) cow::lazy_clone_storage(*storage);
}

void seal_constants(const std::vector<Slot>& slots) {
  for (const Slot& slot : slots) {
    if (slot.constant && slot.value.is_tensor()) seal(slot.value.as_tensor());
  }
}

void unseal(const at::Tensor& tensor) {
  if (is_sealed(tensor)) storage_of(tensor)->mutable_data();
}

// All that assigning `.data`, or an operator such as `t_` or `resize_`, can change.
struct WeightWatch::Stamp {
  explicit Stamp(const at::Tensor& weight) : tensor(weight), keys(weight.key_set()), dtype(weight.dtype()) {
    if (!storage_of(weight) && !(weight.is_cuda() && is_dense(weight))) return;
    if (weight.is_cpu()) storage = weight.storage();
    data = weight.storage().data(), bytes = weight.storage().nbytes(), offset = weight.storage_offset();
    sizes = weight.sizes(), strides = weight.strides();
  }

  bool holds() const {
    const c10::TensorImpl& now = *tensor.unsafeGetTensorImpl();
    if (now.requires_grad() || now.key_set() != keys || now.dtype() != dtype) return false;
    const c10::Storage& memory = now.unsafe_storage();
    return !data || ((!storage || memory.is_alias_of(storage)) && memory.data() == data && memory.nbytes() == bytes &&
                     now.storage_offset() == offset && now.sizes() == sizes && now.strides() == strides);
  }

  at::Tensor tensor;
  c10::DispatchKeySet keys;
  caffe2::TypeMeta dtype;
  c10::Storage storage;  // not on CUDA, where moving a model has to free its memory
  const void* data = nullptr;
  size_t bytes = 0;
  int64_t offset = 0;
  c10::DimVector sizes, strides;
};

WeightWatch::WeightWatch(std::vector<Slot>& slots, const std::vector<bool>& chosen) {
  std::unordered_map<const c10::StorageImpl*, c10::Storage> pinned;
  for (size_t index = 0; index < slots.size(); ++index) {
    if (!chosen[index]) continue;
    const at::Tensor weight = slots[index].value.as_tensor();
    const Stamp& stamp = stamps_.emplace_back(weight);
    if (!stamp.storage) continue;
    const auto [entry, is_new] = pinned.try_emplace(storage_of(weight));
    if (is_sealed(weight)) {
      if (is_new) entry->second = pin(*storage_of(weight));
      slots[index].value = twin_of(weight, entry->second);
    } else if (is_new) {
      unsealed_.emplace_back(static_cast<const char*>(stamp.data), stamp.bytes);
    }
  }
  checksum_ = checksum_of_parts(unsealed_);
}

WeightWatch::~WeightWatch() = default;

bool WeightWatch::is_current() const {
  return std::ranges::all_of(stamps_, &Stamp::holds) &&
         (unsealed_.empty() || checksum_of_parts(unsealed_) == checksum_);
}

}  // namespace torchscribe
