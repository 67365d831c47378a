#include "ir/verifier.h"

#include <unordered_map>
#include <unordered_set>

#include "ir/dominance.h"
#include "ir/link.h"

namespace torchscribe {
namespace {

constexpr size_t kMaxNodes = 1'000'000;
// The paths of submodules take memory in proportion to the square of this.
constexpr int32_t kMaxModuleDepth = 1000;

[[noreturn]] void reject(const Function& function, const std::string& problem) {
  throw IrError((function.name.empty() ? "in a fusion group: " : "in function '" + function.name + "': ") + problem);
}

template <typename Container>
bool in_range(int64_t index, const Container& container) {
  return index >= 0 && index < std::ssize(container);
}

void verify_arity(const Function& function, const Node& node) {
  if (!node.op) reject(function, "a node has no operator");
  const Operator& op = *node.op;
  auto inputs = std::ssize(node.inputs), outputs = std::ssize(node.outputs);
  if (inputs < op.min_inputs || (op.max_inputs != Operator::kAny && inputs > op.max_inputs)) {
    reject(function, op.name + " cannot take " + std::to_string(inputs) + " operands");
  }
  if (op.outputs != Operator::kAny && outputs != op.outputs) {
    reject(function, op.name + " has " + std::to_string(op.outputs) + " results, not " + std::to_string(outputs));
  }
  if ((node.body != nullptr) != (op.intrinsic == Intrinsic::Fused)) {
    reject(function, op.name + (node.body ? " takes no body" : " needs a body"));
  }
}

bool has_its_arity(const Terminator& terminator, size_t results) {
  auto has = [&](size_t operands, size_t edges) {
    return terminator.operands.size() == operands && terminator.edges.size() == edges;
  };
  switch (terminator.kind) {
    case Terminator::Kind::Jump: return has(0, 1);
    case Terminator::Kind::Branch: return has(1, 2);
    case Terminator::Kind::Return: return has(results, 0);
    case Terminator::Kind::Raise: return has(1, 0);
    case Terminator::Kind::Unreachable: return has(0, 0);
  }
  return false;
}

void verify_structure(const Function& function, size_t results) {
  if (function.blocks.empty()) reject(function, "there is no entry block");
  auto check_variable = [&](VarId var) {
    if (!in_range(var, function.variables)) reject(function, "there is no variable " + std::to_string(var));
  };
  for (const Block& block : function.blocks) {
    for (VarId parameter : block.parameters) check_variable(parameter);
    for (const Node& node : block.nodes) {
      verify_arity(function, node);
      for (VarId output : node.outputs) check_variable(output);
    }
    if (!has_its_arity(block.terminator, results)) reject(function, "a terminator has the wrong number of operands");
    for_each_edge(block, [&](const Edge& edge) {
      if (!in_range(edge.target, function.blocks)) reject(function, "an edge leads to no block");
      if (edge.target == 0) reject(function, "an edge leads to the entry block");
      if (edge.arguments.size() != function.blocks[edge.target].parameters.size()) {
        reject(function, "an edge to ^" + std::to_string(edge.target) + " has the wrong number of arguments");
      }
    });
    for_each_operand(block, [&](const Operand& operand) {
      if (operand.is_var()) {
        check_variable(operand.var());
      } else if (!is_constant(operand.constant())) {
        reject(function, "this " + type_name(operand.constant()) + " cannot be a constant");
      }
    });
  }
}

void verify_ssa(const Function& function) {
  if (reverse_postorder(function).size() != function.blocks.size()) reject(function, "a block is unreachable");
  auto describe = [&](VarId var) {
    const std::string& hint = function.variables[var].hint;
    return hint.empty() ? "a variable" : "%" + hint;
  };

  struct Place {
    Point point = -1;
    size_t node = 0;
  };
  std::vector<Place> places(function.variables.size());
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
    auto define = [&](const std::vector<VarId>& vars, Place place) {
      for (VarId var : vars) {
        if (places[var].point >= 0) reject(function, describe(var) + " is defined twice");
        places[var] = place;
      }
    };
    const Block& block = function.blocks[id];
    define(block.parameters, {head_of(id)});
    for (size_t index = 0; index < block.nodes.size(); ++index)
      define(block.nodes[index].outputs, {body_of(id), index});
  }

