// Captures and launches CUDA graphs.
//
// PyTorch's own class is not used. While it captures, other threads cannot draw random numbers, and a failed capture
// leaves the generator and the allocator in that state.
#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <mutex>

namespace torchscribe::kernels {

// All graphs of a device run in its default stream, one after another, and share one pool of memory. So what a graph
// leaves there lasts only until the next is launched.
class CudaGraph {
 public:
  // Whether this thread's work on the device goes to the default stream, and its memory comes from the usual allocator.
  static bool can_run_on(c10::DeviceIndex index);
  // Hold it to capture, and from filling a graph's inputs until reading its results has been queued.
  static std::unique_lock<std::mutex> take_turn(c10::DeviceIndex index);
  // Whether the pool is below its limit.
  static bool has_room(c10::DeviceIndex index);

  // `work` launches nothing, and takes its memory from the pool. Throws what it throws, or BuildError.
  CudaGraph(c10::DeviceIndex index, const std::function<void()>& work);
  CudaGraph(const CudaGraph&) = delete;
  ~CudaGraph();

  bool launch() const;
  static int64_t count_launches();  // in this process

 private:
  struct Pool;
  struct Device;

  Device& device_;
  std::shared_ptr<Pool> pool_;
  void* executable_ = nullptr;
};

}  // namespace torchscribe::kernels
