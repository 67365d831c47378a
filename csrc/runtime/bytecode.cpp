#include "runtime/bytecode.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "kernels/c_compiler.h"
#include "passes/circumstances.h"
#include "passes/fuse.h"
#include "runtime/dispatcher_call.h"
#include "runtime/fused_group.h"
#include "runtime/intrinsics.h"
#include "runtime/liveness.h"
#include "runtime/modes.h"
#include "runtime/native_loop.h"
#include "runtime/profiler.h"
#include "runtime/recorded_region.h"
#include "runtime/replayed_work.h"
#include "runtime/scalar_loops.h"

namespace torchscribe::bytecode {
namespace {

constexpr Place kUnplaced = std::numeric_limits<Place>::max();
constexpr Type kUnboxed = Type::of(Kind::None, Kind::Bool, Kind::Int, Kind::Float, Kind::Ellipsis, Kind::Dtype,
                                   Kind::Device, Kind::Layout, Kind::MemoryFormat);

Opcode opcode_of(const Operator& op) {
  static const std::unordered_map<std::string_view, Opcode> inlined = {
      {"py::add", Opcode::Add},
      {"py::sub", Opcode::Subtract},
      {"py::mul", Opcode::Multiply},
      {"py::truediv", Opcode::Divide},
      {"py::floordiv", Opcode::FloorDivide},
      {"py::mod", Opcode::Modulo},
      {"py::lt", Opcode::Less},
      {"py::le", Opcode::LessEqual},
      {"py::gt", Opcode::Greater},
      {"py::ge", Opcode::GreaterEqual},
      {"py::eq", Opcode::Equal},
      {"py::ne", Opcode::NotEqual},
      {"py::getitem", Opcode::GetItem},
      {"py::min", Opcode::Min},
      {"py::max", Opcode::Max},
      {"py::and", Opcode::And},
      {"py::or", Opcode::Or},
      {"py::xor", Opcode::Xor},
      {"py::not", Opcode::Not},
      {"py::len", Opcode::Length},
      {"py::choose", Opcode::Choose},
      {"py::setitem", Opcode::SetItem},
  };
  if (op.is_dispatched()) return Opcode::Dispatch;
  switch (op.intrinsic) {
    case Intrinsic::None: return inlined.contains(op.name) ? inlined.at(op.name) : Opcode::Primitive;
    case Intrinsic::Call: return Opcode::Call;
    case Intrinsic::Fused: return Opcode::Fused;
    case Intrinsic::Caught: return Opcode::Caught;
    default: return Opcode::Intrinsic;
  }
}

// These take an input out of its register at its last use, so it needs no Release.
bool consumes_inputs(Opcode opcode) {
  return opcode == Opcode::Dispatch || opcode == Opcode::Call || opcode == Opcode::Fused;
}

class Assembler {
 public:
  Assembler(const Function& function, std::span<const Slot> slots, bool replays)
      : function_(function),
        slots_(slots),
        loop_members_(find_scalar_loops(function)),
        places_(function.variables.size(), kUnplaced),
        tracked_(function.variables.size()),
        uses_left_(function.variables.size()),
        block_addresses_(function.blocks.size()) {
    code_.replays = replays;
  }

  Code run() {
    place_variables();
    for (BlockId id = 0; id < std::ssize(function_.blocks); ++id) emit_block(id);
    // Errors are rare, so the code of unwind edges goes last.
    for (BlockId id = 0; id < std::ssize(function_.blocks); ++id) {
      if (function_.blocks[id].unwind) emit_unwind(id);
    }
    for (auto [address, field, target] : forward_references_) {
      code_.instructions[address].*field = block_addresses_[target].begin;
    }
    // A cache that is being warmed needs every loop, as other inputs may make any of them hot.
    if (kernels::SourceLog::is_open()) {
      for (const auto& loop : code_.loops) loop->prepare(code_);
    }
    code_.sites.shrink_to_fit();
    return std::move(code_);
  }

 private:
  struct Range {
    Address begin, end;
  };
  struct Reference {
    Address address;
    int32_t Instruction::* field;
    BlockId target;
  };

  // Registers

