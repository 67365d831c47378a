// Losses. Those that check their inputs fuse on the CPU only, where a kernel can fail and leave eager to
// raise.
#include "kernels/geometry.h"
#include "kernels/operator_call.h"
#include "kernels/views.h"

namespace torchscribe::kernels {
namespace {

using c10::ScalarType;
using Call = OperatorCall;

enum Reduction : int64_t { kEach, kMean, kSum };
constexpr double kIgnored = -1, kInvalid = -2;  // as labels

ScalarType loss_dtype(const Call& call) {
  fuse_only_if(call.dtype(0) == at::kFloat ||
               call.dtype(0) == at::kDouble);  // eager rounds a narrower one at each step
  return call.dtype(0);
}

// Eager's losses are row-major if their inputs are. `share` is what each counts in the mean.
template <typename Share>
int32_t reduce_losses(Call& call, size_t losses, size_t how, Share&& share) {
  fuse_only_if(call.constant(how) && call.value(how).is_int());
  const int64_t reduction = call.value(how).as_int(), rank = call.rank(losses);
  if (reduction == kEach) {
    call.check([a = call.alias(0), b = call.alias(1), c = call.alias(losses)](const Shapes& s) {
      return is_row_major(s.terms[a]) && is_row_major(s.terms[b]) && is_row_major(s.terms[c]);
    });
    return call.alias(losses);
  }
  fuse_only_if((reduction == kMean || reduction == kSum) && rank > 0 && rank < 64);
  const Expr each = call.operand(losses, call.dtype(0)), total = each.reduce(Op::Add);
  return call.reduced(reduction == kSum ? total : total / share(each), call.dtype(0), {(uint64_t{1} << rank) - 1});
}

int32_t cross_entropy(Call& call) {
  const ScalarType dtype = loss_dtype(call);
  fuse_only_if(call.target() == Target::Cpu && call.dtype(1) == at::kLong && call.rank(1) > 0);
  const Axes classes{uint64_t{1} << 1}, kept{classes.dims, true};
  fuse_only_if(call.rank(0) == call.rank(1) + 1);
  call.check([classes, scores = call.alias(0), targets = call.alias(1)](const Shapes& s) {
    return classes.apply(s.terms[scores].sizes) == s.terms[targets].sizes;
  });

  // In 32 bits, since one value of 64 would halve the lanes of the kernel that follows.
  const Expr given = call.operand(1, at::kLong);
  const Expr fits = (given.literal(0) <= given) & (given < given.literal(0x1p31));
  const Expr narrow = (given == call.setting(4, at::kLong))
                          .select(given.literal(kIgnored), fits.select(given, given.literal(kInvalid)));
  const size_t labels = call.keep(call.result(narrow.cast(at::kInt), at::kInt));
  const size_t column =
      call.keep(call.view_in_memory(labels, call.rank(0), [](Window& w, const Shapes&) { w.unsqueeze(1); }));

  const size_t peak = call.keep(call.reduced(call.operand(0, dtype).reduce(Op::Max), dtype, kept));
  const Expr score = call.operand(0, dtype), x = score - call.operand(peak, dtype);
  const Expr label = call.operand(column, at::kInt);
  const Expr log_total = x.apply(Op::Exp).reduce(Op::Add).apply(Op::Log);
  Expr loss = -((x.position() == label).select(x, x.literal(0)).reduce(Op::Add) - log_total);
  if (const double smoothing = call.value(5).as_float(); smoothing > 0) {
    loss = loss * x.literal(1 - smoothing) + (log_total - x.reduce(Op::Add) / x.extent()) * x.literal(smoothing);
  }
  const Expr is_valid = (label.literal(kIgnored) <= label) & (label < label.extent());
  is_valid.apply(Op::Require);
  loss = (is_valid & (label != label.literal(kIgnored))).select(loss, x.literal(0));
  return reduce_losses(call, call.keep(call.reduced(loss, dtype, classes)), 3, [&](Expr each) {
    const Expr one = call.operand(labels, at::kInt);
    return (one == one.literal(kIgnored)).select(each.literal(0), each.literal(1)).reduce(Op::Add);
  });
}

bool is_unweighted(const Node& node) {
  const Value& smoothing = node.inputs[5].constant();
  return node.inputs[2].is_constant() && smoothing.is_real() && smoothing.as_float() >= 0 && smoothing.as_float() <= 1;
}

template <bool kLogits>
int32_t binary_cross_entropy(Call& call) {
  const ScalarType dtype = loss_dtype(call);
  const auto read = [&](size_t i) {
    fuse_only_if(call.dtype(i) == dtype);
    return call.operand(i, dtype);
  };
  const Expr x = read(0), target = read(1), zero = x.literal(0), one = x.literal(1);
  Expr loss = zero;
  if (kLogits) {
    Expr log_sigmoid = zero.apply(Op::Min, x) - (-x.apply(Op::Abs)).apply(Op::Exp).apply(Op::Log1p);
    if (!call.is_none(3)) log_sigmoid = log_sigmoid * ((read(3) - one) * target + one);
    loss = (one - target) * x - log_sigmoid;
  } else {
    fuse_only_if(call.target() == Target::Cpu);
    const Expr is_valid = (zero <= x) & (x <= one) & (zero <= target) & (target <= one), floor = x.literal(-100);
    is_valid.apply(Op::Require);
    loss =
        (target - one) * floor.apply(Op::Max, (-x).apply(Op::Log1p)) - target * floor.apply(Op::Max, x.apply(Op::Log));
    loss = is_valid.select(loss, zero);
  }
  const size_t losses = call.keep(call.result(call.is_none(2) ? loss : loss * read(2), dtype));
  call.check([a = call.alias(0), b = call.alias(1), c = call.alias(losses)](const Shapes& s) {
    return s.terms[a].sizes == s.terms[c].sizes && s.terms[b].sizes == s.terms[c].sizes;
  });
  return reduce_losses(call, losses, kLogits ? 4 : 3, [](Expr each) { return each.extent(); });
}

// `formula(input, target)` gives each loss. Argument 2 says how they are reduced.
template <typename Formula>
int32_t compare_elements(Call& call, Formula&& formula) {
  const ScalarType dtype = loss_dtype(call);
  fuse_only_if(call.dtype(1) == dtype);
  call.check([a = call.alias(0), b = call.alias(1)](const Shapes& s) { return s.terms[a].sizes == s.terms[b].sizes; });
  const Expr input = call.operand(0, dtype);
  const size_t losses = call.keep(call.result(formula(input, call.operand(1, dtype)), dtype));
  return reduce_losses(call, losses, 2, [](Expr each) { return each.extent(); });
}

int32_t squared_error(Call& call) {
  return compare_elements(call, [](Expr x, Expr target) { return (x - target) * (x - target); });
}

int32_t absolute_error(Call& call) {
  return compare_elements(call, [](Expr x, Expr target) { return (x - target).apply(Op::Abs); });
}

template <bool kHuber>
int32_t smoothed_error(Call& call) {
  return compare_elements(call, [&](Expr x, Expr target) {
    const Expr gap = (x - target).apply(Op::Abs), knee = call.setting(3, call.dtype(0)), half = x.literal(0.5);
    const Expr near = half * gap * gap, far = gap - half * knee;
    return kHuber ? (gap < knee).select(near, knee * far) : (gap < knee).select(near / knee, far);
  });
}

bool has_knee(const Node& node) {
  return node.inputs[3].constant().is_real() && node.inputs[3].constant().as_float() > 0;
}

int32_t divergence(Call& call) {
  fuse_only_if(call.constant(3) && call.value(3).is_bool());
  return compare_elements(call, [&](Expr x, Expr target) {
    if (call.value(3).as_bool()) return target.apply(Op::Exp) * (target - x);
    const Expr zero = x.literal(0);
    return (target == zero).select(zero, target * target.apply(Op::Log)) - target * x;
  });
}

const WideRule kRules[] = {
    {"aten::mse_loss", Role::Compound, squared_error},
    {"aten::l1_loss", Role::Compound, absolute_error},
    {"aten::smooth_l1_loss", Role::Compound, smoothed_error<false>, has_knee},
    {"aten::huber_loss", Role::Compound, smoothed_error<true>, has_knee},
    {"aten::kl_div", Role::Compound, divergence},
    {"aten::cross_entropy_loss", Role::Compound, cross_entropy, is_unweighted},
    {"aten::binary_cross_entropy", Role::Compound, binary_cross_entropy<false>},
    {"aten::binary_cross_entropy_with_logits", Role::Compound, binary_cross_entropy<true>},
};

}  // namespace

std::span<const WideRule> loss_rules() { return kRules; }

}  // namespace torchscribe::kernels
