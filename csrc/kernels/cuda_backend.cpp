// Loads and launches cubins through the CUDA driver, which is opened on first use.
#include <c10/util/ScopeExit.h>

#include <bit>

#include "kernels/backend.h"
#include "kernels/nvrtc.h"
#include "kernels/render.h"
#include "values/cuda_library.h"

namespace torchscribe::kernels {
namespace {

constexpr int kCapabilityMajor = 75;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kCapabilityMinor = 76;
constexpr int kRelaxedCapture = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED

// Each function returns a status, which is 0 on success. Contexts, modules, functions and streams are opaque pointers.
struct Driver {
  Driver() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) throw BuildError("cannot find the CUDA driver (libcuda.so.1)");
    int (*initialize)(unsigned flags) = nullptr;
    find_function(library, "cuInit", initialize);
    find_function(library, "cuGetErrorString", error_string);
    find_function(library, "cuDeviceGet", device);
    find_function(library, "cuDeviceGetAttribute", attribute);
    find_function(library, "cuDevicePrimaryCtxRetain", retain_primary_context);
    find_function(library, "cuCtxGetCurrent", current_context);
    find_function(library, "cuCtxPushCurrent_v2", push_context);
    find_function(library, "cuCtxPopCurrent_v2", pop_context);
    find_function(library, "cuThreadExchangeStreamCaptureMode", exchange_capture_mode);
    find_function(library, "cuModuleLoadData", load_module);
    find_function(library, "cuModuleGetFunction", module_function);
    find_function(library, "cuLaunchKernel", launch);
    check(initialize(0));
    // Python keeps the symbols of PyTorch's libraries out of the global scope; a program that links them does not.
    constexpr const char* kStreamGetter = "aoti_torch_get_current_cuda_stream";
    find_function(dlsym(RTLD_DEFAULT, kStreamGetter) ? RTLD_DEFAULT : load_torch_cuda(), kStreamGetter, current_stream);
  }

  std::string describe(int status) const {
    const char* text = nullptr;
    error_string(status, &text);
    return "CUDA error: " + (text ? std::string(text) : std::to_string(status));
  }

  void check(int status) const {
    if (status != 0) throw BuildError(describe(status));
  }

  int (*error_string)(int status, const char** text);
  int (*device)(int* device, int ordinal);
  int (*attribute)(int* value, int attribute, int device);
  int (*retain_primary_context)(void** context, int device);
  int (*current_context)(void** context);
  int (*push_context)(void* context);
  int (*pop_context)(void** context);
  int (*exchange_capture_mode)(int* mode);
  int (*load_module)(void** module, const void* image);
  int (*module_function)(void** function, void* module, const char* name);
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                unsigned block_z, unsigned shared_bytes, void* stream, void** arguments, void** extra);
  int32_t (*current_stream)(int32_t device, void** stream);
};

const Driver& driver() {
  static const Driver instance;
  return instance;
}

// PyTorch works in each device's primary context, but this thread may have another one current, or none.
template <typename Action>
int in_context(void* context, Action&& action) {
  const Driver& cuda = driver();
  void* current = nullptr;
  if (cuda.current_context(&current) == 0 && current == context) return action();
  if (const int status = cuda.push_context(context)) return status;
  const int status = action();
  cuda.pop_context(&current);
  return status;
}

class CudaLauncher final : public Launcher {
 public:
  CudaLauncher(const std::string& source, c10::DeviceIndex index) : index_(index) {
    const Driver& cuda = driver();
    int device = 0, major = 0, minor = 0;
    cuda.check(cuda.device(&device, index));
    cuda.check(cuda.attribute(&major, kCapabilityMajor, device));
    cuda.check(cuda.attribute(&minor, kCapabilityMinor, device));
    const std::string cubin = build_cubin(source, 10 * major + minor);

    // A kernel may be needed for the first time while a graph is being captured, which loading must not spoil.
    int mode = kRelaxedCapture;
    cuda.check(cuda.exchange_capture_mode(&mode));
    const auto restore_mode = c10::make_scope_exit([&] { cuda.exchange_capture_mode(&mode); });
    cuda.check(cuda.retain_primary_context(&context_, device));
    cuda.check(in_context(context_, [&] {
      void* module = nullptr;
      const int status = cuda.load_module(&module, cubin.data());
      return status != 0 ? status : cuda.module_function(&function_, module, kEntryName);
    }));
  }

  bool launch(const Loops& loops, std::span<char* const> data, std::span<const Number> numbers) const override {
    // The struct that render_cuda() declares. The driver copies it before it returns.
    const Grid& grid = loops.grid;
    c10::SmallVector<int64_t, 128> words = {grid.items, grid.groups, grid.span};
    words.append(loops.sizes);
    for (size_t b = 0; b < data.size(); ++b) {
      words.push_back(reinterpret_cast<intptr_t>(data[b]));
      words.append(loops.strides[b]);
    }
    for (const Number& number : numbers) words.push_back(std::bit_cast<int64_t>(number));
    if (numbers.empty()) words.push_back(0);
    void* arguments[] = {words.data()};

    const Driver& cuda = driver();
    void* stream = nullptr;
    if (cuda.current_stream(index_, &stream) != 0) return give_up("cannot find PyTorch's current stream");
    const int status = in_context(context_, [&] {
      return cuda.launch(function_, grid.blocks, 1, 1, grid.width, grid.height, 1, 0, stream, arguments, nullptr);
    });
    return status == 0 || give_up(cuda.describe(status));
  }

 private:
  // If the device is at fault rather than this kernel, eager's operators raise the error that callers know.
  static bool give_up(const std::string& failure) {
    warn_unbuilt(Target::Cuda, failure);
    return false;
  }

  c10::DeviceIndex index_;
  void* context_ = nullptr;
  void* function_ = nullptr;
};

}  // namespace

std::unique_ptr<Launcher> build_for_cuda(const std::string& source, c10::DeviceIndex device) {
  return std::make_unique<CudaLauncher>(source, device);
}

}  // namespace torchscribe::kernels
