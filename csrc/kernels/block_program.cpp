#include "kernels/block_program.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace torchscribe::kernels {
namespace {

using routines::Folding;
using routines::kByColumn;
using routines::kByRow;
using routines::Step;

// The registers of a block share so much of the first cache. Smaller blocks would spend their time between routines.
constexpr int64_t kCacheBytes = 32 << 10;
constexpr int64_t kFewestVectors = 16, kMostVectors = 128;

template <typename Lane>
Lane start_for(Op combine) {
  using Limits = std::numeric_limits<Lane>;
  if (combine == Op::Min || combine == Op::Minimum) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  if (combine == Op::Max || combine == Op::Maximum) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  return combine == Op::Mul ? 1 : combine == Op::And ? -1 : 0;
}

Number start_of(const Instruction& reduce) {
  switch (reduce.element) {
    case Element::F32: return {.f32 = start_for<float>(reduce.combine)};
    case Element::F64: return {.f64 = start_for<double>(reduce.combine)};
    case Element::I32: return {.i32 = start_for<int32_t>(reduce.combine)};
    default: return {.i64 = start_for<int64_t>(reduce.combine)};
  }
}

bool is_constant(Op op) { return op == Op::Literal || op == Op::Parameter || op == Op::Extent; }
bool is_effect(Op op) { return op == Op::Store || op == Op::Require; }

std::vector<Register> operands_of(const Step& step) {
  std::vector<Register> operands(std::begin(step.operands), std::end(step.operands));
  for (const routines::Link& link : step.links) operands.push_back(link.other);
  std::erase(operands, kNoRegister);
  return operands;
}

class Planner {
 public:
  Planner(const Kernel& kernel, const routines::Table& table, std::optional<int> pass)
      : kernel_(kernel), body_(kernel.body), table_(table), pass_(pass), in_depth_(kernel.sweep == Sweep::Depth) {}

  void plan(BlockProgram& program) {
    const std::vector<Register> order = find_order();
    kinds_.resize(body_.size());
    for (Register id : order) {
      if (is_constant(body_[id].op)) {
        program.constants.push_back(id);
        continue;
      }
      program.steps.push_back(step_for(id));
      TORCH_INTERNAL_ASSERT(program.steps.back().run, "an operation of the kernel IR has no routine");
      kinds_[id] = program.steps.back().kind;
    }
    form_chains(program.steps);
    compute_into_outputs(program.steps);
    assign_slots(program);
    const int64_t room = kCacheBytes / table_.vector_bytes / (program.slots[kByRow | kByColumn] + 2);
    program.vectors_in_block = std::clamp(room, kFewestVectors, kMostVectors);
  }

 private:
  // Whether an earlier pass has taken the reduction, piece by piece.
  bool is_taken(Register id) const { return pass_ && body_[id].op == Op::Reduce && levels_[id] <= *pass_; }

  // Each result comes right after what it needs, so that few registers are alive at a time.
  std::vector<Register> find_order() {
    std::vector<Register> order, roots;
    for (Register id = 0; id < std::ssize(body_); ++id) {
      int level = 0;
      for (Register operand : body_[id].operands) level = std::max(level, operand < 0 ? 0 : levels_[operand]);
      const bool reduces = body_[id].op == Op::Reduce;
      levels_.push_back(level + reduces);
      if (pass_ ? level == *pass_ && (reduces || is_effect(body_[id].op)) : is_effect(body_[id].op))
        roots.push_back(id);
    }
    std::vector<bool> is_placed(body_.size());
    const auto place = [&](const auto& place, Register id) -> void {
      if (id == kNoRegister || is_placed[id]) return;
      is_placed[id] = true;
      std::array operands = body_[id].operands;
      std::ranges::sort(operands);
      for (Register operand : operands) place(place, is_taken(id) ? kNoRegister : operand);
      order.push_back(id);
    };
    for (Register root : roots) place(place, root);
    return order;
  }

  uint8_t kind_of(const Buffer& buffer) const {
    const uint8_t own =
        (!in_depth_ || buffer.is_deep ? kByRow : 0) | (buffer.access != Access::Broadcast ? kByColumn : 0);
    return buffer.positions < 0 ? own : own | kind_of(kernel_.buffers[buffer.positions]);
  }

  Step step_for(Register id) const {
    const Instruction& instruction = body_[id];
    Step step{.result = id};
    for (size_t i = 0; i < 3 && instruction.operands[i] != kNoRegister && !is_taken(id); ++i) {
      step.kind |= kinds_[step.operands[i] = instruction.operands[i]];
    }
    switch (instruction.op) {
      case Op::Load:
      case Op::Store: add_transfer(instruction, step); break;
      case Op::Require: step.run = table_.require; break;
      case Op::Narrow: step.run = table_.narrowing(instruction.dtype); break;
      case Op::Position: step.run = table_.position(in_depth_), step.kind = in_depth_ ? kByRow : kByColumn; break;
      case Op::Reduce: {
        const Folding whole = in_depth_ ? Folding::Rows : Folding::Columns;
        const Folding folding = !pass_ ? whole : is_taken(id) ? Folding::AllPieces : Folding::Piece;
        step.run = table_.fold(instruction.combine, instruction.element, folding);
        step.kind = in_depth_ ? kByColumn : kByRow, step.start = start_of(instruction);
        break;
      }
      default: {
        const Register typical = instruction.operands[instruction.op == Op::Select];
        step.run = table_.arithmetic(instruction.op, instruction.element, body_[typical].element);
      }
    }
    return step;
  }

