// Builds kernels for a device and launches them.
#pragma once

#include <c10/core/Device.h>

#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "kernels/kernel.h"
#include "kernels/render.h"
#include "kernels/schedule.h"

namespace torchscribe::kernels {

inline Target target_of(c10::Device device) { return device.is_cuda() ? Target::Cuda : Target::Cpu; }

// No kernel can be had: a compiler or a library is missing, or failed.
class BuildError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// There is no C compiler and none was named, which is nothing to warn of.
class NoCompiler : public BuildError {
 public:
  using BuildError::BuildError;
};

// A loaded kernel. Any number of threads may launch it at once.
class Launcher {
 public:
  virtual ~Launcher() = default;
  // `data` has the address of each buffer. Returns false if the outputs were not computed.
  virtual bool launch(const Loops& loops, std::span<char* const> data, std::span<const Number> numbers) const = 0;
};

// Equal kernels share one launcher, which lives as long as the process. New ones are built side by side. A kernel that
// cannot be built is interpreted on the CPU, and has a null launcher on CUDA.
std::vector<const Launcher*> find_launchers(std::span<const Kernel> kernels, c10::Device device);
// Only the first call for a target warns.
void warn_unbuilt(Target target, const std::string& failure);
// For a copy or a gather on the CPU. A gather takes its Lookup as numbers.
const Launcher* find_copier(const Stage& stage);

// The two backends. They throw BuildError.
std::unique_ptr<Launcher> build_for_cpu(const Kernel& kernel, const std::string& source);
std::unique_ptr<Launcher> build_for_cuda(const Kernel& kernel, const std::string& source, c10::DeviceIndex device);
std::unique_ptr<Launcher> interpret_on_cpu(const Kernel& kernel);
// For code that is loaded already.
std::unique_ptr<Launcher> launcher_of(const Kernel& kernel, CpuEntry entry);

}  // namespace torchscribe::kernels
