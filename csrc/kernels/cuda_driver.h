// The CUDA driver, which is opened on first use.
#pragma once

#include <c10/core/Device.h>

#include <span>
#include <string>

#include "kernels/backend.h"

namespace torchscribe::kernels {

struct LaunchSettings;

// Each function returns a status, which is 0 on success. Contexts, modules, streams and graphs are opaque pointers.
struct CudaDriver {
  static const CudaDriver& get();  // throws BuildError

  std::string describe(int status) const;
  void check(int status) const;  // throws BuildError
  void* primary_context(c10::DeviceIndex index) const;
  bool is_capturing(c10::DeviceIndex index) const;  // PyTorch's current stream

  // PyTorch works in each device's primary context, but this thread may have another one current, or none.
  template <typename Action>
  int in_context(void* context, Action&& action) const {
    void* current = nullptr;
    if (current_context(&current) == 0 && current == context) return action();
    if (const int status = push_context(context)) return status;
    const int status = action();
    pop_context(&current);
    return status;
  }

  int (*error_string)(int status, const char** text);
  int (*version)(int* version);
  int (*device)(int* device, int ordinal);
  int (*attribute)(int* value, int attribute, int device);
  int (*retain_primary_context)(void** context, int device);
  int (*current_context)(void** context);
  int (*push_context)(void* context);
  int (*pop_context)(void** context);
  int (*exchange_capture_mode)(int* mode);
  int (*load_module)(void** module, const void* image);
  int (*module_function)(void** function, void* module, const char* name);
  int (*launch)(const LaunchSettings* settings, void* function, void** arguments, void** extra);
  int (*create_stream)(void** stream, unsigned flags);
  int (*capture_status)(void* stream, int* status);
  int (*begin_capture)(void* stream, int mode);
  int (*end_capture)(void* stream, void** graph);
  int (*instantiate)(void** executable, void* graph, unsigned long long flags);
  int (*destroy_graph)(void* graph);
  int (*launch_graph)(void* executable, void* stream);
  int (*destroy_executable)(void* executable);

  // These are PyTorch's.
  int32_t (*current_stream)(int32_t device, void** stream);
  int32_t (*enter_stream)(void* stream, int32_t device, void** guard);
  int32_t (*leave_stream)(void* guard);

 private:
  CudaDriver();
};

// A kernel on one device, whose only parameter is a struct of 64-bit words.
class CudaKernel {
 public:
  CudaKernel(const std::string& source, c10::DeviceIndex index);  // throws BuildError

  // On PyTorch's current stream. Returns false, after a warning, if it was not launched.
  bool launch(const Grid& grid, std::span<int64_t> words) const;

 private:
  c10::DeviceIndex index_;
  void* context_ = nullptr;
  void* function_ = nullptr;
  bool starts_early_ = false;  // see take_turn() in the prelude
};

}  // namespace torchscribe::kernels
