// Loads and launches cubins through the CUDA driver, which is opened on first use.
#include <algorithm>
#include <bit>

#include "kernels/backend.h"
#include "kernels/nvrtc.h"
#include "kernels/render.h"

namespace torchscribe::kernels {
namespace {

constexpr int kCapabilityMajor = 75;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kCapabilityMinor = 76;
constexpr size_t kMaxArgumentBytes = 4096;
constexpr int64_t kMaxBlocks = INT32_MAX / kCudaBlockThreads;

// Each function returns a status, which is 0 on success. Contexts, modules, functions and streams are opaque pointers.
struct Driver {
  Driver() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) throw BuildError("cannot find the CUDA driver (libcuda.so.1)");
    find_function(library, "cuGetErrorString", error_string);
    find_function(library, "cuDeviceGet", device);
    find_function(library, "cuDeviceGetAttribute", attribute);
    find_function(library, "cuDevicePrimaryCtxRetain", retain_primary_context);
    find_function(library, "cuCtxPushCurrent_v2", push_context);
    find_function(library, "cuCtxPopCurrent_v2", pop_context);
    find_function(library, "cuModuleLoadData", load_module);
    find_function(library, "cuModuleGetFunction", module_function);
    find_function(library, "cuLaunchKernel", launch);
    // A CUDA tensor exists, so PyTorch has loaded this library and initialised the driver.
    void* torch_cuda = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (!torch_cuda) throw BuildError("this PyTorch has no libtorch_cuda.so");
    find_function(torch_cuda, "aoti_torch_get_current_cuda_stream", current_stream);
  }

  template <typename Error>
  void check(int status) const {
    if (status == 0) return;
    const char* text = nullptr;
    error_string(status, &text);
    throw Error(std::string("CUDA error: ") + (text ? text : "unknown"));
  }

  int (*error_string)(int status, const char** text);
  int (*device)(int* device, int ordinal);
  int (*attribute)(int* value, int attribute, int device);
  int (*retain_primary_context)(void** context, int device);
  int (*push_context)(void* context);
  int (*pop_context)(void** context);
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
  if (const int status = driver().push_context(context)) return status;
  const int status = action();
  driver().pop_context(&context);
  return status;
}

class CudaLauncher final : public Launcher {
 public:
  CudaLauncher(const Kernel& kernel, const std::string& source, c10::DeviceIndex index)
      : index_(index), lanes_(kernel.indexing.lanes) {
    const Driver& cuda = driver();
    int device = 0, major = 0, minor = 0;
    cuda.check<BuildError>(cuda.device(&device, index));
    cuda.check<BuildError>(cuda.attribute(&major, kCapabilityMajor, device));
    cuda.check<BuildError>(cuda.attribute(&minor, kCapabilityMinor, device));
    const std::string cubin = build_cubin(source, 10 * major + minor);
    cuda.check<BuildError>(cuda.retain_primary_context(&context_, device));
    cuda.check<BuildError>(in_context(context_, [&] {
      void* module = nullptr;
      const int status = cuda.load_module(&module, cubin.data());
      return status != 0 ? status : cuda.module_function(&function_, module, kEntryName);
    }));
  }

  bool launch(const Loops& loops, std::span<char* const> data, std::span<const Number> numbers) const override {
    int64_t items = 1;
    for (int64_t size : loops.sizes) items *= size;
    items /= lanes_;

    // The struct that render_cuda() declares.
    c10::SmallVector<int64_t, 64> words = {items};
    words.append(loops.sizes);
    for (size_t b = 0; b < data.size(); ++b) {
      words.push_back(reinterpret_cast<intptr_t>(data[b]));
      words.append(loops.strides[b]);
    }
    for (const Number& number : numbers) words.push_back(std::bit_cast<int64_t>(number));
    if (numbers.empty()) words.push_back(0);
    if (words.size_in_bytes() > kMaxArgumentBytes) return false;

    const Driver& cuda = driver();
    void* stream = nullptr;
    if (cuda.current_stream(index_, &stream) != 0) return false;
    const auto blocks =
        static_cast<unsigned>(std::min((items + kCudaBlockThreads - 1) / kCudaBlockThreads, kMaxBlocks));
    void* arguments[] = {words.data()};
    cuda.check<std::runtime_error>(in_context(context_, [&] {
      return cuda.launch(function_, blocks, 1, 1, kCudaBlockThreads, 1, 1, 0, stream, arguments, nullptr);
    }));
    return true;
  }

 private:
  c10::DeviceIndex index_;
  int32_t lanes_;
  void* context_ = nullptr;
  void* function_ = nullptr;
};

}  // namespace

std::unique_ptr<Launcher> build_for_cuda(const Kernel& kernel, const std::string& source, c10::DeviceIndex device) {
  return std::make_unique<CudaLauncher>(kernel, source, device);
}

}  // namespace torchscribe::kernels