  // A variable that crosses blocks has a register to itself. The others get one from a pool as they are defined.
  void place_variables() {
    for (VarId var = 0; var < std::ssize(tracked_); ++var)
      tracked_[var] = !function_.variables[var].type.within(kUnboxed);
    for (const Node& node : function_.nodes()) {
      if (!is_constant_node(node)) continue;
      places_[node.outputs[0]] = add_constant(constant_of(node));
      tracked_[node.outputs[0]] = false;
    }
    liveness_ = find_liveness(function_, tracked_);
    for (const Block& block : function_.blocks) {
      for (VarId parameter : block.parameters) places_[parameter] = add_register(tracked_[parameter]);
      for (const Node& node : block.nodes) {
        for (VarId output : node.outputs) {
          if (places_[output] == kUnplaced && !liveness_.local[output])
            places_[output] = add_register(tracked_[output]);
        }
      }
    }
  }

  bool is_constant_node(const Node& node) const {
    if (node.op->intrinsic == Intrinsic::Constant) return true;
    if (node.op->intrinsic == Intrinsic::Table) return std::ranges::all_of(node.inputs, &Operand::is_constant);
    return node.op->intrinsic == Intrinsic::StateGet && slots_[node.inputs[0].constant().as_int()].constant;
  }

  Value constant_of(const Node& node) const {
    switch (node.op->intrinsic) {
      case Intrinsic::Table: return make_table(node.inputs[0].constant(), node.inputs[1].constant());
      case Intrinsic::StateGet: return slots_[node.inputs[0].constant().as_int()].value;
      default: return function_.variables[node.outputs[0]].constant;
    }
  }

  Place add_register(bool counted) {
    if (counted) code_.counted.push_back(code_.registers);
    return code_.registers++;
  }

  Place add_constant(Value value) {
    code_.constants.push_back(std::move(value));
    return ~static_cast<Place>(code_.constants.size() - 1);
  }

  Place borrow_register() {
    if (free_registers_.empty()) return add_register(true);
    Place place = free_registers_.back();
    free_registers_.pop_back();
    return place;
  }

  void retire(VarId var) {
    if (liveness_.local[var] && places_[var] >= 0) free_registers_.push_back(places_[var]);
  }

  Place place_of(const Operand& operand) {
    return operand.is_var() ? places_[operand.var()] : add_constant(operand.constant());
  }

  // Instructions

  Address here() const { return static_cast<Address>(code_.instructions.size()); }

  Address emit(Instruction instruction, LocationId location = kNoLocation) {
    code_.instructions.push_back(instruction);
    code_.origins.push_back({location});
    return here() - 1;
  }

  void release(VarId var) {
    if (tracked_[var]) emit({Opcode::Release, places_[var]});
  }

  int32_t add_site(Site site) {
    code_.sites.push_back(std::move(site));
    return static_cast<int32_t>(code_.sites.size() - 1);
  }

  // The variables that must outlast the block's nodes: a handler may need its own after any of them.
  std::vector<VarId> held_to_the_end(const Block& block) const {
    std::vector<VarId> held;
    auto hold = [&](const std::vector<Operand>& operands) {
      for (const Operand& operand : operands) {
        if (operand.is_var()) held.push_back(operand.var());
      }
    };
    hold(block.terminator.operands);
    for_each_edge(block, [&](const Edge& edge) {
      hold(edge.arguments);
      held.insert(held.end(), liveness_.live_in[edge.target].begin(), liveness_.live_in[edge.target].end());
    });
    std::ranges::sort(held);
    held.erase(std::unique(held.begin(), held.end()), held.end());
    return held;
  }

