#include "kernels/joins.h"

#include "kernels/views.h"

namespace torchscribe::kernels {
namespace {

// The part of a term that lies beside one of two pieces. `dim` counts from the end.
int32_t part_beside(Lowered& lowered, int32_t term, const Term& join, size_t piece, int64_t dim, Target target) {
  OperatorCall call(lowered, {{.term = term}}, target);
  if (call.rank(0) < -dim) return term;
  const auto locate = [=, pieces = join.uses](Window& w, const Shapes& s) {
    const auto length = [&](size_t which) { return s.terms[pieces[which].term].sizes.end()[dim]; };
    if (w.geometry.sizes.end()[dim] > 1) w.narrow(dim, piece ? length(0) : 0, length(piece));
  };
  return call.view(0, call.rank(0), locate, /*is_piece=*/true);
}

}  // namespace

int32_t apply_to_pieces(Lowered& lowered, Rule rule, const std::vector<Argument>& arguments, size_t position,
                        int32_t whole, Target target) {
  const Term join = lowered.terms[arguments[position].term], result = lowered.terms[whole];
  // The code is repeated for each piece, whose rows may be too short for vectors. Integers have checks.
  const bool is_cheap = join.uses.size() == 2 && !result.costly && c10::isFloatingType(result.dtype);
  if (!is_cheap || result.kind != Term::Kind::Pointwise || whole != std::ssize(lowered.terms) - 1) return whole;

  const int64_t dim = join.dim - join.rank;
  std::vector<int32_t> pieces;
  for (size_t piece : {0, 1}) {
    std::vector<Argument> own = arguments;
    for (size_t i = 0; i < own.size(); ++i) {
      if (!own[i].is_tensor()) continue;
      own[i].term = i == position ? join.uses[piece].term : part_beside(lowered, own[i].term, join, piece, dim, target);
    }
    OperatorCall call(lowered, std::move(own), target);
    const size_t computed = call.keep(rule(call));
    pieces.push_back(call.result(call.operand(computed, result.dtype), result.dtype, StrideRule::Same));
  }
  const int32_t joined = OperatorCall(lowered, {}, target).join(pieces, result.rank + dim);
  lowered.terms[joined].shaped_like = whole;
  lowered.terms[arguments[position].term].is_dissolved = true;
  return joined;
}

}  // namespace torchscribe::kernels
