// Sweeps the blocks in order, following only the edges that may be taken. The head of a loop starts from what enters
// it, and loses facts until those that come round agree.
#include "passes/infer_facts.h"

#include <algorithm>

#include "passes/evaluate.h"
#include "passes/fact_rules.h"
#include "passes/signature.h"

namespace torchscribe {
namespace {

// How many of the latest branches a block remembers the outcome of.
constexpr size_t kMaxConditions = 8;

using Conditions = std::vector<std::pair<VarId, bool>>;

struct Entry {
  std::vector<Fact> parameters;
  std::vector<bool> fed;  // false while a parameter has had nothing but a None that stands for no value
  Conditions conditions;
};

bool only_reads_operand(const Node& node, size_t index) {
  if (node.op->is_dispatched()) return node.op->name_space() == "aten";
  static const std::string_view kReaders[] = {"py::len",    "py::getitem", "py::which",        "py::expect",
                                              "py::unpack", "py::tuple",   "tensor::from_data"};
  return index == 0 && std::ranges::count(kReaders, node.op->name);
}

// For each variable, whether a list in it stays as it was made.
std::vector<bool> find_unchanged(const Function& function) {
  std::vector<int32_t> uses = count_uses(function);
  for (const Node& node : function.nodes()) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index].is_var() && only_reads_operand(node, index)) --uses[node.inputs[index].var()];
    }
  }
  std::vector<bool> unchanged;
  for (int32_t others : uses) unchanged.push_back(others == 0);
  return unchanged;
}

