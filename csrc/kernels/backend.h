// Builds kernels for a device and launches them.
#pragma once

#include <c10/core/Device.h>

#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "kernels/kernel.h"
#include "kernels/schedule.h"

namespace torchscribe::kernels {

// No kernel can be had: a compiler or a library is missing, or failed.
class BuildError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A loaded kernel. Any number of threads may launch it at once.
class Launcher {
 public:
  virtual ~Launcher() = default;
  // `data` has the address of each buffer. Returns false if the outputs were not computed.
  virtual bool launch(const Loops& loops, std::span<char* const> data, std::span<const Number> numbers) const = 0;
};

// Equal kernels share one launcher, which lives as long as the process. Null, after a warning that is given once for
// each target, if the kernel cannot be built.
const Launcher* find_launcher(const Kernel& kernel, c10::Device device);

// The two backends. They throw BuildError.
std::unique_ptr<Launcher> build_for_cpu(const Kernel& kernel, const std::string& source);
std::unique_ptr<Launcher> build_for_cuda(const Kernel& kernel, const std::string& source, c10::DeviceIndex device);

}  // namespace torchscribe::kernels
