// What only the command line needs: plain files, and the filling of a kernel cache.
#include <pybind11/stl.h>

#include "archive/safetensors.h"
#include "kernels/c_compiler.h"
#include "python/convert.h"

namespace torchscribe::python {

void bind_cli(py::module_& module) {
  module.def("load_tensors", [](const std::string& path) {
    py::dict tensors;
    for (const auto& [name, tensor] : safetensors::load_tensors(path))
      tensors[py::str(name)] = Mirror().to_python(tensor);
    return tensors;
  });
  module.def("replace_file", [](const std::string& path, std::string_view bytes) {
    replace_file(path, [&](const Sink& sink) { sink(bytes); });
  });
  module.def("c_sources_loaded_by", [](const py::function& run) {
    const kernels::SourceLog log;
    run();
    return log.sources();
  });
  module.def("cpu_targets", &kernels::cpu_targets);
  module.def("cache_c", &kernels::cache_c, py::call_guard<py::gil_scoped_release>());
}

}  // namespace torchscribe::python
