// The one guard that says whether our code may stand in for PyTorch's operators.
#pragma once

#include <ATen/core/Tensor.h>

#include "values/value.h"

namespace torchscribe::stand_in {

// Whether something on this thread has to see or change each operator: a dispatch mode, a tracer or a transform.
bool is_intercepted();
bool autocasts(c10::DeviceType device);

inline bool modes_are_plain() { return !is_intercepted() && !autocasts(c10::kCPU); }

// Whether it is dense, in the memory of the CPU or of CUDA, and neither kind of autograd would take notice of its use.
bool is_ordinary(const at::Tensor& tensor);
// Whether it is not empty, and its storage holds all its elements. One can be cut short under its tensors.
bool has_its_elements(const c10::TensorImpl& tensor);

// The value's tensor if its elements are all that matters of it, as both of those say. Otherwise null.
const at::Tensor* plain_tensor(const Value& value);

}  // namespace torchscribe::stand_in