  void emit_block(BlockId id) {
    const Block& block = function_.blocks[id];
    block_addresses_[id].begin = here();
    LoopMember member = loop_members_[id];
    if (member.is_entry) code_.loops.emplace_back(std::make_shared<NativeLoop>())->entry = here();
    if (member.heads_a_loop) {
      const auto poll = std::ranges::find_if(block.nodes, is_poll);
      const auto first = poll == block.nodes.end() ? block.nodes.begin() : poll;
      emit({member.loop >= 0 ? Opcode::Loop : Opcode::Turn, member.loop, member.is_entry, member.is_counted},
           block.nodes.empty() ? block.terminator.location : first->location);
      code_.origins.back().aborts = poll == block.nodes.end();
    }
    std::vector<VarId> held = held_to_the_end(block);
    for (VarId var : held) ++uses_left_[var];
    for (const Node& node : block.nodes) {
      for (const Operand& input : node.inputs) {
        if (input.is_var()) ++uses_left_[input.var()];
      }
    }

    for (VarId parameter : block.parameters) {
      if (uses_left_[parameter] == 0) release(parameter);
    }
    const bool recovers = code_.replays && may_recover(function_, block);
    for (const Node& node : block.nodes) {
      if (!is_constant_node(node) && !is_poll(node)) emit_node(node, recovers);
    }
    emit_terminator(id, held);
    for (VarId var : held) {
      uses_left_[var] = 0;
      retire(var);
    }
    block_addresses_[id].end = here();
    for (Address address = block_addresses_[id].begin; member.loop >= 0 && address < here(); ++address) {
      code_.loops[member.loop]->addresses.push_back(address);
    }
  }

  void emit_node(const Node& node, bool recovers) {
    Opcode opcode = opcode_of(*node.op);
    if ((opcode == Opcode::Min || opcode == Opcode::Max) && node.inputs.size() != 2) opcode = Opcode::Primitive;
    Site site{.op = node.op, .fast_path = find_fast_path(*node.op)};
    std::vector<VarId> dying;
    for (const Operand& input : node.inputs) {
      bool dies = input.is_var() && --uses_left_[input.var()] == 0;
      site.inputs.push_back({place_of(input), dies && tracked_[input.var()]});
      if (dies) dying.push_back(input.var());
    }
    for (VarId output : node.outputs) {
      if (places_[output] == kUnplaced) places_[output] = borrow_register();
      site.outputs.push_back(places_[output]);
    }
    if (opcode == Opcode::Dispatch) site.dispatcher_call = std::make_shared<const DispatcherCall>(node);
    if (opcode == Opcode::Fused) {
      site.label = describe_group(node);
      site.native = node.native;
      if (node.region) site.region = std::make_shared<const RecordedRegion>(node.region);
      if (!node.native && !node.region) site.group = std::make_shared<const FusedGroup>(node.body);
      site.unfused = std::make_shared<const Fallback>(node, code_.replays);
    }
    if (code_.replays) site.work = work_of(function_, node, site, recovers);

    Instruction instruction{opcode};
    if (!site.outputs.empty()) instruction.a = site.outputs[0];
    if (!site.inputs.empty()) instruction.b = site.inputs.front().place;
    if (!site.inputs.empty()) instruction.c = site.inputs.back().place;
    if (site.inputs.size() == 3) instruction.middle = site.inputs[1].place;
    instruction.site = add_site(std::move(site));
    emit(instruction, node.location);

    for (VarId var : dying) {
      if (!consumes_inputs(opcode)) release(var);
      retire(var);
    }
    for (VarId output : node.outputs) {
      if (uses_left_[output] > 0) continue;
      release(output);
      retire(output);
    }
  }

  void emit_terminator(BlockId id, const std::vector<VarId>& held) {
    const Terminator& terminator = function_.blocks[id].terminator;
    switch (terminator.kind) {
      case Terminator::Kind::Jump:
        emit_edge(terminator.edges[0], held);
        if (terminator.edges[0].target != id + 1) emit_jump(terminator.edges[0].target);
        break;
      case Terminator::Kind::Branch: emit_branch(terminator, held); break;
      case Terminator::Kind::Return: {
        Site site;
        for (const Operand& operand : terminator.operands) site.inputs.push_back({place_of(operand)});
        emit({.opcode = Opcode::Return, .site = add_site(std::move(site))});
        break;
      }
      case Terminator::Kind::Raise: emit({Opcode::Raise, place_of(terminator.operands[0])}, terminator.location); break;
      case Terminator::Kind::Unreachable: emit({Opcode::Unreachable}, terminator.location); break;
    }
  }

  void emit_jump(BlockId target) { forward_references_.push_back({emit({Opcode::Jump}), &Instruction::b, target}); }

