#include "kernels/cuda_graph.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ScopeExit.h>

#include "kernels/cuda_driver.h"
#include "kernels/nvrtc.h"
#include "values/cuda_library.h"

namespace torchscribe::kernels {
namespace {

using c10::cuda::CUDACachingAllocator::CUDAAllocator;

constexpr int64_t kMaxPoolBytes = 1 << 30;
constexpr unsigned kNonBlocking = 1;    // CU_STREAM_NON_BLOCKING
constexpr int kThreadLocalCapture = 1;  // CU_STREAM_CAPTURE_MODE_THREAD_LOCAL

std::atomic<int64_t> launches = 0;

CUDAAllocator* allocator() { return static_cast<CUDAAllocator*>(at::detail::getCUDAHooks().getCUDADeviceAllocator()); }

int64_t reserved_bytes(c10::DeviceIndex index) { return allocator()->getDeviceStats(index).reserved_bytes[0].current; }

// Later releases are told of a capture apart from its pool.
void mark_capture(auto& allocator, c10::DeviceIndex index, bool begins) {
  if constexpr (requires { allocator.markCaptureBegin(index); }) {
    begins ? allocator.markCaptureBegin(index) : allocator.markCaptureEnd(index);
  }
}

// cuBLAS keeps a workspace for each stream, and that of ours lies in the pool. Null in releases that cannot drop one.
auto find_workspace_dropper() {
  static void* const found = dlsym(load_torch_cuda(), "_ZN2at4cuda30clearCublasWorkspacesForStreamEP11CUstream_st");
  return reinterpret_cast<void (*)(void* stream)>(found);
}

}  // namespace

struct CudaGraph::Device {
  static Device& at(c10::DeviceIndex index) {
    static auto* const all = new std::array<Device, std::numeric_limits<c10::DeviceIndex>::max() + 1>;
    return (*all)[index];
  }

  std::mutex turn;
  void* context = nullptr;
  void* stream = nullptr;  // for captures
  std::weak_ptr<Pool> pool;
  std::shared_ptr<Pool> lasting_pool;
};

struct CudaGraph::Pool {
  Pool(c10::DeviceIndex index, void* stream) : index(index), stream(stream) {
    allocator()->createOrIncrefPool(index, id);
  }
  ~Pool() {
    find_workspace_dropper()(stream);
    allocator()->releasePool(index, id);
  }

  static inline std::atomic<c10::CaptureId_t> next_number = 1ULL << 62;  // PyTorch's own count from 1

  const c10::DeviceIndex index;
  void* const stream;
  const c10::MempoolId_t id{0, next_number++};
  int64_t bytes = 0;
};

bool CudaGraph::can_run_on(c10::DeviceIndex index) {
  static const CudaDriver* const cuda = []() -> const CudaDriver* {
    try {
      return &CudaDriver::get();
    } catch (const BuildError&) {
      return nullptr;
    }
  }();
  void* stream = nullptr;
  return cuda && allocator()->name() == "native" && allocator()->isEnabled() &&
         cuda->current_stream(index, &stream) == 0 && !stream;
}

std::unique_lock<std::mutex> CudaGraph::take_turn(c10::DeviceIndex index) {
  return std::unique_lock(Device::at(index).turn);
}

bool CudaGraph::has_room(c10::DeviceIndex index) {
  const std::shared_ptr<Pool> pool = Device::at(index).pool.lock();
  return !pool || pool->bytes < kMaxPoolBytes;
}

CudaGraph::CudaGraph(c10::DeviceIndex index, const std::function<void()>& work) : device_(Device::at(index)) {
  const CudaDriver& cuda = CudaDriver::get();
  if (!device_.context) device_.context = cuda.primary_context(index);
  const auto call = [&](auto function, auto... arguments) {
    return cuda.in_context(device_.context, [&] { return function(arguments...); });
  };
  if (!device_.stream) cuda.check(call(cuda.create_stream, &device_.stream, kNonBlocking));
  void* const stream = device_.stream;
  if (!(pool_ = device_.pool.lock())) device_.pool = pool_ = std::make_shared<Pool>(index, stream);
  if (!find_workspace_dropper()) device_.lasting_pool = pool_;

  void* guard = nullptr;
  if (cuda.enter_stream(stream, index, &guard) != 0) throw BuildError("cannot set PyTorch's current stream");
  const auto leave_stream = c10::make_scope_exit([&] { cuda.leave_stream(guard); });
  void* graph = nullptr;
  const auto destroy_graph = c10::make_scope_exit([&] { graph&& call(cuda.destroy_graph, graph); });
  int status = 0;
  {
    CUDAAllocator& memory = *allocator();
    const int64_t before = reserved_bytes(index);
    memory.beginAllocateToPool(index, pool_->id, [stream](cudaStream_t asking) { return asking == stream; });
    mark_capture(memory, index, true);
    const auto leave_pool = c10::make_scope_exit([&] {
      mark_capture(memory, index, false);
      memory.endAllocateToPool(index, pool_->id);
      memory.releasePool(index, pool_->id);
      pool_->bytes += std::max<int64_t>(0, reserved_bytes(index) - before);
    });
    cuda.check(call(cuda.begin_capture, stream, kThreadLocalCapture));
    const auto end_capture = c10::make_scope_exit([&] { status = call(cuda.end_capture, stream, &graph); });
    work();
  }
  cuda.check(status);
  cuda.check(call(cuda.instantiate, &executable_, graph, 0));
}

// The driver lets a launch that is under way finish.
CudaGraph::~CudaGraph() {
  const CudaDriver& cuda = CudaDriver::get();
  cuda.in_context(device_.context, [&] { return cuda.destroy_executable(executable_); });
}

bool CudaGraph::launch() const {
  const CudaDriver& cuda = CudaDriver::get();
  if (cuda.in_context(device_.context, [&] { return cuda.launch_graph(executable_, nullptr); }) != 0) return false;
  ++launches;
  return true;
}

int64_t CudaGraph::count_launches() { return launches; }

}  // namespace torchscribe::kernels
