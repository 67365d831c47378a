#include "kernels/recompute.h"

#include <algorithm>
#include <unordered_map>

#include "kernels/operator_call.h"
#include "kernels/views.h"

namespace torchscribe::kernels {
namespace {

// Beyond these, a pass through memory costs less than computing again for each user.
constexpr int kMaxInstructions = 48;
constexpr size_t kMaxLeaves = 4;

// The terms in memory that `source` is computed from. False if the way there is anything but cheap and pointwise.
bool find_leaves(const Lowered& lowered, int32_t source, std::vector<int32_t>& leaves) {
  std::vector<bool> needed(source + 1);
  needed[source] = true;
  for (int32_t i = source; i >= 0; --i) {
    const Term& term = lowered.terms[i];
    if (!needed[i]) continue;
    if (term.kind == Term::Kind::Reduction || term.costly || term.is_idle) return false;
    if (term.kind != Term::Kind::Pointwise) {
      leaves.push_back(i);
      continue;
    }
    for (const Term::Use& use : term.uses) {
      if (use.term != Term::kNumber) needed[use.term] = true;
    }
  }
  return leaves.size() <= kMaxLeaves;
}

// The instructions from the leaves' values, which are left out, to `result`, in order.
std::vector<Register> code_between(const Lowered& lowered, const std::vector<int32_t>& leaves, Register result) {
  std::vector<bool> needed(result + 1);
  needed[result] = true;
  std::vector<Register> ids;
  for (Register id = result; id >= 0; --id) {
    const auto defines = [&](int32_t leaf) { return lowered.terms[leaf].value == id; };
    if (!needed[id] || std::ranges::any_of(leaves, defines)) continue;
    ids.push_back(id);
    for (Register operand : lowered.code[id].operands) {
      if (operand != kNoRegister) needed[operand] = true;
    }
  }
  std::ranges::reverse(ids);
  return ids;
}

}  // namespace

void add_stand_in(Lowered& lowered, int32_t view) {
  const int32_t base = lowered.terms[view].uses.front().term;
  const int32_t source = lowered.terms[base].stand_in < 0 ? base : lowered.terms[base].stand_in;
  std::vector<int32_t> leaves;
  if (lowered.terms[source].kind != Term::Kind::Pointwise || !find_leaves(lowered, source, leaves)) return;
  const std::vector<Register> ids = code_between(lowered, leaves, lowered.terms[source].value);
  if (std::ssize(ids) > kMaxInstructions) return;

  const Locate locate = [source, inner = lowered.terms[view].locate](Window& window, const Shapes& shapes) {
    window.expand(shapes.terms[source].sizes);
    inner(window, shapes);
  };
  Term stand_in{.dtype = lowered.terms[view].dtype, .rank = lowered.terms[view].rank, .shaped_like = view};
  std::unordered_map<Register, Register> copies = {{kNoRegister, kNoRegister}};
  for (int32_t leaf : leaves) {
    const Register value = lowered.terms[leaf].value;
    copies[value] = Expr(lowered.code, value).apply(Op::Copy).id();
    stand_in.uses.push_back({static_cast<int32_t>(lowered.terms.size())});
    lowered.terms.push_back({.kind = Term::Kind::View,
                             .dtype = lowered.terms[leaf].dtype,
                             .value = copies[value],
                             .rank = stand_in.rank,
                             .uses = {{leaf}},
                             .locate = locate});
  }
  for (Register id : ids) {
    Instruction instruction = lowered.code[id];
    for (Register& operand : instruction.operands) operand = copies.at(operand);
    stand_in.value = copies[id] = Expr::append(lowered.code, instruction).id();
  }
  lowered.terms[view].stand_in = static_cast<int32_t>(lowered.terms.size());
  lowered.terms.push_back(std::move(stand_in));
}

}  // namespace torchscribe::kernels
