// Tensors to and from DLPack. What cannot cross throws std::invalid_argument.
#pragma once

#include <ATen/core/Tensor.h>

struct DLManagedTensorVersioned;

namespace torchscribe {

// Takes `managed` over, also if it throws.
at::Tensor from_dlpack(DLManagedTensorVersioned* managed);
DLManagedTensorVersioned* to_dlpack(const at::Tensor& tensor);

}  // namespace torchscribe
