#include "kernels/cuda_driver.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/util/ScopeExit.h>

#include "kernels/nvrtc.h"
#include "values/cuda_library.h"

namespace torchscribe::kernels {

// CUlaunchConfig
struct LaunchSettings {
  struct Attribute {
    int id;
    alignas(8) int value[16];
  };

  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  const Attribute* attributes;
  unsigned attribute_count;
};

namespace {

constexpr int kCapabilityMajor = 75;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kCapabilityMinor = 76;
constexpr int kRelaxedCapture = 2;                        // CU_STREAM_CAPTURE_MODE_RELAXED
constexpr LaunchSettings::Attribute kEarlyStart{6, {1}};  // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
constexpr int kFirstMajorToStartEarly = 9, kFirstDriverToCaptureThat = 12030;

// If the device is at fault rather than this kernel, eager's operators raise the error that callers know.
bool give_up(const std::string& failure) {
  warn_unbuilt(Target::Cuda, failure);
  return false;
}

}  // namespace

CudaDriver::CudaDriver() {
  // Its devices are called CUDA too, whether or not the machine also has NVIDIA's.
  if (at::detail::getCUDAHooks().hasROCM()) throw BuildError("this PyTorch is built for ROCm");
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) throw BuildError("cannot find the CUDA driver (libcuda.so.1)");
  int (*initialize)(unsigned flags) = nullptr;
  find_function(library, "cuInit", initialize);
  find_function(library, "cuGetErrorString", error_string);
  find_function(library, "cuDriverGetVersion", version);
  find_function(library, "cuDeviceGet", device);
  find_function(library, "cuDeviceGetAttribute", attribute);
  find_function(library, "cuDevicePrimaryCtxRetain", retain_primary_context);
  find_function(library, "cuCtxGetCurrent", current_context);
  find_function(library, "cuCtxPushCurrent_v2", push_context);
  find_function(library, "cuCtxPopCurrent_v2", pop_context);
  find_function(library, "cuThreadExchangeStreamCaptureMode", exchange_capture_mode);
  find_function(library, "cuModuleLoadData", load_module);
  find_function(library, "cuModuleGetFunction", module_function);
  find_function(library, "cuLaunchKernelEx", launch);
  find_function(library, "cuStreamCreate", create_stream);
  find_function(library, "cuStreamIsCapturing", capture_status);
  find_function(library, "cuStreamBeginCapture_v2", begin_capture);
  find_function(library, "cuStreamEndCapture", end_capture);
  find_function(library, "cuGraphInstantiateWithFlags", instantiate);
  find_function(library, "cuGraphDestroy", destroy_graph);
  find_function(library, "cuGraphLaunch", launch_graph);
  find_function(library, "cuGraphExecDestroy", destroy_executable);
  check(initialize(0));
  find_function(load_torch_cuda(), "aoti_torch_get_current_cuda_stream", current_stream);
  find_function(load_torch_cuda(), "aoti_torch_create_cuda_stream_guard", enter_stream);
  find_function(load_torch_cuda(), "aoti_torch_delete_cuda_stream_guard", leave_stream);
}

const CudaDriver& CudaDriver::get() {
  static const CudaDriver instance;
  return instance;
}

std::string CudaDriver::describe(int status) const {
  const char* text = nullptr;
  error_string(status, &text);
  return "CUDA error: " + (text ? std::string(text) : std::to_string(status));
}

void CudaDriver::check(int status) const {
  if (status != 0) throw BuildError(describe(status));
}

void* CudaDriver::primary_context(c10::DeviceIndex index) const {
  int handle = 0;
  void* context = nullptr;
  check(device(&handle, index));
  check(retain_primary_context(&context, handle));
  return context;
}

bool CudaDriver::is_capturing(c10::DeviceIndex index) const {
  void* stream = nullptr;
  int status = 0;
  return current_stream(index, &stream) != 0 || (stream && (capture_status(stream, &status) != 0 || status != 0));
}

CudaKernel::CudaKernel(const std::string& source, c10::DeviceIndex index) : index_(index) {
  const CudaDriver& cuda = CudaDriver::get();
  int device = 0, major = 0, minor = 0, driver = 0;
  cuda.check(cuda.version(&driver));
  cuda.check(cuda.device(&device, index));
  cuda.check(cuda.attribute(&major, kCapabilityMajor, device));
  cuda.check(cuda.attribute(&minor, kCapabilityMinor, device));
  starts_early_ = major >= kFirstMajorToStartEarly && driver >= kFirstDriverToCaptureThat;
  const std::string image = build_cubin(source, 10 * major + minor);

  // A kernel may be needed for the first time while a graph is being captured, which loading must not spoil.
  int mode = kRelaxedCapture;
  cuda.check(cuda.exchange_capture_mode(&mode));
  const auto restore_mode = c10::make_scope_exit([&] { cuda.exchange_capture_mode(&mode); });
  context_ = cuda.primary_context(index);
  cuda.check(cuda.in_context(context_, [&] {
    void* module = nullptr;
    const int status = cuda.load_module(&module, image.data());
    return status != 0 ? status : cuda.module_function(&function_, module, kEntryName);
  }));
}

bool CudaKernel::launch(const Grid& grid, std::span<int64_t> words) const {
  const CudaDriver& cuda = CudaDriver::get();
  void* stream = nullptr;
  if (cuda.current_stream(index_, &stream) != 0) return give_up("cannot find PyTorch's current stream");
  void* arguments[] = {words.data()};  // the driver copies them before it returns
  const LaunchSettings settings{{grid.blocks, 1, 1}, {grid.width, grid.height, 1}, 0, stream, &kEarlyStart,
                                starts_early_};
  const int status = cuda.in_context(context_, [&] { return cuda.launch(&settings, function_, arguments, nullptr); });
  return status == 0 || give_up(cuda.describe(status));
}

}  // namespace torchscribe::kernels
