// Shows the dispatcher's operator schemas to the frontend.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/enum_tag.h>
#include <pybind11/stl.h>

#include "archive/admission.h"
#include "python/bindings.h"

namespace torchscribe::python {
namespace {

// Like annotation_str(), which however spells SymInt as int.
std::string type_name(const c10::Type& type) {
  switch (type.kind()) {
    case c10::TypeKind::OptionalType: return "Optional[" + type_name(*type.containedType(0)) + "]";
    case c10::TypeKind::ListType: return "List[" + type_name(*type.containedType(0)) + "]";
    case c10::TypeKind::SymIntType: return "SymInt";
    default: return type.annotation_str();
  }
}

// A new listener hears of every operator in registration order; the dispatcher's other listings are hashed.
struct OverloadCollector : c10::OpRegistrationListener {
  OverloadCollector(std::string name, std::vector<c10::OperatorHandle>& found) : name(std::move(name)), found(found) {}
  void onOperatorRegistered(const c10::OperatorHandle& op) override {
    if (op.operator_name().name == name) found.push_back(op);
  }
  void onOperatorDeregistered(const c10::OperatorHandle&) override {}

  std::string name;
  std::vector<c10::OperatorHandle>& found;
};

py::tuple describe(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  py::list arguments, returns, tags;
  for (const c10::Argument& argument : schema.arguments()) {
    const bool written = argument.alias_info() && argument.alias_info()->isWrite();
    arguments.append(py::make_tuple(argument.name(), type_name(*argument.real_type()), argument.N(),
                                    argument.default_value().has_value(), argument.kwarg_only(), written));
  }
  for (const c10::Argument& result : schema.returns()) {
    returns.append(py::make_tuple(result.name(), type_name(*result.real_type())));
  }
  // Only PyTorch's Python binding knows the names of tags.
  const py::object tag_class = py::module_::import("torch").attr("Tag");
  for (at::Tag tag : op.getTags()) tags.append(tag_class(static_cast<int>(tag)).attr("name"));
  return py::make_tuple(schema.overload_name(), arguments, returns, tags);
}

py::list operator_schemas(const std::string& name) {
  std::vector<c10::OperatorHandle> found;
  c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<OverloadCollector>(name, found));
  py::list overloads;
  for (const c10::OperatorHandle& op : found) overloads.append(describe(op));
  return overloads;
}

}  // namespace

void bind_schemas(py::module_& module) {
  module.def("operator_schemas", &operator_schemas, py::arg("name"));
  module.def("objection_to", &objection_to, py::arg("operator"));
}

}  // namespace torchscribe::python
