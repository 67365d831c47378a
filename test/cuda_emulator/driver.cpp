// A double of libcuda.so.1. It is built against NVIDIA's own header, which holds its names and signatures to the real
// ones, and it rejects what that header's documentation forbids. It has no function that synchronises.
#include <cuda.h>
#include <string.h>

#include <list>
#include <string>
#include <vector>

using Entry = void (*)(const void*);
extern "C" void machine_run(Entry entry, const void* arguments, unsigned blocks, unsigned width, unsigned height);

constexpr int kDevices = 2;

// The tests read and write this through ctypes.
struct Controls {
  int architectures[kDevices] = {90, 80};
  CUstream streams[kDevices] = {};  // PyTorch's current ones
  const char* failing = "";         // the name of a function that fails
  int capturing = 0;
  // Of the last launch:
  int device = 0;
  CUstream stream = nullptr;
  unsigned blocks = 0, threads = 0;
  int launches = 0, loads = 0;
} controls;

struct CUctx_st {
  int device;
};

struct Image {
  std::string cubin;
  int architecture;
  Entry entry;  // the same source, built for the host
  size_t argument_bytes;
  unsigned max_threads;
};

struct CUmod_st {
  const Image* image;
  CUcontext context;
};

namespace {

struct Launch {
  Entry entry;
  std::string arguments;
  unsigned blocks, width, height;

  void run() const { machine_run(entry, arguments.data(), blocks, width, height); }
};

bool initialized = false;
CUctx_st primary_contexts[kDevices] = {{0}, {1}};
std::list<Image> images;
std::vector<Launch> captured;
thread_local std::vector<CUcontext> contexts;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// The header says how long an image is, so a different one differs there first.
bool is_image(const Image& known, const void* image) {
  return memcmp(known.cubin.data(), image, 64) == 0 && memcmp(known.cubin.data(), image, known.cubin.size()) == 0;
}

}  // namespace

#define REQUIRE(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error
#define ENTER()                          \
  REQUIRE(initialized, NOT_INITIALIZED); \
  REQUIRE(strcmp(__func__, controls.failing) != 0, OUT_OF_MEMORY)

CUresult cuInit(unsigned flags) {
  REQUIRE(flags == 0, INVALID_VALUE);
  REQUIRE(strcmp(__func__, controls.failing) != 0, OUT_OF_MEMORY);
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

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  ENTER();
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER();
  REQUIRE(!contexts.empty(), INVALID_CONTEXT);
  REQUIRE(!controls.capturing || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED, STREAM_CAPTURE_UNSUPPORTED);
  for (const Image& known : images) {
    if (!is_image(known, image)) continue;
    REQUIRE(known.architecture == controls.architectures[contexts.back()->device], NO_BINARY_FOR_GPU);
    *module = new CUmod_st{&known, contexts.back()};
    ++controls.loads;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER();
  REQUIRE(!contexts.empty() && contexts.back() == module->context, INVALID_CONTEXT);
  REQUIRE(module->image->cubin.find(std::string(".text.") + name + '\0') != std::string::npos, NOT_FOUND);
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  ENTER();
  const auto& [image, context] = *reinterpret_cast<CUmodule>(function);
  REQUIRE(!contexts.empty(), INVALID_CONTEXT);
  REQUIRE(contexts.back() == context, INVALID_HANDLE);
  REQUIRE(grid_x >= 1 && grid_x <= INT32_MAX && block_x >= 1 && block_y >= 1, INVALID_VALUE);
  REQUIRE(block_x * block_y <= image->max_threads && image->argument_bytes <= 4096, INVALID_VALUE);
  REQUIRE(parameters && !extra, INVALID_VALUE);
  REQUIRE(grid_y == 1 && grid_z == 1 && block_z == 1 && shared_bytes == 0, NOT_SUPPORTED);  // by the machine

  controls.device = context->device;
  controls.stream = stream;
  controls.blocks = grid_x;
  controls.threads = block_x * block_y;
  ++controls.launches;
  const Launch launch{
      image->entry, {static_cast<char*>(parameters[0]), image->argument_bytes}, grid_x, block_x, block_y};
  controls.capturing ? captured.push_back(launch) : launch.run();
  return CUDA_SUCCESS;
}

extern "C" {

// Comes before PyTorch's function of this name, which would ask the CUDA runtime.
int32_t aoti_torch_get_current_cuda_stream(int32_t device, void** stream) {
  if (strcmp(__func__, controls.failing) == 0) return 1;
  *stream = controls.streams[device];
  return 0;
}

// A known cubin gets the new entry, in the modules that have been loaded from it too.
void driver_add_image(const char* cubin, size_t size, int architecture, Entry entry, size_t argument_bytes,
                      unsigned max_threads) {
  const Image image{{cubin, size}, architecture, entry, argument_bytes, max_threads};
  for (Image& known : images) {
    if (known.cubin == image.cubin) return void(known = image);
  }
  images.push_back(image);
}

void driver_replay() {
  for (const Launch& launch : captured) launch.run();
  captured.clear();
}

}  // extern "C"
