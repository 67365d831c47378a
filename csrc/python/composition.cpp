#include "python/composition.h"

#include <ATen/core/Generator.h>

#include "ir/link.h"
#include "runtime/value_copier.h"
#include "values/ivalue_conversion.h"

namespace torchscribe::python {
namespace {

template <typename Visit>
void for_each_intrinsic(const Function& function, Intrinsic intrinsic, Visit&& visit) {
  for (const Node& node : function.nodes()) {
    if (node.op->intrinsic == intrinsic) visit(node);
  }
}

void add_slots(const Function& function, Intrinsic access, std::set<int64_t>& slots) {
  for_each_intrinsic(function, access, [&](const Node& node) { slots.insert(node.inputs[0].constant().as_int()); });
}

std::vector<Slot> copy_state(BoundProgram& program, ValueCopier& copier) {
  std::vector<Slot> slots;
  program.with_state([&](Mirror&) {
    for (const Slot& slot : program.executable().slots()) slots.push_back({copier.copy(slot.value), slot.constant});
  });
  return slots;
}

}  // namespace

std::shared_ptr<BoundProgram> copy_program(BoundProgram& original, const py::function& tensors,
                                           const py::object& objects) {
  Mirror mirror;
  ValueCopier copier([&](const Value& leaf) {
    if (leaf.is_tensor()) return mirror.to_value(tensors(mirror.to_python(leaf)));
    if (const std::optional<at::Generator> generator = unwrap_generator(leaf)) {
      return wrap_generator(generator->clone());
    }
    if (objects.is_none() || !leaf.is(Kind::Symbol) || leaf.as_symbol().cls || !leaf.as_symbol().host) return leaf;
    return Value::symbol(leaf.as_symbol().name, nullptr, {}, make_host(objects(mirror.to_python(leaf))));
  });
  Program program = original.executable().program();
  program.slots = copy_state(original, copier);
  if (!objects.is_none()) {
    for (Function& function : program.functions) {
      for_each_operand(function, [&](Operand& operand) {
        if (operand.is_constant()) operand = Operand::literal(copier.copy(operand.constant()));
      });
    }
  }
  return std::make_shared<BoundProgram>(Executable::create(std::move(program)));
}

bool calls_python(const BoundProgram& program) {
  bool found = false;
  for (const Function& function : program.executable().program().functions) {
    for_each_intrinsic(function, Intrinsic::HostCall, [&](const Node&) { found = true; });
  }
  return found;
}

std::pair<std::set<int64_t>, std::set<int64_t>> slots_used(const BoundProgram& bound, const std::string& name) {
  const Program& program = bound.executable().program();
  const Method* method = program.find_method(name);
  if (!method) throw py::key_error(name);
  std::set<int64_t> read, stored;
  for (const Function* function : with_callees(program, method->function)) {
    add_slots(*function, Intrinsic::StateGet, read);
    add_slots(*function, Intrinsic::StateSet, stored);
  }
  return {std::move(read), std::move(stored)};
}

void link_with_state(Program& outer, BoundProgram& inner, const std::string& prefix,
                     const std::map<int64_t, int64_t>& slots) {
  link_program(outer, inner.executable().program(), prefix, slots);
  ValueCopier copier([](const Value& leaf) { return leaf; });
  const std::vector<Slot> state = copy_state(inner, copier);
  for (const auto& [from, to] : slots) {
    outer.slots.at(to) = {state.at(from).value, state.at(from).constant};
  }
}

}  // namespace torchscribe::python