class Propagator {
 public:
  Propagator(const Function& function, const PassContext& context)
      : function_(function),
        signature_(*context.signature),
        slots_(context.slots),
        unchanged_(find_unchanged(function)),
        heads_a_loop_(function.blocks.size()),
        autocast_(signature_.autocast) {
    for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
      for_each_edge(function.blocks[id], [&](const Edge& edge) {
        if (edge.target <= id) heads_a_loop_[edge.target] = true;
      });
    }
    result_.facts.resize(function.variables.size());
    result_.idle.resize(function.blocks.size());
    result_.sides.resize(function.blocks.size());
    entries_.resize(function.blocks.size());
  }

  Inference run() {
    for (changed_ = true; changed_;) {
      changed_ = false;
      bool restart = std::exchange(restart_, false);
      for (size_t id = 0; id < entries_.size(); ++id) {
        if (restart || !heads_a_loop_[id]) entries_[id].reset();
      }
      entries_[0] = Entry{signature_.arguments, std::vector(signature_.arguments.size(), true)};
      for (BlockId id = 0; id < std::ssize(entries_) && !restart_; ++id) {
        if (entries_[id]) visit(id);
      }
    }
    for (const std::optional<Entry>& entry : entries_) result_.reached.push_back(entry.has_value());
    return std::move(result_);
  }

 private:
  Fact fact_of(const Operand& operand) const {
    return operand.is_var() ? result_.facts[operand.var()] : Fact::of_constant(operand.constant());
  }

  void define(VarId var, Fact fact) {
    if (reshapes_ && fact.kinds.overlaps(Type::of(Kind::Tensor, Kind::Tuple, Kind::List)) && !fact.constant) {
      fact = {.kinds = fact.kinds, .absent = fact.absent};
    }
    if (fact.kinds.may_be(Kind::List) && !unchanged_[var]) fact.items.reset(), fact.item_kinds.reset();
    if (fact.var == kNoVar) fact.var = var;
    if (fact.sizes && fact.kinds.is(Kind::Tensor) && !fact.absent) {
      for (int64_t dim = 0; dim < fact.rank(); ++dim) {
        if ((*fact.sizes)[dim] == kUnknownSize) (*fact.sizes)[dim] = symbol_of(var, dim);
      }
    }
    result_.facts[var] = std::move(fact);
  }

  void visit(BlockId id) {
    const Block& block = function_.blocks[id];
    Entry entry = *entries_[id];
    for (size_t index = 0; index < block.parameters.size(); ++index) {
      Fact& fact = entry.parameters[index];
      fact.var = kNoVar;
      define(block.parameters[index], std::move(fact));
    }
    if (block.unwind) follow(id, *block.unwind, entry.conditions);
    result_.idle[id].clear();
    for (const Node& node : block.nodes) {
      notice_hazards(node);
      Outcome outcome = outcome_of(node);
      outcome.results.resize(node.outputs.size());
      for (size_t index = 0; index < node.outputs.size(); ++index) {
        define(node.outputs[index], std::move(outcome.results[index]));
      }
      result_.idle[id].push_back(outcome.idle);
    }

    const Terminator& terminator = block.terminator;
    if (terminator.kind == Terminator::Kind::Jump) follow(id, terminator.edges[0], entry.conditions);
    if (terminator.kind != Terminator::Kind::Branch) return;
    Fact condition = fact_of(terminator.operands[0]);
    std::optional<bool>& side = result_.sides[id] = condition.as_bool();
    for (auto [var, value] : entry.conditions) {
      if (var == condition.var) side = value;
    }
    for (bool value : {true, false}) {
      if (side == !value) continue;
      Conditions conditions = entry.conditions;
      if (!side && condition.var != kNoVar) conditions.emplace_back(condition.var, value);
      if (conditions.size() > kMaxConditions) conditions.erase(conditions.begin());
      follow(id, terminator.edges[!value], conditions);
    }
  }

  void follow(BlockId source, const Edge& edge, const Conditions& conditions) {
    std::optional<Entry>& entry = entries_[edge.target];
    bool changed = !entry;
    if (!entry) {
      entry = Entry{std::vector<Fact>(edge.arguments.size()), std::vector<bool>(edge.arguments.size())};
      if (!heads_a_loop_[edge.target]) entry->conditions = conditions;
    }
    std::erase_if(entry->conditions, [&](auto condition) { return !std::ranges::count(conditions, condition); });
    for (size_t index = 0; index < edge.arguments.size(); ++index) {
      Fact &held = entry->parameters[index], fact = fact_of(edge.arguments[index]);
      Type type = function_.variables[function_.blocks[edge.target].parameters[index]].type;
      if (fact.is_none() && !type.may_be(Kind::None)) {
        if (entry->fed[index]) fact = held;
        fact.absent = true;
      } else {
        fact.absent |= held.absent;
        if (entry->fed[index]) fact = join(held, fact);
        entry->fed[index] = true;
      }
      // What it names may not have been defined on the paths where it is absent.
      if (fact.absent) forget_names(fact);
      changed |= fact != held;
      held = std::move(fact);
    }
    changed_ |= changed && edge.target <= source;
  }

  // These hold for the whole function, as a fact on a variable does, so the first that is reached starts all over
  // again.
  void notice_hazards(const Node& node) {
    auto raise = [&](bool& flag) {
      if (!std::exchange(flag, true)) restart_ = changed_ = true;
    };
    Intrinsic intrinsic = node.op->intrinsic;
    if (may_reshape_in_place(*node.op)) raise(reshapes_);
    if (intrinsic == Intrinsic::EnterAutocast && fact_of(node.inputs[2]).as_bool() != false) raise(autocast_);
    if (intrinsic == Intrinsic::EnterInference) raise(switches_inference_);
  }

  Outcome intrinsic_outcome(const Node& node) const {
    if (node.op->intrinsic == Intrinsic::StateGet) {
      size_t slot = node.inputs[0].constant().as_int();
      bool holds = slot < signature_.slots.size() && signature_.slots[slot] && (!reshapes_ || slots_[slot].constant);
      return holds ? idle(*signature_.slots[slot]) : Outcome();
    }
    if (reshapes_) return {};  // a call may leave the modes changed, too
    if (node.op->intrinsic == Intrinsic::IsInferenceEnabled && !switches_inference_) {
      return idle(Fact::of_constant(signature_.inference_mode));
    }
    if (node.op->intrinsic == Intrinsic::IsAutocastEnabled && !autocast_) {
      std::optional<Value> device = fact_of(node.inputs[0]).constant;
      bool is_known = device && device->is_str() && (device->as_str() == "cpu" || device->as_str() == "cuda");
      if (is_known) return idle(Fact::of_constant(false));
    }
    return {};
  }

  Outcome outcome_of(const Node& node) const {
    if (node.op->intrinsic != Intrinsic::None) return intrinsic_outcome(node);
    std::vector<Fact> literals;
    literals.reserve(node.inputs.size());
    std::vector<const Fact*> operands;
    for (const Operand& input : node.inputs) {
      operands.push_back(input.is_var() ? &result_.facts[input.var()] : &literals.emplace_back(fact_of(input)));
    }
    if (node.op->is_dispatched()) {
      Outcome outcome = dispatcher_outcome(*node.op, operands, signature_.default_dtype);
      for (Fact& result : outcome.results) {
        if (autocast_ && result.var == kNoVar) forget_dtypes(result);
      }
      return outcome;
    }
    if (std::ranges::all_of(operands, [](const Fact* fact) { return fact->constant.has_value(); })) {
      std::vector<Operand> constants;
      for (const Fact* fact : operands) constants.push_back(Operand::literal(*fact->constant));
      if (std::optional<std::vector<Value>> values = evaluate(*node.op, constants, node.outputs.size())) {
        Outcome outcome{.idle = true};
        for (const Value& value : *values) outcome.results.push_back(Fact::of_constant(value));
        return outcome;
      }
    }
    if (reshapes_ && node.op->name == "tensor::default_dtype") return {};
    return primitive_outcome(*node.op, operands, node.outputs.size(), signature_.default_dtype);
  }

  static void forget_dtypes(Fact& fact) {
    fact.dtype.reset();
    if (fact.items) std::ranges::for_each(*fact.items, forget_dtypes);
  }

  const Function& function_;
  const Signature& signature_;
  std::span<const Slot> slots_;
  std::vector<bool> unchanged_;
  std::vector<bool> heads_a_loop_;
  std::vector<std::optional<Entry>> entries_;  // by block, once an edge has reached it
  Inference result_;
  bool autocast_;
  bool reshapes_ = false;  // something may change a tensor's sizes or dtype, or run code that is not in sight
  bool switches_inference_ = false;
  bool changed_ = false;
  bool restart_ = false;
};

}  // namespace

Inference infer_facts(const Function& function, const PassContext& context) {
  return Propagator(function, context).run();
}

}  // namespace torchscribe
