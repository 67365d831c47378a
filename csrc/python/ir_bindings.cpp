// _C.ir: the IR's text form, passes and operator table, as the tests see them.
#include <pybind11/stl.h>

#include "ir/pointwise.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "passes/pipeline.h"
#include "python/program.h"

namespace torchscribe::python {
namespace {

// Every function becomes a method, and `constants` are the indices of the constant slots.
Program read_program(const std::string& text, const py::list& slots, const std::vector<size_t>& constants) {
  Program program = parse_program(text);
  Mirror mirror;
  for (py::handle value : slots) program.slots.push_back({mirror.to_value(value)});
  for (size_t index : constants) program.slots.at(index).constant = program.is_frozen = true;
  verify(program);
  for (const Function& function : program.functions) {
    Method& method = program.methods.emplace_back(Method{function.name, function.name});
    for (size_t index = 0; index < function.parameters().size(); ++index) {
      method.parameters.push_back({"arg" + std::to_string(index), Parameter::Passing::PositionalOnly});
    }
  }
  return program;
}

std::string transform(const std::string& text, const std::vector<std::string>& passes, const py::list& slots,
                      const std::vector<size_t>& constants, std::optional<bool> grad_enabled) {
  Program program = read_program(text, slots, constants);
  for (const std::string& pass : passes) {
    for (Function& function : program.functions) {
      if (!run_pass(pass, function, {program.slots, program.is_frozen, grad_enabled}))
        throw py::value_error("no pass " + pass);
    }
    verify(program);
  }
  return print_program(program, Locations::Keep);
}

py::set state_names(uint8_t state) {
  py::set names;
  for (const char* name : {"tensors", "containers", "slots", "modes", "random", "world"}) {
    if (state & 1) names.add(name);
    state >>= 1;
  }
  return names;
}

py::dict describe_effects(const std::string& name) {
  const Effects& effects = get_operator(name).effects;
  py::dict description;
  description["reads"] = state_names(effects.reads);
  description["writes"] = state_names(effects.writes);
  description["raises"] = std::array{"never", "on misuse", "on values"}[static_cast<size_t>(effects.raises)];
  description["operands"] = std::array{"read", "aliased", "exposed"}[static_cast<size_t>(effects.operands)];
  return description;
}

// For each name: whether it has a formula, and whether it can be an epilogue.
py::dict describe_rows() {
  py::dict rows;
  for (const auto& [name, row] : pointwise_rows()) {
    if (find_operator(name))
      rows[name.c_str()] =
          py::make_tuple(row->formula != nullptr, row->epilogue != nullptr, row->derivative != nullptr);
  }
  return rows;
}

}  // namespace

void bind_ir(py::module_& module) {
  using namespace py::literals;
  py::module_ ir = module.def_submodule("ir");
  ir.def("pointwise_rows", &describe_rows);
  ir.def("effects", &describe_effects);
  ir.def("transform", &transform, "text"_a, "passes"_a = py::tuple(), "slots"_a = py::list(),
         "constants"_a = py::tuple(), "grad_enabled"_a = py::none());
  ir.def(
      "load",
      [](const std::string& text, const py::list& slots, const std::vector<size_t>& constants) {
        return std::make_shared<BoundProgram>(Executable::create(read_program(text, slots, constants)));
      },
      "text"_a, "slots"_a = py::list(), "constants"_a = py::tuple());
}

}  // namespace torchscribe::python
