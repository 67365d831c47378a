// PyTorch's CUDA library. Python loads it with torch, but a native program links only the CPU one.
#pragma once

#include <c10/core/Device.h>

#include <filesystem>
#include <optional>
#include <string>

namespace torchscribe {

std::filesystem::path torch_library_folder();

// The handle of libtorch_cuda.so, or of ROCm's libtorch_hip.so, which is loaded on the first call, or null if that
// fails.
void* load_torch_cuda();

// PyTorch looks for that library once, so where there is a driver it has to be loaded before any program runs.
void load_torch_cuda_if_usable();

int cuda_device_count();

// Before a first use of that device, if it is CUDA: Python puts off some work until then, such as seeding.
void start_cuda(c10::Device device);

// Makes ready to put tensors on a CUDA device. If that cannot be done, it gives the reason.
std::optional<std::string> prepare_cuda(c10::Device device);

}  // namespace torchscribe