  Dominators dominators(function);
  auto check = [&](const std::vector<Operand>& operands, Place use) {
    for (const Operand& operand : operands) {
      if (operand.is_constant()) continue;
      Place place = places[operand.var()];
      if (place.point < 0) reject(function, describe(operand.var()) + " is never defined");
      bool available = place.point == use.point ? place.node < use.node : dominators.dominates(place.point, use.point);
      if (available) continue;
      reject(function, describe(operand.var()) + " is used in ^" + std::to_string(block_of(use.point)) +
                           " where its definition may not have run");
    }
  };
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
    const Block& block = function.blocks[id];
    if (block.unwind) check(block.unwind->arguments, {head_of(id), 1});
    for (size_t index = 0; index < block.nodes.size(); ++index) check(block.nodes[index].inputs, {body_of(id), index});
    Place end{body_of(id), block.nodes.size()};
    check(block.terminator.operands, end);
    for (const Edge& edge : block.terminator.edges) check(edge.arguments, end);
  }
}

class ProgramVerifier {
 public:
  explicit ProgramVerifier(const Program& program) : program_(program) {}

  void run() {
    SizeLimit size;
    for (const Function& function : program_.functions) {
      for (const Block& block : function.blocks) size.add(block.nodes.size() + 1);
      if (!functions_.emplace(function.name, &function).second) reject(function, "another function has this name");
      verify_structure(function, 1);
    }
    for (const Function& function : program_.functions) verify_contents(function);
    verify_locations();
    verify_methods();
    verify_modules();
    verify_constant_slots();
  }

 private:
  void verify_constant_slots() const {
    const std::vector<bool> stored = find_stored_slots(program_);
    for (size_t slot = 0; slot < stored.size(); ++slot) {
      if (stored[slot] && program_.slots[slot].constant) throw IrError("state::set stores to a constant slot");
    }
  }

  void verify_contents(const Function& function) const {
    verify_ssa(function);
    auto check_location = [&](LocationId id) {
      if (id != kNoLocation && !in_range(id, program_.locations)) {
        reject(function, "there is no location #" + std::to_string(id));
      }
    };
    for (const Block& block : function.blocks) {
      check_location(block.terminator.location);
      for (const Node& node : block.nodes) {
        check_location(node.location);
        switch (node.op->intrinsic) {
          case Intrinsic::StateGet:
          case Intrinsic::StateSet: verify_slot(function, node); break;
          case Intrinsic::Call:
          case Intrinsic::Suspend:
          case Intrinsic::Closure: verify_callee(function, node); break;
          case Intrinsic::Fused: verify_group(function, node); break;
          case Intrinsic::Constant:
            if (!function.variables[node.outputs[0]].constant.is_tensor())
              reject(function, "ts::constant has no value");
            break;
          default: break;
        }
      }
    }
  }

  void verify_slot(const Function& function, const Node& node) const {
    const Value& index = node.inputs[0].constant();
    if (!index.is_int() || !in_range(index.as_int(), program_.slots)) {
      reject(function, node.op->name + " needs the constant index of a slot");
    }
  }

  void verify_callee(const Function& function, const Node& node) const {
    const Value& name = node.inputs[0].constant();
    auto callee = name.is_str() ? functions_.find(name.as_str()) : functions_.end();
    if (callee == functions_.end()) reject(function, node.op->name + " needs the constant name of a function");
    // In place of the item, a function that is resumed gets what is sent and what is thrown.
    const size_t given = node.inputs.size() - (node.op->intrinsic != Intrinsic::Suspend);
    const size_t wanted = callee->second->parameters().size();
    if (given > wanted || (given < wanted && node.op->intrinsic != Intrinsic::Closure)) {
      reject(function,
             "'" + name.as_str() + "' takes " + std::to_string(wanted) + " arguments, not " + std::to_string(given));
    }
  }

