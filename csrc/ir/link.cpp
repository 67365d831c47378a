#include "ir/link.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <unordered_map>

#include "ir/cfg.h"

namespace torchscribe {
namespace {

bool names_function(const Node& node) {
  return node.op->intrinsic == Intrinsic::Call || node.op->intrinsic == Intrinsic::Closure ||
         node.op->intrinsic == Intrinsic::Suspend;
}

// Adds `callee`'s variables and blocks to `caller`. Each of its returns becomes a jump to `after`, and an error that
// would leave it takes `unwind`.
void append_body(Function& caller, Function callee, BlockId after, const std::optional<Edge>& unwind) {
  const auto first_variable = static_cast<VarId>(caller.variables.size());
  const auto first_block = static_cast<BlockId>(caller.blocks.size());
  std::ranges::move(callee.variables, std::back_inserter(caller.variables));
  for (Block& block : callee.blocks) {
    for (VarId& parameter : block.parameters) parameter += first_variable;
    for (Node& node : block.nodes) {
      for (VarId& output : node.outputs) output += first_variable;
    }
    for_each_operand(block, [&](Operand& operand) {
      if (operand.is_var()) operand = Operand::of(operand.var() + first_variable);
    });
    for_each_edge(block, [&](Edge& edge) { edge.target += first_block; });
    if (!block.unwind) block.unwind = unwind;
    if (block.terminator.kind == Terminator::Kind::Return) {
      block.terminator = {.kind = Terminator::Kind::Jump, .edges = {{after, std::move(block.terminator.operands)}}};
    }
    caller.blocks.push_back(std::move(block));
  }
}

// Cuts the block at the call. Its unwind edge needs only what was there on entry, so every piece can have it.
void inline_call(Function& caller, BlockId id, size_t index, Function callee) {
  Block& before = caller.blocks[id];
  const Node call = before.nodes[index];
  if (call.inputs.size() != callee.parameters().size() + 1) throw IrError("a call has the wrong number of arguments");
  const std::optional<Edge> unwind = before.unwind;
  const auto after = static_cast<BlockId>(caller.blocks.size());
  Block rest{call.outputs, {before.nodes.begin() + index + 1, before.nodes.end()}, before.terminator, unwind};
  before.nodes.resize(index);
  before.terminator = {.kind = Terminator::Kind::Jump,
                       .edges = {{after + 1, {call.inputs.begin() + 1, call.inputs.end()}}}};
  caller.blocks.push_back(std::move(rest));
  append_body(caller, std::move(callee), after, unwind);
}

class Linker {
 public:
  Linker(Program& outer, const Program& inner, const std::string& prefix, const std::map<int64_t, int64_t>& slots)
      : outer_(outer), inner_(inner), prefix_(prefix), slots_(slots) {}

  void run() {
    for (Function& function : outer_.functions) inline_calls(function);
    for (size_t next = 0; next < needed_.size(); ++next) {
      outer_.functions.push_back(translated(*inner_.find_function(needed_[next]), kNoLocation));
    }
  }

 private:
  const Method* called_method(const Node& node) const {
    if (node.op->intrinsic != Intrinsic::Call) return nullptr;
    const std::string& name = node.inputs[0].constant().as_str();
    return name.starts_with(prefix_) ? inner_.find_method(name.substr(prefix_.size())) : nullptr;
  }

  // Last call first: what is then cut off a block holds no other, and the new blocks are never searched.
  void inline_calls(Function& function) {
    const auto count = static_cast<BlockId>(function.blocks.size());
    for (BlockId id = 0; id < count; ++id) {
      for (size_t index = function.blocks[id].nodes.size(); index-- > 0;) {
        const Node& node = function.blocks[id].nodes[index];
        if (const Method* method = called_method(node)) {
          inline_call(function, id, index, translated(*inner_.find_function(method->function), node.location));
        }
      }
    }
    if (std::ssize(function.blocks) > count) tidy_cfg(function);
  }

  // A copy that speaks of the outer program's slots, functions and locations.
  Function translated(Function function, LocationId call) {
    std::unordered_map<LocationId, LocationId> locations{{kNoLocation, call}};
    function.name = prefix_ + function.name;
    for (Block& block : function.blocks) {
      if (block.terminator.kind == Terminator::Kind::Raise) {
        block.terminator.location = translated(block.terminator.location, locations);
      } else {
        block.terminator.location = kNoLocation;
      }
      for (Node& node : block.nodes) {
        node.location = translated(node.location, locations);
        if (node.op->intrinsic == Intrinsic::StateGet || node.op->intrinsic == Intrinsic::StateSet) {
          node.inputs[0] = Operand::literal(slots_.at(node.inputs[0].constant().as_int()));
        } else if (names_function(node)) {
          const std::string name = node.inputs[0].constant().as_str();
          if (std::ranges::find(needed_, name) == needed_.end()) needed_.push_back(name);
          node.inputs[0] = Operand::literal(prefix_ + name);
        }
      }
    }
    return function;
  }

  LocationId translated(LocationId id, std::unordered_map<LocationId, LocationId>& known) {
    std::vector<LocationId> chain;
    for (LocationId at = id; !known.contains(at); at = inner_.locations[at].caller) chain.push_back(at);
    for (auto at = chain.rbegin(); at != chain.rend(); ++at) {
      Location& location = outer_.locations.emplace_back(inner_.locations[*at]);
      location.caller = known.at(location.caller);
      known[*at] = static_cast<LocationId>(outer_.locations.size() - 1);
    }
    return known.at(id);
  }

  Program& outer_;
  const Program& inner_;
  const std::string& prefix_;
  const std::map<int64_t, int64_t>& slots_;
  std::vector<std::string> needed_;  // by their names in the inner program
};

}  // namespace

std::vector<const Function*> with_callees(const Program& program, const std::string& function) {
  std::vector<const Function*> found{program.find_function(function)};
  std::set<std::string_view> seen{function};
  for (size_t next = 0; next < found.size(); ++next) {
    for (const Node& node : found[next]->nodes()) {
      if (!names_function(node)) continue;
      const std::string& name = node.inputs[0].constant().as_str();
      if (seen.insert(name).second) found.push_back(program.find_function(name));
    }
  }
  return found;
}

std::vector<bool> find_everyday_functions(const Program& program) {
  std::vector<bool> everyday(program.functions.size(), true);
  for (const bool is_upkeep : {true, false}) {
    for (const Method& method : program.methods) {
      if (method.is_upkeep() != is_upkeep) continue;
      for (const Function* function : with_callees(program, method.function)) {
        everyday[function - program.functions.data()] = !is_upkeep;
      }
    }
  }
  return everyday;
}

std::vector<bool> find_stored_slots(const Program& program) {
  const std::vector<bool> everyday = find_everyday_functions(program);
  std::vector<bool> stored(program.slots.size());
  for (size_t index = 0; index < everyday.size(); ++index) {
    for (const Node& node : program.functions[index].nodes()) {
      if (everyday[index] && node.op->intrinsic == Intrinsic::StateSet)
        stored[node.inputs[0].constant().as_int()] = true;
    }
  }
  return stored;
}

void link_program(Program& outer, const Program& inner, const std::string& prefix,
                  const std::map<int64_t, int64_t>& slots) {
  Linker(outer, inner, prefix, slots).run();
  outer.snapshot.insert(inner.snapshot.begin(), inner.snapshot.end());
  outer.missing_attributes.insert(inner.missing_attributes.begin(), inner.missing_attributes.end());
}

}  // namespace torchscribe
