#include "runtime/generators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include "values/cuda_library.h"
#include "values/ivalue_conversion.h"

namespace torchscribe::generators {
namespace {

at::Generator unwrapped(const Value& value) {
  std::optional<at::Generator> generator = unwrap_generator(value);
  TORCH_CHECK_TYPE(generator, "expected a torch.Generator");
  return *generator;
}

}  // namespace

Value of_device(c10::Device device) {
  start_cuda(device);
  return wrap_generator(at::globalContext().defaultGenerator(device));
}

Value make(c10::Device device) {
  if (device.is_cpu()) return wrap_generator(at::detail::createCPUGenerator());
  at::globalContext().lazyInitDevice(device.type());
  return wrap_generator(
      at::globalContext().getAcceleratorHooksInterface(device.type()).getNewGenerator(device.index()));
}

Value state(const Value& value) {
  at::Generator generator = unwrapped(value);
  std::lock_guard lock(generator.mutex());
  return generator.get_state();
}

void set_state(const Value& value, const at::Tensor& state) {
  at::Generator generator = unwrapped(value);
  std::lock_guard lock(generator.mutex());
  generator.set_state(state);
}

void seed(const Value& value, int64_t seed) {
  at::Generator generator = unwrapped(value);
  std::lock_guard lock(generator.mutex());
  generator.set_current_seed(static_cast<uint64_t>(seed));
}

}  // namespace torchscribe::generators
