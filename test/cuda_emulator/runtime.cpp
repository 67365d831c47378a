// A double of as much of the CUDA runtime as PyTorch needs for its devices, streams, events, graphs and allocator. It
// is preloaded, so it comes before the real one.
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include <utility>

#include "device.h"

namespace {

constexpr size_t kMemoryBytes = size_t{16} << 30;

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

// The driver's numbers are the runtime's too.
cudaError_t noted(int status) {
  if (status != 0) last_error = static_cast<cudaError_t>(status);
  return static_cast<cudaError_t>(status);
}

cudaError_t allowed_if(bool holds) { return noted(holds ? cudaSuccess : cudaErrorStreamCaptureUnsupported); }

template <typename Place, typename Value>
cudaError_t give(Place* place, Value value) {
  if (place) *place = value;
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, kDevices); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return give(can, 0); }

cudaError_t cudaSetDevice(int device) {
  return device >= 0 && device < kDevices ? give(&current_device, device) : noted(cudaErrorInvalidDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "Emulator", .totalGlobalMem = kMemoryBytes, .warpSize = 32};
  properties->major = controls.architectures[device] / 10, properties->minor = controls.architectures[device] % 10;
  return give(&properties->multiProcessorCount, 1);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return give(free, kMemoryBytes), give(total, kMemoryBytes); }

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (!may_call_unsafely()) return allowed_if(false);
  return noted(posix_memalign(memory, 512, bytes) == 0 ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void* memory) {
  if (!may_call_unsafely()) return allowed_if(false);
  free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return allowed_if(enqueue(stream, [=] { memmove(to, from, bytes); }));
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return may_synchronize_all() ? cudaMemcpyAsync(to, from, bytes, kind, nullptr) : allowed_if(false);
}

// PyTorch's own kernels cannot run here.
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return noted(cudaErrorNotSupported);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return give(least, 0), give(greatest, -3); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return noted(cuStreamCreate(stream, flags));
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return allowed_if(may_synchronize(stream)); }
cudaError_t cudaDeviceSynchronize() { return allowed_if(may_synchronize_all()); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return give(event, reinterpret_cast<cudaEvent_t>(&controls));
}
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t, cudaStream_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return allowed_if(may_call_unsafely()); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return allowed_if(may_call_unsafely()); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return noted(cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode*>(mode)));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return noted(cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus*>(status)));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t* dependencies) {
  cudaStreamIsCapturing(stream, status);
  if (*status != cudaStreamCaptureStatusNone) give(id, stream->capture_id), give(graph, stream->capture);
  return give(dependencies, 0);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return noted(cuStreamBeginCapture(stream, static_cast<CUstreamCaptureMode>(mode)));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return noted(cuStreamEndCapture(stream, graph));
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  return give(count, graph->nodes.size());
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return noted(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return noted(cuGraphExecDestroy(executable)); }
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return noted(cuGraphLaunch(executable, stream));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return noted(cuGraphInstantiateWithFlags(executable, graph, flags));
}
