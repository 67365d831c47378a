#include "autodiff/columns.h"

#include <algorithm>

#include "autodiff/steps.h"

namespace torchscribe::autodiff {
namespace {

constexpr int64_t kShortDimension = 4, kLargeTensor = 8192;

// With row-major operands of one dtype, a part has the dtype and the order of strides that it had.
bool can_split(Traced x, int64_t dim) {
  const auto is_alike = [&](StepId id) { return Traced{id}->dtype == x->dtype; };
  return x->nature == Nature::Pointwise && x->op->row && x->layout == Layout::Contiguous && !x->observed &&
         c10::isFloatingType(x->dtype) && std::ranges::all_of(x->operands(), is_alike) &&
         x.size(dim) < kShortDimension + 1 && kLargeTensor < product_of(x->shape);
}

}  // namespace

Argument Columns::rewrite(const Argument& views) {
  Argument result = views;
  for (Argument& item : result.items) item = rewrite(item);
  if (!views.is_tensor()) return result;
  const Traced x = views.tensor();
  if (!x->op || x->op->name != "aten::select.int" || !x->arguments[2].is_constant()) return x;
  const Traced whole = x->arguments[0].tensor();
  const int64_t dim = x->arguments[1].integer();
  return can_split(whole, dim) ? column(whole, dim, x->arguments[2].integer()) : x;
}

Traced Columns::column(Traced x, int64_t dim, int64_t position) {
  Traced& known = known_[{x.id, dim, position}];
  if (known.defined()) return known;
  if (!can_split(x, dim)) return known = select(x, dim, position);
  Arguments arguments = x->arguments;
  for (Argument& argument : arguments) {
    const int64_t own = argument.is_tensor() ? dim - (x.rank() - argument.tensor().rank()) : -1;
    if (own >= 0) argument = column(argument.tensor(), own, argument.tensor().size(own) == 1 ? 0 : position);
  }
  known = pointwise(*x->op, std::move(arguments));
  parts_[{x.id, dim}].push_back(known.id);
  return known;
}

bool Columns::go_together(const std::vector<bool>& reached) const {
  return std::ranges::all_of(parts_, [&](const auto& entry) {
    const auto& [whole, dim] = entry.first;
    const int64_t count = std::ranges::count_if(entry.second, [&](StepId part) { return reached[part]; });
    return count == 0 || Traced{whole}.size(dim) == count;
  });
}

}  // namespace torchscribe::autodiff
