// A double of libcuda.so.1. It is built against NVIDIA's own header, which holds its names and signatures to the real
// ones, and it rejects what that header's documentation forbids. It has no function that synchronises.
#include <string.h>

#include <list>
#include <mutex>
#include <span>
#include <string>

#include "device.h"

using Entry = void (*)(const void*);
extern "C" void machine_run(Entry entry, const void* arguments, unsigned blocks, unsigned width, unsigned height);

Controls controls;

struct CUctx_st {
  int device;
};

struct Image {
  std::string cubin;
  int architecture;
  bool is_ptx;
  Entry entry;  // the same source, built for the host
  size_t argument_bytes;
  unsigned max_threads;
};

struct CUmod_st {
  const Image* image;
  CUcontext context;
};

namespace {

bool initialized = false;
CUctx_st primary_contexts[kDevices] = {{0}, {1}};
std::list<Image> images;
std::mutex images_mutex;
thread_local std::vector<CUcontext> contexts;

// The header says how long an image is, so a different one differs there first.
const Image* find_image(const void* image) {
  const std::lock_guard lock(images_mutex);
  for (const Image& known : images) {
    const std::string& cubin = known.cubin;
    if (memcmp(cubin.data(), image, 64) == 0 && memcmp(cubin.data(), image, cubin.size()) == 0) return &known;
  }
  return nullptr;
}

}  // namespace

#define ENTER()                          \
  REQUIRE(initialized, NOT_INITIALIZED); \
  MAY_FAIL()

CUresult cuInit(unsigned flags) {
  REQUIRE(flags == 0, INVALID_VALUE);
  MAY_FAIL();
  initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : nullptr;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// NVRTC asks for the driver's own cache of kernels, and does without if there is none.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

// Handles need not be ordinals.
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTER();
  REQUIRE(ordinal >= 0 && ordinal < kDevices, INVALID_DEVICE);
  *device = ~ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  ENTER();
  REQUIRE(~device >= 0 && ~device < kDevices, INVALID_DEVICE);
  const bool major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  REQUIRE(major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, INVALID_VALUE);
  *value = major ? controls.architectures[~device] / 10 : controls.architectures[~device] % 10;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ENTER();
  REQUIRE(~device >= 0 && ~device < kDevices, INVALID_DEVICE);
  *context = &primary_contexts[~device];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  ENTER();
  *context = contexts.empty() ? nullptr : contexts.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER();
  REQUIRE(context, INVALID_VALUE);
  contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  ENTER();
  REQUIRE(!contexts.empty(), INVALID_CONTEXT);
  *context = contexts.back();
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  *flags = 0, *is_active = true;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER();
  REQUIRE(!contexts.empty(), INVALID_CONTEXT);
  REQUIRE(may_call_unsafely(), STREAM_CAPTURE_UNSUPPORTED);
  if (!find_image(image)) controls.add_unknown_image(image);
  const Image* known = find_image(image);
  REQUIRE(known, INVALID_IMAGE);
  const int own = controls.architectures[contexts.back()->device];
  REQUIRE(known->architecture <= own && (known->is_ptx || known->architecture / 10 == own / 10), NO_BINARY_FOR_GPU);
  *module = new CUmod_st{known, contexts.back()};
  ++controls.loads;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER();
  REQUIRE(!contexts.empty() && contexts.back() == module->context, INVALID_CONTEXT);
  const std::string entry =
      module->image->is_ptx ? std::string(".entry ") + name + '(' : std::string(".text.") + name + '\0';
  REQUIRE(module->image->cubin.find(entry) != std::string::npos, NOT_FOUND);
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* settings, CUfunction function, void** parameters, void** extra) {
  ENTER();
  const auto [grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, attributes, count] = *settings;
  const auto& [image, context] = *reinterpret_cast<CUmodule>(function);
  REQUIRE(!contexts.empty(), INVALID_CONTEXT);
  REQUIRE(contexts.back() == context, INVALID_HANDLE);
  REQUIRE(grid_x >= 1 && grid_x <= INT32_MAX && block_x >= 1 && block_y >= 1, INVALID_VALUE);
  REQUIRE(block_x * block_y <= image->max_threads && image->argument_bytes <= 4096, INVALID_VALUE);
  REQUIRE(parameters && !extra, INVALID_VALUE);
  REQUIRE(grid_y == 1 && grid_z == 1 && block_z == 1 && shared_bytes == 0, NOT_SUPPORTED);  // by the machine
  for (const CUlaunchAttribute& attribute : std::span(attributes, count)) {
    REQUIRE(attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION && image->architecture >= 90,
            NOT_SUPPORTED);
    REQUIRE(attribute.value.programmaticStreamSerializationAllowed == 1, INVALID_VALUE);
  }

  controls.device = context->device;
  controls.stream = stream;
  controls.blocks = grid_x;
  controls.threads = block_x * block_y;
  const auto run = [=, entry = image->entry,
                    arguments = std::string(static_cast<char*>(parameters[0]), image->argument_bytes)] {
    machine_run(entry, arguments.data(), grid_x, block_x, block_y);
  };
  REQUIRE(enqueue(stream, run), STREAM_CAPTURE_INVALIDATED);
  return CUDA_SUCCESS;
}

// PyTorch looks these up as it starts, and does not call them here.
#define ABSENT(name)                              \
  extern "C" CUresult absent_##name() asm(#name); \
  CUresult absent_##name() { return CUDA_ERROR_NOT_SUPPORTED; }
// clang-format off
ABSENT(cuCtxSetCurrent) ABSENT(cuFuncGetAttribute) ABSENT(cuFuncSetAttribute) ABSENT(cuFuncSetCacheConfig)
ABSENT(cuLaunchCooperativeKernel) ABSENT(cuLinkAddData_v2) ABSENT(cuLinkComplete) ABSENT(cuLinkCreate_v2)
ABSENT(cuModuleLoad) ABSENT(cuModuleLoadDataEx) ABSENT(cuModuleUnload) ABSENT(cuPointerGetAttribute)
ABSENT(cuOccupancyMaxActiveBlocksPerMultiprocessor) ABSENT(cuTensorMapEncodeTiled) ABSENT(cuLaunchKernel)

extern "C" {
  // clang-format on

  // A known cubin gets the new entry, in the modules that have been loaded from it too.
  void driver_add_image(const char* cubin, size_t size, int architecture, int is_ptx, Entry entry,
                        size_t argument_bytes, unsigned max_threads) {
    const Image image{{cubin, size}, architecture, is_ptx != 0, entry, argument_bytes, max_threads};
    const std::lock_guard lock(images_mutex);
    for (Image& known : images) {
      if (known.cubin == image.cubin) return void(known = image);
    }
    images.push_back(image);
  }

}  // extern "C"
