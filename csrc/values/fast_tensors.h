// New CPU tensors without the dispatcher. Their memory is recycled, so a steady loop takes no page faults.
#pragma once

#include <ATen/core/Tensor.h>

namespace torchscribe {

// As at::empty and at::empty_strided. The caller has checked that no dispatch mode wants to see the allocation.
at::Tensor empty_cpu(c10::IntArrayRef sizes, c10::ScalarType dtype);
at::Tensor empty_strided_cpu(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype);

// A storage in memory that it keeps alive. It can be sealed, and `resize_` can move it elsewhere.
c10::Storage borrowed_storage(std::shared_ptr<void> memory, size_t bytes);

}  // namespace torchscribe