  void verify_group(const Function& function, const Node& node) const {
    const Function& body = *node.body;
    verify_structure(body, node.outputs.size());
    if (body.blocks.size() != 1 || body.blocks[0].terminator.kind != Terminator::Kind::Return ||
        body.parameters().size() != node.inputs.size()) {
      reject(function, "a fusion group must be one block that takes the node's operands and returns");
    }
    for (const Node& inner : body.blocks[0].nodes) {
      if (inner.op->intrinsic != Intrinsic::None && !node.region)
        reject(function, "a fusion group cannot hold " + inner.op->name);
    }
    verify_contents(body);
  }

  void verify_locations() const {
    // Each walk up the callers stamps its path, and ends where an earlier one has been.
    std::vector<LocationId> walk(program_.locations.size(), kNoLocation);
    for (LocationId start = 0; start < std::ssize(walk); ++start) {
      for (LocationId at = start; at != kNoLocation; at = program_.locations[at].caller) {
        if (!in_range(at, walk)) throw IrError("there is no location #" + std::to_string(at));
        if (walk[at] == start) throw IrError("location #" + std::to_string(at) + " is its own caller");
        if (walk[at] != kNoLocation) break;
        walk[at] = start;
      }
    }
  }

  void verify_methods() const {
    std::unordered_set<std::string_view> names;
    for (const Method& method : program_.methods) {
      auto fail = [&](const char* problem) { throw IrError("method '" + method.name + "' " + problem); };
      if (!names.insert(method.name).second) fail("is defined twice");
      auto function = functions_.find(method.function);
      if (function == functions_.end()) fail("names no function");
      if (method.parameters.size() != function->second->parameters().size()) fail("does not match its function");
      std::unordered_set<std::string_view> parameters;
      auto passing = Parameter::Passing::PositionalOnly;
      for (const Parameter& parameter : method.parameters) {
        if (!parameters.insert(parameter.name).second) fail("has two parameters of one name");
        if (parameter.passing < passing) fail("has its parameters out of order");
        passing = parameter.passing;
      }
    }
  }

  void verify_modules() const {
    const std::vector<ModuleInfo>& modules = program_.modules;
    std::vector<int32_t> parents(modules.size());
    for (const ModuleInfo& module : modules) {
      for (const ModuleInfo::Child& child : module.children) {
        if (!in_range(child.module, modules)) throw IrError("submodule '" + child.name + "' does not exist");
        ++parents[child.module];
      }
      for (const ModuleInfo::Attribute& attribute : module.attributes) {
        if (!in_range(attribute.slot, program_.slots)) throw IrError("attribute '" + attribute.name + "' has no slot");
      }
    }
    std::vector<int32_t> sorted, depths(modules.size());
    for (int32_t index = 0; index < std::ssize(modules); ++index) {
      if (parents[index] == 0) sorted.push_back(index);
    }
    for (size_t next = 0; next < sorted.size(); ++next) {
      for (const ModuleInfo::Child& child : modules[sorted[next]].children) {
        depths[child.module] = std::max(depths[child.module], depths[sorted[next]] + 1);
        if (depths[child.module] > kMaxModuleDepth)
          throw IrError("modules nest more than " + std::to_string(kMaxModuleDepth) + " deep");
        if (--parents[child.module] == 0) sorted.push_back(child.module);
      }
    }
    if (sorted.size() != modules.size()) throw IrError("a module is its own submodule");
  }

  const Program& program_;
  std::unordered_map<std::string_view, const Function*> functions_;
};

}  // namespace

void SizeLimit::add(size_t count) {
  if ((count_ += count) > kMaxNodes) throw IrError("the program has more than " + std::to_string(kMaxNodes) + " nodes");
}

void verify_structure(const Function& function) { verify_structure(function, 1); }

void verify(const Program& program) { ProgramVerifier(program).run(); }

}  // namespace torchscribe
