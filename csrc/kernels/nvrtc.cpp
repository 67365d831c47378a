#include "kernels/nvrtc.h"

#include <algorithm>
#include <filesystem>

#include "kernels/disk_cache.h"
#include "values/cuda_library.h"

namespace torchscribe::kernels {
namespace {

namespace fs = std::filesystem;

void* open_with_prefix(const fs::path& folder, std::string_view prefix) {
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    if (file.path().filename().native().starts_with(prefix)) return dlopen(file.path().c_str(), RTLD_NOW);
  }
  return nullptr;
}

void* open_by_name(int flags) {
  for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"}) {
    if (void* library = dlopen(name, RTLD_NOW | flags)) return library;
  }
  return nullptr;
}

// First choice is the one that PyTorch has loaded, since the driver is known to take its cubins. Then come the places
// where NVIDIA's wheels put it, and the library path.
void* open_nvrtc() {
  const fs::path torch_lib = torch_library_folder(), nvidia = torch_lib.parent_path().parent_path() / "nvidia";
  void* library = open_by_name(RTLD_NOLOAD);
  for (const fs::path& folder : {nvidia / "cu13" / "lib", nvidia / "cuda_nvrtc" / "lib", torch_lib}) {
    if (!library) library = open_with_prefix(folder, "libnvrtc.so.");
  }
  if (!library) library = open_by_name(0);
  if (!library) throw BuildError("cannot find NVRTC (libnvrtc.so)");
  // NVRTC opens its builtins by name alone, and a wheel's folder is not on the search path.
  if (Dl_info place; dladdr(dlsym(library, "nvrtcVersion"), &place)) {
    open_with_prefix(fs::path(place.dli_fname).parent_path(), "libnvrtc-builtins.so.");
  }
  return library;
}

// Each function returns an nvrtcResult, which is 0 on success.
struct Nvrtc {
  Nvrtc() {
    void* library = open_nvrtc();
    find_function(library, "nvrtcVersion", version);
    find_function(library, "nvrtcGetErrorString", error_string);
    find_function(library, "nvrtcCreateProgram", create);
    find_function(library, "nvrtcDestroyProgram", destroy);
    find_function(library, "nvrtcCompileProgram", compile);
    find_function(library, "nvrtcGetProgramLogSize", log_size);
    find_function(library, "nvrtcGetProgramLog", log);
    find_function(library, "nvrtcGetCUBINSize", cubin_size);
    find_function(library, "nvrtcGetCUBIN", cubin);
    find_function(library, "nvrtcGetPTXSize", ptx_size);
    find_function(library, "nvrtcGetPTX", ptx);
    find_function(library, "nvrtcGetNumSupportedArchs", count_architectures);
    find_function(library, "nvrtcGetSupportedArchs", list_architectures);
  }

  // Code for it runs on later ones of its major version as a cubin, and on all later ones as PTX.
  int latest_up_to(int architecture) const {
    int count = 0;
    check(count_architectures(&count));
    std::vector<int> known(count);
    check(list_architectures(known.data()));
    std::erase_if(known, [&](int one) { return one > architecture; });
    return known.empty() ? architecture : std::ranges::max(known);
  }

  void check(int result, const std::string& detail = "") const {
    if (result != 0) throw BuildError(std::string("NVRTC failed with ") + error_string(result) + " " + detail);
  }

  int (*version)(int* major, int* minor);
  const char* (*error_string)(int result);
  int (*create)(void** program, const char* source, const char* name, int headers, const char* const*,
                const char* const*);
  int (*destroy)(void** program);
  int (*compile)(void* program, int count, const char* const* options);
  int (*log_size)(void* program, size_t* size);
  int (*log)(void* program, char* text);
  int (*cubin_size)(void* program, size_t* size);
  int (*cubin)(void* program, char* bytes);
  int (*ptx_size)(void* program, size_t* size);
  int (*ptx)(void* program, char* text);
  int (*count_architectures)(int* count);
  int (*list_architectures)(int* architectures);
};

}  // namespace

std::string build_cubin(const std::string& source, int architecture) {
  static const Nvrtc nvrtc;
  const int nearest = nvrtc.latest_up_to(architecture);
  const bool is_binary = nearest / 10 == architecture / 10;
  const std::string target = c10::str("--gpu-architecture=", is_binary ? "sm_" : "compute_", nearest);
  // Eager's operators are separate kernels, so a product and a sum are rounded separately.
  const std::array options = {target.c_str(), "--fmad=false", "--std=c++17"};
  int major = 0, minor = 0;
  nvrtc.check(nvrtc.version(&major, &minor));
  std::string key = "NVRTC " + std::to_string(major) + "." + std::to_string(minor);
  for (const char* option : options) key.append(" ").append(option);
  key += "\n" + source;
  if (std::optional<CacheEntry> entry = read_cache(key, ".cubin")) return std::move(entry->payload);

  void* program = nullptr;
  nvrtc.check(nvrtc.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc.destroy);
  const auto fetch = [&](auto measure, auto copy) {
    size_t size = 0;
    nvrtc.check(measure(program, &size));
    std::string bytes(size, '\0');
    nvrtc.check(copy(program, bytes.data()));
    return bytes;
  };
  if (const int result = nvrtc.compile(program, options.size(), options.data())) {
    nvrtc.check(result, fetch(nvrtc.log_size, nvrtc.log).c_str());
  }
  std::string cubin = is_binary ? fetch(nvrtc.cubin_size, nvrtc.cubin) : fetch(nvrtc.ptx_size, nvrtc.ptx);
  write_cache(key, ".cubin", cubin);
  return cubin;
}

}  // namespace torchscribe::kernels
