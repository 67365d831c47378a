#include "values/cuda_library.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>
#include <unistd.h>

#include "values/host.h"

namespace torchscribe {
namespace {

namespace fs = std::filesystem;

struct Library {
  Library() {
    std::error_code error;
    fs::path path = torch_library_folder() / "libtorch_hip.so";  // ROCm's devices are called CUDA too
    if (!fs::exists(path, error)) path.replace_filename("libtorch_cuda.so");
    handle = dlopen(path.c_str(), RTLD_LAZY);
    if (handle) return;
    const std::string cause = dlerror();
    failure = fs::exists(path, error) ? "cannot load PyTorch's CUDA library: " + cause
                                      : "this PyTorch was built without CUDA";
  }

  void* handle = nullptr;
  std::string failure;
};

const Library& torch_cuda() {
  static const Library library;
  return library;
}

}  // namespace

fs::path torch_library_folder() {
  Dl_info c10_library;
  if (!dladdr(reinterpret_cast<void*>(&c10::get_default_dtype_as_scalartype), &c10_library)) return {};
  std::error_code error;
  return fs::weakly_canonical(c10_library.dli_fname, error).parent_path();
}

void* load_torch_cuda() { return torch_cuda().handle; }

void load_torch_cuda_if_usable() {
  [[maybe_unused]] static const bool is_loaded =
      (dlopen("libcuda.so.1", RTLD_LAZY) || access("/dev/kfd", F_OK) == 0) && load_torch_cuda();
}

// PyTorch's device guard is not asked, since fake tensors register one for a device that is not there.
int cuda_device_count() { return load_torch_cuda() ? at::detail::getCUDAHooks().deviceCount() : 0; }

void start_cuda(c10::Device device) {
  static std::atomic<bool> has_started = false;
  if (!device.is_cuda() || has_started || !Host::installed() || cuda_device_count() == 0) return;
  Host::installed()->serve("start_cuda", {});
  has_started = true;
}

std::optional<std::string> prepare_cuda(c10::Device device) {
  if (!load_torch_cuda()) return "CUDA is not available: " + torch_cuda().failure;
  const int count = c10::impl::getDeviceGuardImpl(c10::kCUDA)->deviceCount();
  if (count == 0) return "CUDA is not available: there is no GPU, or no working driver";
  if (device.index() >= count) return "there are only " + std::to_string(count) + " CUDA devices";
  // PyTorch looks for its CUDA library once, and some of its CPU code makes it look.
  if (!at::detail::getCUDAHooks().isBuilt()) {
    return "PyTorch has already run without its CUDA library in this process. Load a program before you use "
           "PyTorch, or link libtorch_cuda.so";
  }
  start_cuda(device);
  // That count proves nothing once fake tensors have been used.
  try {
    at::empty({1}, device);
  } catch (const c10::Error& error) {
    return std::string("CUDA is not available: ") + error.what_without_backtrace();
  }
  return std::nullopt;
}

}  // namespace torchscribe
