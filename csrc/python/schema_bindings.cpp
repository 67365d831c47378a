// Shows the dispatcher's operator schemas to the frontend.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/enum_tag.h>
#include <pybind11/stl.h>

#include "python/bindings.h"

namespace torchscribe::python {
namespace {

py::tuple describe(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  py::list arguments, returns, tags;
  for (const c10::Argument& argument : schema.arguments()) {
    const bool written = argument.alias_info() && argument.alias_info()->isWrite();
    arguments.append(py::make_tuple(argument.name(), argument.real_type()->annotation_str(), argument.N(),
                                    argument.default_value().has_value(), argument.kwarg_only(), written));
  }
  for (const c10::Argument& result : schema.returns()) {
    returns.append(py::make_tuple(result.name(), result.real_type()->annotation_str()));
  }
  // Only PyTorch's Python binding knows the names of tags.
  const py::object tag_class = py::module_::import("torch").attr("Tag");
  for (at::Tag tag : op.getTags()) tags.append(tag_class(static_cast<int>(tag)).attr("name"));
  return py::make_tuple(schema.overload_name(), arguments, returns, tags);
}

py::list operator_schemas(const std::string& name) {
  py::list overloads;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& candidate : dispatcher.getAllOpNames()) {
    if (candidate.name != name) continue;
    if (auto op = dispatcher.findSchema(candidate)) overloads.append(describe(*op));
  }
  return overloads;
}

}  // namespace

void bind_schemas(py::module_& module) { module.def("operator_schemas", &operator_schemas, py::arg("name")); }

}  // namespace torchscribe::python
