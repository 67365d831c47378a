// _C.build_program: the frontend's one way into C++. python/torchscribe/_C.pyi describes its arguments.
#include <pybind11/stl.h>

#include "archive/names.h"
#include "ir/builder.h"
#include "ir/link.h"
#include "python/composition.h"

namespace torchscribe::python {
namespace {

// The items of a tuple or a list, of which there must be at least `count`.
class Fields {
 public:
  Fields(py::handle sequence, size_t count) : sequence_(sequence) {
    const bool is_sequence = PyTuple_Check(sequence.ptr()) || PyList_Check(sequence.ptr());
    if (!is_sequence || static_cast<size_t>(Py_SIZE(sequence.ptr())) < count) {
      throw IrError("expected a tuple of " + std::to_string(count) + " items, got " + std::string(py::repr(sequence)));
    }
  }
  py::handle operator[](size_t index) const { return PySequence_Fast_GET_ITEM(sequence_.ptr(), index); }
  std::string text(size_t index) const { return py::reinterpret_borrow<py::str>((*this)[index]); }
  int32_t number(size_t index) const { return (*this)[index].cast<int32_t>(); }
  std::vector<int32_t> numbers(size_t index) const { return (*this)[index].cast<std::vector<int32_t>>(); }

 private:
  py::handle sequence_;
};

template <typename Enum>
Enum choose(const std::string& name, std::span<const std::string_view> names) {
  if (auto found = find_name<Enum>(name, names)) return *found;
  throw IrError("unknown word '" + name + "'");
}

Operand read_operand(py::handle operand) {
  if (PyLong_CheckExact(operand.ptr())) return Operand::of(operand.cast<VarId>());
  return Operand::literal(Mirror().to_value(Fields(operand, 1)[0]));
}

DraftNode read_node(py::handle object) {
  const Fields fields(object, 4);
  DraftNode node{.op = fields.text(0), .outputs = fields.numbers(2), .location = fields.number(3)};
  for (py::handle operand : fields[1]) {
    node.inputs.push_back(operand.is_none() ? std::nullopt : std::optional(read_operand(operand)));
  }
  return node;
}

Terminator read_terminator(py::handle object) {
  using enum Terminator::Kind;
  const std::string kind = Fields(object, 1).text(0);
  if (kind == "jump") return {.kind = Jump, .edges = {{Fields(object, 2).number(1)}}};
  if (kind == "return") return {.kind = Return, .operands = {read_operand(Fields(object, 2)[1])}};
  if (kind == "branch") {
    const Fields fields(object, 4);
    return {.kind = Branch, .operands = {read_operand(fields[1])}, .edges = {{fields.number(2)}, {fields.number(3)}}};
  }
  if (kind == "raise") {
    const Fields fields(object, 3);
    return {.kind = Raise, .operands = {read_operand(fields[1])}, .location = fields.number(2)};
  }
  if (kind == "unreachable") return {.kind = Unreachable};
  throw IrError("unknown terminator '" + kind + "'");
}

Function read_function(py::handle object) {
  const Fields fields(object, 5);
  DraftFunction draft{.name = fields.text(0), .parameters = fields.numbers(1)};
  const size_t variables = py::len(fields[2]);
  const Fields types(fields[2], variables), hints(fields[3], variables);
  for (size_t i = 0; i < variables; ++i) draft.variables.push_back({Type::parse(types.text(i)), hints.text(i)});
  for (py::handle item : fields[4]) {
    const Fields parts(item, 3);
    DraftBlock& block = draft.blocks.emplace_back();
    for (py::handle node : parts[0]) block.nodes.push_back(read_node(node));
    block.terminator = read_terminator(parts[1]);
    if (parts.number(2) >= 0) block.unwind = parts.number(2);
  }
  return build_function(std::move(draft));
}

// File names and source lines may hold lone surrogates, which UTF-8 cannot.
std::string printable(py::handle text) { return text.attr("encode")("utf-8", "replace").cast<std::string>(); }

Location read_location(py::handle object) {
  const Fields f(object, 7);
  return {printable(f[0]), f.number(1), f.number(2), f.number(3), printable(f[4]), printable(f[5]), f.number(6)};
}

Method read_method(py::handle object, Mirror& mirror) {
  const Fields fields(object, 3);
  Method method{.name = fields.text(0), .function = fields.text(1)};
  for (py::handle item : fields[2]) {
    const Fields parameter(item, 4);
    method.parameters.push_back({parameter.text(0), choose<Parameter::Passing>(parameter.text(1), kPassingNames)});
    if (parameter[2].cast<bool>()) method.parameters.back().default_value = mirror.to_value(parameter[3]);
  }
  if (py::len(object) > 3) method.key_orders = fields[3].cast<std::vector<std::vector<std::string>>>();
  return method;
}

ModuleInfo read_module(py::handle object) {
  const Fields fields(object, 4);
  ModuleInfo module{.class_name = fields.text(0)};
  for (py::handle name : fields[3]) module.baked.push_back(printable(name));
  if (py::len(object) > 4) module.state_version = fields.number(4);
  if (py::len(object) > 5) module.customs = fields[5].cast<std::map<std::string, std::string>>();
  for (py::handle item : fields[1]) {
    const Fields child(item, 2);
    module.children.push_back({child.text(0), child.number(1)});
  }
  for (py::handle item : fields[2]) {
    const Fields attribute(item, 3);
    module.attributes.push_back(
        {attribute.text(0), choose<ModuleInfo::Role>(attribute.text(1), kRoleNames), attribute.number(2)});
  }
  return module;
}

std::shared_ptr<BoundProgram> build_program(py::iterable functions, py::iterable locations, py::iterable slots,
                                            py::iterable methods, py::iterable modules, py::handle types,
                                            py::iterable links, py::iterable snapshot,
                                            py::iterable missing_attributes) {
  Program program;
  Mirror mirror;
  for (py::handle function : functions) program.functions.push_back(read_function(function));
  for (py::handle location : locations) program.locations.push_back(read_location(location));
  for (py::handle slot : slots) program.slots.push_back({mirror.to_value(slot)});
  for (py::handle method : methods) program.methods.push_back(read_method(method, mirror));
  for (py::handle module : modules) program.modules.push_back(read_module(module));
  program.types = mirror.to_value(types);
  for (py::handle item : snapshot) program.snapshot.insert(printable(item));
  for (py::handle name : missing_attributes) program.missing_attributes.insert(printable(name));
  for (py::handle link : links) {
    const Fields fields(link, 3);
    link_with_state(program, fields[0].cast<BoundProgram&>(), fields.text(1),
                    fields[2].cast<std::map<int64_t, int64_t>>());
  }
  if (py::len(links) > 0) {
    const std::vector<bool> stored = find_stored_slots(program);
    for (size_t slot = 0; slot < stored.size(); ++slot) program.slots[slot].constant &= !stored[slot];
    program.is_frozen = std::ranges::any_of(program.slots, &Slot::constant);  // it holds a frozen module
  }
  return std::make_shared<BoundProgram>(Executable::create(std::move(program)));
}

bool has_primitive(const std::string& name) {
  const Operator* op = find_operator(name);
  return op && !op->is_dispatched();
}

}  // namespace

void bind_builder(py::module_& module) {
  module.def("build_program", &build_program, py::arg("functions"), py::arg("locations"), py::arg("slots"),
             py::arg("methods"), py::arg("modules"), py::arg("types") = py::none(), py::arg("links") = py::tuple(),
             py::arg("snapshot") = py::tuple(), py::arg("missing_attributes") = py::tuple());
  module.def("has_primitive", &has_primitive, py::arg("name"));
}

}  // namespace torchscribe::python