  void add_transfer(const Instruction& instruction, Step& step) const {
    const Buffer& buffer = kernel_.buffers[step.buffer = instruction.index];
    step.run = (instruction.op == Op::Load ? table_.load : table_.store)(buffer.dtype, buffer.positions >= 0);
    step.kind = kind_of(buffer);
    if ((step.positions = buffer.positions) < 0) return;
    step.has_narrow_positions = kernel_.buffers[buffer.positions].dtype == c10::ScalarType::Int;
    const auto earlier = std::span(kernel_.buffers).first(step.buffer);
    step.lookup = kernel_.parameter_count +
                  kLookupNumbers * std::ranges::count_if(earlier, [](const Buffer& b) { return b.positions >= 0; });
  }

  // An operation goes on with the chain of an operand that nothing else uses.
  void form_chains(std::vector<Step>& steps) const {
    std::vector<int> uses(body_.size());
    std::vector<Step*> cheap(body_.size());
    for (const Step& step : steps) {
      for (Register operand : operands_of(step)) ++uses[operand];
    }
    const auto add_link = [&](Step& chain, const Instruction& instruction, int side) {
      chain.links[chain.link_count++] = {instruction.op, side == 1, instruction.operands[1 - side]};
    };
    for (Step& step : steps) {
      const Instruction& instruction = body_[step.result];
      const routines::Routine chain = instruction.element == Element::F32 ? table_.chain(instruction.op) : nullptr;
      if (!chain) continue;
      cheap[step.result] = &step;
      for (int side : {1, 0}) {
        const Register inner = step.operands[side];
        if (inner == kNoRegister || !cheap[inner] || uses[inner] > 1 || kinds_[inner] != step.kind) continue;
        Step longer = *cheap[inner];
        if (longer.link_count == routines::kMaxLinks) continue;
        if (longer.link_count == 0) add_link(longer, body_[inner], 0);
        add_link(longer, instruction, side);
        longer.run = chain, longer.result = step.result, longer.operands[1] = kNoRegister;
        step = longer;
        cheap[inner]->run = nullptr;
        break;
      }
    }
    std::erase_if(steps, [](const Step& step) { return !step.run; });
  }

  void compute_into_outputs(std::vector<Step>& steps) const {
    for (const Step& store : steps) {
      if (body_[store.result].op != Op::Store) continue;
      const Buffer& buffer = kernel_.buffers[store.buffer];
      const auto maker = std::ranges::find(steps, store.operands[0], &Step::result);
      const bool is_plain = buffer.access == Access::Contiguous && buffer.positions < 0 &&
                            c10::elementSize(buffer.dtype) >= sizeof(float);
      if (is_plain && maker != steps.end() && maker->buffer < 0 && maker->kind == store.kind)
        maker->buffer = store.buffer;
    }
  }

  void assign_slots(BlockProgram& program) const {
    std::vector<Step*> maker(body_.size()), last_user(body_.size());
    for (Step& step : program.steps) {
      maker[step.result] = &step;
      for (Register operand : operands_of(step)) last_user[operand] = &step;
    }
    std::vector<int32_t> unused[4];
    for (Step& step : program.steps) {
      const auto release = [&](bool only_if_alike) {
        for (Register operand : operands_of(step)) {
          if (!maker[operand] || last_user[operand] != &step) continue;
          const bool is_alike = body_[operand].element == body_[step.result].element && body_[operand].op != Op::Load;
          if (only_if_alike && !is_alike) continue;
          unused[kinds_[operand]].push_back(std::exchange(maker[operand], nullptr)->slot);
        }
      };
      // A result may overwrite an operand whose vectors lie as its own do. A load may keep one row for all.
      release(/*only_if_alike=*/true);
      if (!is_effect(body_[step.result].op)) {
        std::vector<int32_t>& own = unused[step.kind];
        step.slot = own.empty() ? program.slots[step.kind]++ : own.back();
        if (!own.empty()) own.pop_back();
      }
      release(/*only_if_alike=*/false);
    }
  }

  const Kernel& kernel_;
  const std::vector<Instruction>& body_;
  const routines::Table& table_;
  const std::optional<int> pass_;
  const bool in_depth_;
  std::vector<int> levels_;  // for each register, how many reductions must come first
  std::vector<uint8_t> kinds_;
};

}  // namespace

BlockProgram::BlockProgram(const Kernel& kernel, const routines::Table& table, std::optional<int> pass) {
  Planner(kernel, table, pass).plan(*this);
}

}  // namespace torchscribe::kernels
