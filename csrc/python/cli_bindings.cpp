// What only the command line needs: plain files, and the filling of a kernel cache.
#include <pybind11/stl.h>

#include "api/flat_tensors.h"
#include "kernels/c_compiler.h"
#include "python/program.h"
#include "runtime/arguments.h"

namespace torchscribe::python {

void bind_cli(py::module_& module) {
  module.def("load_tensors", [](const std::string& path) {
    py::dict tensors;
    for (const auto& [name, tensor] : safetensors::load_tensors(path))
      tensors[py::str(name)] = Mirror().to_python(tensor);
    return tensors;
  });
  // By parameter, as torchscribe-run would pass them.
  module.def("load_arguments", [](const BoundProgram& bound, const std::string& name, const std::string& path) {
    const Program& program = bound.executable().program();
    const Method& method = get_method(program, name);
    Call call = gather_arguments(program, method, safetensors::load_tensors(path));
    const std::vector<Value> values = bind_arguments(method, std::move(call.arguments), std::move(call.keywords));
    Mirror mirror;
    py::dict arguments;
    for (size_t i = 0; i < values.size(); ++i)
      arguments[py::str(method.parameters[i].name)] = mirror.to_python(values[i]);
    return arguments;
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
