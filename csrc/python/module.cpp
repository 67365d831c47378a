#include "python/bindings.h"

PYBIND11_MODULE(_C, module) {
  using namespace torchscribe::python;
  bind_schemas(module);
  bind_program(module);
  bind_builder(module);
  bind_cli(module);
  bind_ir(module);
  bind_kernels(module);
  install_signal_check();
}
