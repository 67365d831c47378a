#include "api/dlpack_tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/dlpack.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/strides.h>

#include <algorithm>

#include "values/cuda_library.h"

// Declared here because <ATen/DLConvertor.h> includes every operator.
namespace at {
TORCH_API ScalarType toScalarType(const DLDataType& dtype);
TORCH_API DLManagedTensorVersioned* toDLPackVersioned(const Tensor& tensor);
}  // namespace at

namespace torchscribe {
namespace {

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(std::string("the tensor ") + otherwise);
}

c10::Device device_of(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return c10::kCPU;
  require(device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged, "is on neither the CPU nor CUDA");
  require(device.device_id >= 0 && device.device_id <= INT8_MAX, "has a device index that is out of range");
  const c10::Device cuda(c10::kCUDA, static_cast<c10::DeviceIndex>(device.device_id));
  if (const std::optional<std::string> obstacle = prepare_cuda(cuda)) throw std::invalid_argument(*obstacle);
  return cuda;
}

// The owner may free or reuse its memory at once, while kernels that read it are still queued.
void finish_reading(c10::Stream at_import) try {
  const c10::impl::VirtualGuardImpl backend(c10::kCUDA);
  for (const c10::Stream stream : {at_import, backend.getStream(at_import.device())}) backend.synchronizeStream(stream);
} catch (const c10::Error&) {
  // A device that has failed runs nothing more, and its next use raises.
}

}  // namespace

// PyTorch's own conversion ends the process on some bad sizes, and ignores the read-only flag.
at::Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  const std::shared_ptr<DLManagedTensorVersioned> owner(managed, [](DLManagedTensorVersioned* self) {
    if (self && self->deleter) self->deleter(self);
  });
  require(managed, "is null");
  require(managed->version.major == DLPACK_MAJOR_VERSION, "is not of DLPack version 1");
  const DLTensor& source = managed->dl_tensor;
  require(source.ndim == 0 || (source.ndim > 0 && source.shape), "has no shape");
  const c10::IntArrayRef sizes(source.shape, source.shape + source.ndim);
  const auto is_negative = [](int64_t number) { return number < 0; };
  require(std::ranges::none_of(sizes, is_negative), "has a negative size");
  const c10::ScalarType dtype = at::toScalarType(source.dtype);
  const size_t element_size = c10::elementSize(dtype);
  const bool is_empty = at::detail::computeStorageNbytesContiguous(sizes, element_size) == 0;  // throws on overflow
  const c10::DimVector strides =
      source.strides ? c10::DimVector(source.strides, source.strides + source.ndim) : c10::contiguous_strides(sizes);
  require(std::ranges::none_of(strides, is_negative), "has a negative stride, which PyTorch does not support");
  at::detail::computeStorageNbytes(sizes, strides, element_size);  // likewise
  require(source.data || is_empty, "has no data");
  const uintptr_t address = reinterpret_cast<uintptr_t>(source.data) + source.byte_offset;
  require(address % c10::elementSize(c10::toRealValueType(dtype)) == 0, "is not aligned for its dtype");

  const c10::Device device = device_of(source.device);
  const c10::impl::VirtualGuardImpl backend(device.type());
  const auto release = [owner, stream = backend.getStream(device)](void*) {
    if (owner->deleter && stream.device().is_cuda()) finish_reading(stream);
  };
  const at::Tensor tensor =
      at::from_blob(reinterpret_cast<void*>(address), sizes, strides, release, at::dtype(dtype).device(device), device);
  return managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY ? tensor.clone() : tensor;
}

DLManagedTensorVersioned* to_dlpack(const at::Tensor& tensor) {
  require(tensor.layout() == at::kStrided && !tensor.is_nested(), "is sparse or nested, which DLPack cannot describe");
  return at::toDLPackVersioned(tensor.detach().resolve_conj().resolve_neg());
}

}  // namespace torchscribe
