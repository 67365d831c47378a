#include "ir/builder.h"

#include "ir/cfg.h"
#include "ir/ssa.h"
#include "ir/verifier.h"

namespace torchscribe {
namespace {

// Lives only between the draft and SSA form.
const Operator kCopy{.name = "copy", .min_inputs = 1, .max_inputs = 1};

Node build_node(DraftNode draft) {
  const Operator& op = draft.op == kCopy.name ? kCopy : get_operator(draft.op);
  Node node{.op = &op, .outputs = std::move(draft.outputs), .location = draft.location};
  for (size_t index = 0; index < draft.inputs.size(); ++index) {
    if (draft.inputs[index]) {
      node.inputs.push_back(std::move(*draft.inputs[index]));
    } else if (index < op.arguments.size() && op.arguments[index].default_value) {
      node.inputs.push_back(Operand::literal(*op.arguments[index].default_value));
    } else {
      throw IrError("argument " + std::to_string(index) + " of " + op.name + " has no default");
    }
  }
  return node;
}

Block build_block(DraftBlock draft) {
  Block block{.terminator = std::move(draft.terminator)};
  block.nodes.reserve(draft.nodes.size());
  for (DraftNode& node : draft.nodes) block.nodes.push_back(build_node(std::move(node)));
  if (draft.unwind) block.unwind = Edge{*draft.unwind};
  return block;
}

void forward_copies(Function& function) {
  Substitution substitution(function);
  for (Block& block : function.blocks) {
    for (const Node& node : block.nodes) {
      if (node.op != &kCopy) continue;
      Operand source = node.inputs[0];
      substitution.replace(node.outputs[0], source);
      if (source.is_var() && function.variables[source.var()].hint.empty()) {
        function.variables[source.var()].hint = function.variables[node.outputs[0]].hint;
      }
    }
    std::erase_if(block.nodes, [](const Node& node) { return node.op == &kCopy; });
  }
  substitution.apply(function);
}

}  // namespace

Function build_function(DraftFunction draft) {
  Function function{.name = std::move(draft.name), .variables = std::move(draft.variables)};
  // A block of its own holds the parameters, because the draft's first block may be the head of a loop.
  function.blocks.push_back(
      {.parameters = std::move(draft.parameters), .terminator = {.kind = Terminator::Kind::Jump, .edges = {Edge{1}}}});
  for (DraftBlock& block : draft.blocks) {
    for_each_edge(function.blocks.emplace_back(build_block(std::move(block))), [&](Edge& edge) {
      if (edge.target < 0 || edge.target >= std::ssize(draft.blocks)) throw IrError("an edge leads to no block");
      ++edge.target;
    });
  }
  verify_structure(function);
  sort_blocks(function);
  construct_ssa(function);
  forward_copies(function);
  tidy_cfg(function);
  return function;
}

}  // namespace torchscribe
