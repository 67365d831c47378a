// PyTorch's header of this name needs the CUDA toolkit. That of its caching allocator needs only these declarations.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>

using cudaStream_t = struct CUstream_st*;
enum cudaError_t : int;
enum cudaMemcpyKind : int;
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);

#define C10_CUDA_CHECK(call) static_cast<void>(call)

namespace c10::cuda {

struct CUDAStream {
  explicit CUDAStream(Stream stream);
};

}  // namespace c10::cuda