  void emit_branch(const Terminator& terminator, const std::vector<VarId>& held) {
    Address branch = emit({Opcode::Branch, place_of(terminator.operands[0])}, terminator.location);
    for (size_t side : {0, 1}) {
      const Edge& edge = terminator.edges[side];
      auto field = side == 0 ? &Instruction::b : &Instruction::c;
      Address start = here();
      emit_edge(edge, held);
      if (here() == start) {
        forward_references_.push_back({branch, field, edge.target});
      } else {
        code_.instructions[branch].*field = start;
        emit_jump(edge.target);
      }
    }
  }

  // Assigns the target's parameters, all at once, and releases those of `held` that it does not need.
  void emit_edge(const Edge& edge, const std::vector<VarId>& held) {
    const std::vector<VarId>& parameters = function_.blocks[edge.target].parameters;
    std::unordered_set<VarId> unchanged;
    std::unordered_map<VarId, int32_t> reads_left;
    for (size_t index = 0; index < parameters.size(); ++index) {
      const Operand& argument = edge.arguments[index];
      if (argument.var() == parameters[index]) {
        unchanged.insert(argument.var());
      } else if (argument.is_var()) {
        ++reads_left[argument.var()];
      }
    }
    auto dies = [&](VarId var) {
      return tracked_[var] && !unchanged.contains(var) &&
             !std::ranges::binary_search(liveness_.live_in[edge.target], var);
    };
    for (VarId var : held) {
      if (dies(var) && !reads_left.contains(var)) release(var);
    }

    // A parameter that a later argument still reads gets its new value by way of a spare register.
    std::vector<Instruction> deferred;
    for (size_t index = 0; index < parameters.size(); ++index) {
      const Operand& argument = edge.arguments[index];
      VarId parameter = parameters[index];
      if (unchanged.contains(parameter)) continue;
      bool moves = argument.is_var() && --reads_left[argument.var()] == 0 && dies(argument.var());
      Place destination = places_[parameter];
      if (auto reads = reads_left.find(parameter); reads != reads_left.end() && reads->second > 0) {
        destination = borrow_register();
        deferred.push_back({Opcode::Move, places_[parameter], destination});
      }
      emit({moves ? Opcode::Move : Opcode::Copy, destination, place_of(argument)});
    }
    for (const Instruction& move : deferred) {
      emit(move);
      free_registers_.push_back(move.b);
    }
  }

  // Which registers are in use depends on the node that raised, so the edge keeps a list of those to spare instead.
  void emit_unwind(BlockId id) {
    const Edge& edge = *function_.blocks[id].unwind;
    for (Address address = block_addresses_[id].begin; address < block_addresses_[id].end; ++address) {
      code_.origins[address].handler = here();
    }
    emit_edge(edge, {});
    auto [entry, is_new] = survivor_lists_.try_emplace(edge.target, static_cast<int32_t>(code_.survivors.size()));
    if (is_new) {
      std::vector<Place>& survivors = code_.survivors.emplace_back();
      for (VarId var : function_.blocks[edge.target].parameters) survivors.push_back(places_[var]);
      for (VarId var : liveness_.live_in[edge.target]) survivors.push_back(places_[var]);
      std::ranges::sort(survivors);
    }
    emit({Opcode::Sweep, entry->second});
    emit_jump(edge.target);
  }

  const Function& function_;
  std::span<const Slot> slots_;
  std::vector<LoopMember> loop_members_;  // by block
  Code code_;
  Liveness liveness_;
  std::vector<Place> places_;       // by variable
  std::vector<bool> tracked_;       // by variable: it may hold a reference, which must be released on time
  std::vector<int32_t> uses_left_;  // by variable, within the present block
  std::vector<Place> free_registers_;
  std::vector<Range> block_addresses_;
  std::vector<Reference> forward_references_;
  std::unordered_map<BlockId, int32_t> survivor_lists_;
};

}  // namespace

const Code& Fallback::code() const {
  std::call_once(once_, [&] {
    const modes::PlainModes plain;  // numbers become tensors here
    code_ = std::make_shared<const Code>(assemble(is_lowered_ ? *body_ : fallback_of(*body_), {}, replays_));
  });
  return *code_;
}

Code assemble(const Function& function, std::span<const Slot> slots, bool replays) {
  return Assembler(function, slots, replays).run();
}

}  // namespace torchscribe::bytecode
