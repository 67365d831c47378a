// Finds each `cat((cache, rows), -2)` whose result is appended to in turn and otherwise only attended to, and has it
// append in place. Such a result can have any strides and share memory, because the program cannot tell.
#include <algorithm>

#include "layers/growing_cache.h"
#include "layers/plain.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

bool is_one_of(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, node.op->name) != names.end();
}

// Whether `list` and the node after it join two tensors along the positions of [batch, head, position, feature].
bool is_append(const Node& list, const Node& cat, const std::vector<int32_t>& uses) {
  if (cat.op->name != "aten::cat" || !is_one_of(list, {"py::make_tuple", "py::make_list"})) return false;
  const Value& dim = cat.inputs[1].constant();
  return list.inputs.size() == 2 && cat.inputs[0].var() == list.outputs[0] && uses[list.outputs[0]] == 1 &&
         dim.is_int() && (dim.as_int() == -2 || dim.as_int() == 2);
}

// Whether the node's outcome depends only on the sizes and elements of that operand.
bool ignores_layout(const Node& node, size_t operand) {
  if (node.op->name == "aten::scaled_dot_product_attention") return operand == 1 || operand == 2;
  if (node.op->name == "py::is") return node.inputs[1 - operand].is_constant();
  return is_one_of(node, {"tensor::shape", "tensor::size", "tensor::dim", "tensor::numel", "tensor::dtype",
                          "tensor::device", "py::len"});
}

// Whether nothing but the layout and the aliases of the node's result depends on the layout of that operand.
bool hands_on_layout(const Node& node, size_t operand) {
  if (node.op->name == "py::choose") return operand > 0;
  return operand == 0 && is_one_of(node, {"tensor::view_index", "aten::expand", "aten::reshape", "aten::unsqueeze",
                                          "aten::contiguous", "aten::repeat_interleave.self_int"});
}

// A generator's loop goes round by way of its caller.
bool resumes_here(const Function& function, const Node& node) {
  return node.op->intrinsic == Intrinsic::Suspend && node.inputs[0].constant().as_str() == function.name;
}

// Marks what the marked variables come from, directly or not.
void spread(std::vector<bool>& marked, const std::vector<std::vector<VarId>>& sources) {
  std::vector<VarId> pending;
  for (VarId var = 0; var < std::ssize(marked); ++var) {
    if (marked[var]) pending.push_back(var);
  }
  while (!pending.empty()) {
    const VarId var = pending.back();
    pending.pop_back();
    for (VarId source : sources[var]) {
      if (!marked[source]) marked[source] = true, pending.push_back(source);
    }
  }
}

// For each variable, whether it may be a cache that grows in place, and would gain by it.
std::vector<bool> find_caches(const Function& function, const std::vector<int32_t>& uses) {
  const size_t count = function.variables.size();
  std::vector<bool> observed(count), extended(count), attended(count);
  std::vector<std::vector<VarId>> sources(count);
  const auto mark = [](std::vector<bool>& set, const Operand& operand) {
    if (operand.is_var()) set[operand.var()] = true;
  };
  const auto flow = [&](const Operand& from, VarId to) {
    if (from.is_var()) sources[to].push_back(from.var());
  };
  for (const Block& block : function.blocks) {
    for (size_t index = 0; index < block.nodes.size(); ++index) {
      const Node& node = block.nodes[index];
      if (index + 1 < block.nodes.size() && is_append(node, block.nodes[index + 1], uses)) {
        mark(extended, node.inputs[0]);
        for (const Operand& part : node.inputs) flow(part, block.nodes[index + 1].outputs[0]);
        continue;
      }
      for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
        if (operand >= 2 && resumes_here(function, node)) {
          flow(node.inputs[operand], function.parameters()[operand]);
        } else if (hands_on_layout(node, operand)) {
          flow(node.inputs[operand], node.outputs[0]);
        } else if (!ignores_layout(node, operand)) {
          mark(observed, node.inputs[operand]);
        } else if (node.op->is_dispatched()) {
          mark(attended, node.inputs[operand]);
        }
      }
    }
    for (const Operand& operand : block.terminator.operands) mark(observed, operand);
    for_each_edge(block, [&](const Edge& edge) {
      for (size_t index = 0; index < edge.arguments.size(); ++index) {
        flow(edge.arguments[index], function.blocks[edge.target].parameters[index]);
      }
    });
  }
  for (std::vector<bool>* marked : {&observed, &extended, &attended}) spread(*marked, sources);
  for (size_t var = 0; var < count; ++var) extended[var] = extended[var] && attended[var] && !observed[var];
  return extended;
}

}  // namespace

bool grow_caches_in_place(Function& function, const PassContext&) {
  const std::vector<int32_t> uses = count_uses(function);
  const std::vector<bool> caches = find_caches(function, uses);
  bool changed = false;
  for (Block& block : function.blocks) {
    for (size_t index = 0; index + 1 < block.nodes.size(); ++index) {
      Node &list = block.nodes[index], &cat = block.nodes[index + 1];
      if (!is_append(list, cat, uses) || !caches[cat.outputs[0]] ||
          !layers::may_be_any_floats(function, list.inputs[1])) {
        continue;
      }
      Node group = make_fusion_group(function, {list, cat}, cat.outputs);
      group.native =
          layers::make_append_kernel(layers::locate(list.inputs[0], group), layers::locate(list.inputs[1], group));
      cat = std::move(group);
      list.op = nullptr;
      changed = true;
    }
    std::erase_if(block.nodes, [](const Node& node) { return !node.op; });
  }
  return changed;
}

}  // namespace torchscribe
