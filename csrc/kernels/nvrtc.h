// Builds CUDA source with NVRTC, which is opened on first use and needs no GPU.
#pragma once

#include <dlfcn.h>

#include <string>

#include "kernels/backend.h"

namespace torchscribe::kernels {

// A cubin that runs on an architecture such as 80 or 90, built or taken from the disk cache. For a major version that
// NVRTC does not know it is PTX, which the driver compiles. Throws BuildError.
std::string build_cubin(const std::string& source, int architecture);

// Looks up a function of a library that dlopen() has opened. Throws BuildError.
template <typename Function>
void find_function(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (!function) throw BuildError(std::string("cannot find the function ") + name);
}

}  // namespace torchscribe::kernels
