// What the kernels that are written out for a layer have in common.
#pragma once

#include <ATen/core/Tensor.h>

#include <initializer_list>

#include "kernels/cuda_driver.h"
#include "values/value.h"

namespace torchscribe::cuda_layers {

inline constexpr uint32_t kThreads = 256;  // THREADS in the source

struct Constant {
  const char* name;
  int64_t value;
};

// Built once for each device, dtype and list of constants, which are declared before the parts. Those are static text,
// in which T is the dtype of `result`, WIDE reads one, and STORED makes one. Null if it cannot be built.
const kernels::CudaKernel* find_kernel(const at::Tensor& result, std::initializer_list<Constant> constants,
                                       std::initializer_list<std::string_view> parts);

int64_t address_of(const at::Tensor& tensor);  // 0 if it is undefined

// Whether each row is whole, aligned vectors.
bool has_aligned_rows(const at::Tensor& tensor);

// The value's tensor, if it is plain and on that device, and a kernel may stand in for the operator that takes it.
const at::Tensor* tensor_on(c10::Device device, const Value& value);

}  // namespace torchscribe::cuda_layers
