#include "ir/graph.h"

#include <algorithm>
#include <unordered_map>

#include "ir/program.h"

namespace torchscribe {

Type Type::parse(std::string_view text) {
  Type type(0);
  for (size_t start = 0; start <= text.size();) {
    size_t end = std::min(text.find('|', start), text.size());
    std::string_view name = text.substr(start, end - start);
    std::optional<Kind> kind = parse_kind(name);
    if (!kind && name != "Any") throw IrError("unknown type '" + std::string(name) + "'");
    type = type | (kind ? of(*kind) : any());
    start = end + 1;
  }
  return type;
}

std::string Type::str() const {
  if (*this == any()) return "Any";
  std::string text;
  for (int index = 1; index <= kKindCount; ++index) {
    Kind kind = static_cast<Kind>(index % kKindCount);  // None goes last
    if (!may_be(kind)) continue;
    if (!text.empty()) text += '|';
    text += kind_name(kind);
  }
  return text;
}

bool same_operand(const Operand& a, const Operand& b) {
  return a.var() == b.var() && (a.is_var() || same_constant(a.constant(), b.constant()));
}

bool same_operands(const std::vector<Operand>& a, const std::vector<Operand>& b) {
  return std::ranges::equal(a, b, same_operand);
}

void Substitution::replace(VarId var, Operand replacement) {
  apply(replacement);
  replacements_[var] = std::move(replacement);
}

void Substitution::apply(Operand& operand) {
  if (operand.is_constant() || !replaces(operand.var())) return;
  Operand last = operand;
  while (last.is_var() && replaces(last.var())) last = *replacements_[last.var()];
  // Shortening the chain keeps the total cost near linear.
  while (operand.is_var() && replaces(operand.var())) operand = std::exchange(*replacements_[operand.var()], last);
}

void Substitution::apply(Function& function) {
  for (Block& block : function.blocks) for_each_operand(block, [&](Operand& operand) { apply(operand); });
}

std::vector<int32_t> count_uses(const Function& function) {
  std::vector<int32_t> uses(function.variables.size());
  for (const Block& block : function.blocks) {
    for_each_operand(block, [&](const Operand& operand) {
      if (operand.is_var()) ++uses[operand.var()];
    });
  }
  return uses;
}

Node make_fusion_group(const Function& parent, std::vector<Node> nodes, std::vector<VarId> outputs) {
  Node group{.op = &get_operator("ts::fused"), .outputs = std::move(outputs), .location = nodes.back().location};
  Function body;
  Block& block = body.blocks.emplace_back();
  std::unordered_map<VarId, VarId> inner;
  auto define = [&](VarId outer) { return inner[outer] = body.add_variable(parent.variables[outer]); };
  for (Node& node : nodes) {
    for (Operand& input : node.inputs) {
      if (input.is_constant()) continue;
      if (!inner.contains(input.var())) {
        group.inputs.push_back(input);
        block.parameters.push_back(define(input.var()));
      }
      input = Operand::of(inner.at(input.var()));
    }
    for (VarId& output : node.outputs) output = define(output);
  }
  block.nodes = std::move(nodes);
  block.terminator.kind = Terminator::Kind::Return;
  for (VarId output : group.outputs) block.terminator.operands.push_back(Operand::of(inner.at(output)));
  group.body = std::make_shared<const Function>(std::move(body));
  return group;
}

Node make_constant(Function& function, VarId output, Value tensor) {
  function.variables[output].type = Type::of(Kind::Tensor);
  function.variables[output].constant = std::move(tensor);
  return {.op = &get_operator("ts::constant"), .outputs = {output}};
}

const Function* Program::find_function(std::string_view name) const {
  auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

const Method* Program::find_method(std::string_view name) const {
  auto found = std::ranges::find(methods, name, &Method::name);
  return found == methods.end() ? nullptr : &*found;
}

}  // namespace torchscribe
