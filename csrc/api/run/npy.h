// NumPy's file of one array.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

namespace torchscribe::npy {

// These throw std::runtime_error.
at::Tensor load(const std::string& path);
void save(const at::Tensor& tensor, const std::string& path);

}  // namespace torchscribe::npy
