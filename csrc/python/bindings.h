// The parts of the torchscribe._C extension module.
#pragma once

#include <pybind11/pybind11.h>

namespace torchscribe::python {

namespace py = pybind11;

void bind_schemas(py::module_& module);
void bind_program(py::module_& module);
void bind_builder(py::module_& module);
void bind_cli(py::module_& module);
void bind_ir(py::module_& module);
void bind_kernels(py::module_& module);
void install_signal_check();

}  // namespace torchscribe::python
