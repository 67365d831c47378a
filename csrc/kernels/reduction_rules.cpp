// Reductions, and the operators that are made of them.
#include <limits>

#include "kernels/geometry.h"
#include "kernels/moments.h"

namespace torchscribe::kernels {
namespace {

using c10::ScalarType;
using Call = OperatorCall;

// The dtype that an optional argument asks for. Eager may or may not round to a narrow float before it adds up.
ScalarType requested(const Call& call, size_t i, ScalarType otherwise) {
  if (call.is_none(i)) return otherwise;
  fuse_only_if(call.value(i).is(Kind::Dtype));
  const ScalarType dtype = call.value(i).as_dtype();
  fuse_only_if(is_supported(dtype) && dtype != ScalarType::Bool && (!is_reduced(dtype) || dtype == call.dtype(0)));
  return dtype;
}

// Reductions

template <Op kCombine, size_t kDims, size_t kKeep, size_t kDtype>
int32_t accumulate(Call& call) {
  const ScalarType dtype = requested(call, kDtype, c10::isFloatingType(call.dtype(0)) ? call.dtype(0) : at::kLong);
  fuse_only_if(kCombine == Op::Add || !is_reduced(dtype));  // eager rounds each partial product
  return call.reduced(call.operand(0, dtype).reduce(kCombine), dtype, axes(call, kDims, kKeep));
}

template <size_t kDims, size_t kKeep, size_t kDtype>
int32_t mean(Call& call) {
  const ScalarType dtype = requested(call, kDtype, call.dtype(0));
  fuse_only_if(c10::isFloatingType(dtype));
  return call.reduced(mean_of(call.operand(0, dtype)), dtype, axes(call, kDims, kKeep));
}

template <bool kLargest>
int32_t extreme_over(Call& call, Axes over) {
  const Expr x = call.operand(0, call.dtype(0));
  const Op combine = x.element() == Element::Bool ? (kLargest ? Op::Or : Op::And)
                     : is_float(x.element())      ? (kLargest ? Op::Maximum : Op::Minimum)
                                                  : (kLargest ? Op::Max : Op::Min);
  return call.reduced(x.reduce(combine), call.dtype(0), over);
}

template <bool kLargest, size_t kDims, size_t kKeep>
int32_t extreme(Call& call) {
  return extreme_over<kLargest>(call, axes(call, kDims, kKeep));
}

// The first place that holds the extreme, or a NaN.
template <bool kLargest>
int32_t position_of_extreme(Call& call) {
  const Axes over = axes(call, 1, 2);
  const ScalarType dtype = call.dtype(0);
  fuse_only_if(dtype != ScalarType::Bool && std::has_single_bit(over.dims));
  const size_t best = call.keep(extreme_over<kLargest>(call, {over.dims, true}));
  const Expr x = call.operand(0, dtype);
  const Expr found = (x == call.operand(best, dtype)) | (x != x);
  const Expr position = x.position();
  const Expr first = found.select(position, position.literal(std::numeric_limits<int32_t>::max())).reduce(Op::Min);
  return call.reduced(first.cast(at::kLong), at::kLong, over);
}

template <bool kLargest>
int32_t extreme_and_position(Call& call) {
  call.add_second_result(position_of_extreme<kLargest>(call));
  return extreme<kLargest, 1, 2>(call);
}

template <Op kCombine, size_t kDims, size_t kKeep>
int32_t quantify(Call& call) {
  fuse_only_if(call.dtype(0) != ScalarType::Byte);  // that gives uint8
  return call.reduced(call.operand(0, at::kBool).reduce(kCombine), at::kBool, axes(call, kDims, kKeep));
}

int32_t vector_norm(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0);
  const Value* order = call.constant(1);
  fuse_only_if(order && order->is_real() && (order->as_float() == 1 || order->as_float() == 2) && call.is_none(4));
  const Axes over = axes(call, 2, 3);
  // Of one element, eager takes the magnitude, which no square makes overflow.
  call.check([over, term = call.alias(0)](const Shapes& shapes) { return over.extent(shapes.terms[term].sizes) > 1; });
  const Expr x = call.operand(0, dtype);
  if (order->as_float() == 1) return call.reduced(x.apply(Op::Abs).reduce(Op::Add), dtype, over);
  return call.reduced((x * x).reduce(Op::Add).apply(Op::Sqrt), dtype, over);
}

int32_t cosine_similarity(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0);
  fuse_only_if(!is_reduced(dtype) && call.dtype(1) == dtype && call.rank(1) == call.rank(0));
  fuse_only_if(call.constant(3) && call.value(3).is_real() && call.value(3).as_float() >= 0);
  const Axes over = axes(call, 2, kAbsent);
  call.check([over, a = call.alias(0), b = call.alias(1)](const Shapes& s) {
    return over.extent(s.terms[a].sizes) > 1 && over.extent(s.terms[b].sizes) > 1;
  });
  const auto unit = [&](size_t i) {
    Expr x = call.operand(i, dtype);
    const Expr norm = call.setting(3, dtype).apply(Op::Max, (x * x).reduce(Op::Add).apply(Op::Sqrt));
    const size_t length = call.keep(call.reduced(norm, dtype, {over.dims, true}));
    x = call.operand(i, dtype);
    return call.keep(call.result(x / call.operand(length, dtype), dtype));
  };
  const size_t a = unit(0), b = unit(1);
  const Expr x = call.operand(a, dtype);
  return call.reduced((x * call.operand(b, dtype)).reduce(Op::Add), dtype, over);
}

int32_t global_pool(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0);
  fuse_only_if(call.rank(0) == 2 || call.rank(0) == 3);
  call.check([term = call.alias(0)](const Shapes& s) {
    return is_row_major(s.terms[term]) && s.terms[term].sizes.back() > 1;
  });
  return call.reduced(mean_of(call.operand(0, dtype)), dtype, {uint64_t{1} << (call.rank(0) - 1), true});
}

bool pools_to_one(const Node& node) { return integers_of(node.inputs[1].constant()) == c10::DimVector{1}; }

// Moments

template <bool kRoot, size_t kDims, size_t kCorrection, size_t kKeep>
int32_t variance(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0);
  const Axes over = axes(call, kDims, kKeep);
  const Value* given = call.constant(kCorrection);
  fuse_only_if(given && (given->is_none() || given->is_real()));
  const double correction = given->is_none() ? 1 : given->as_float();
  fuse_only_if(correction == 0 || correction == 1);
  // With no degrees of freedom, eager warns.
  call.check([over, term = call.alias(0)](const Shapes& shapes) { return over.extent(shapes.terms[term].sizes) > 1; });
  // On the CPU, eager works in doubles, where the square of no float overflows.
  const ScalarType wide = call.target() == Target::Cpu ? at::kDouble : computed_in(dtype);
  // On CUDA it keeps a running mean, which equal values never overflow. Nor do their distances from the largest.
  size_t values = 0;
  if (call.target() == Target::Cuda) {
    const size_t peak = call.keep(call.reduced(call.operand(0, wide).reduce(Op::Maximum), wide, {over.dims, true}));
    values = deviations(call, 0, peak, wide);
  }
  const Expr deviation = call.operand(deviations(call, values, means(call, values, wide, over.dims), wide), wide);
  const Expr result = sum_of_squares(deviation) / (deviation.extent() - deviation.literal(correction));
  return call.reduced((kRoot ? result.apply(Op::Sqrt) : result).cast(dtype), dtype, over);
}

// Norms

// The last dimensions, which argument 1 gives the sizes of. Weights must have those sizes too.
uint64_t normalized_dims(Call& call, std::initializer_list<size_t> weights) {
  const std::optional<c10::DimVector> example = integers_of(call.value(1));
  const int64_t rank = call.rank(0);
  fuse_only_if(example && !example->empty() && std::ssize(*example) <= rank && rank < 64);
  std::vector<int32_t> terms;
  for (size_t i : weights) {
    if (call.is_none(i)) continue;
    fuse_only_if(call.dtype(i) == call.dtype(0));
    terms.push_back(call.alias(i));
  }
  call.check([wanted = call.argument(1), input = call.alias(0), terms](const Shapes& shapes) {
    const c10::DimVector sizes = *integers_of(wanted.read(shapes.inputs));
    return std::equal(sizes.rbegin(), sizes.rend(), shapes.terms[input].sizes.rbegin()) &&
           std::ranges::all_of(terms, [&](int32_t term) { return shapes.terms[term].sizes == sizes; });
  });
  return ((uint64_t{1} << example->size()) - 1) << (rank - std::ssize(*example));
}

int32_t layer_norm(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0), wide = computed_in(dtype);
  const Axes over{normalized_dims(call, {2, 3}), true};
  const size_t deviation = deviations(call, 0, means(call, 0, wide, over.dims), wide);
  const size_t drift = means(call, deviation, wide, over.dims), scale = inverse_spread(call, deviation, 4, over);
  Expr x = call.operand(deviation, wide);
  x = x - call.operand(drift, wide);
  x = call.operand(call.keep(call.result(x * call.operand(scale, wide), wide)), wide);
  if (!call.is_none(2)) x = x * call.operand(2, wide);
  if (!call.is_none(3)) x = x + call.operand(3, wide);
  return call.result(x, dtype, StrideRule::Contiguous);
}

int32_t rms_norm(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0);
  // Releases differ in where they round a narrow dtype, and in the strides of the result.
  fuse_only_if(!is_reduced(dtype));
  call.check([term = call.alias(0)](const Shapes& shapes) { return is_row_major(shapes.terms[term]); });
  const Axes over{normalized_dims(call, {2}), true};
  Expr x = call.operand(0, dtype);
  const Expr epsilon = call.is_none(3) ? x.literal(dtype == at::kFloat ? 0x1p-23 : 0x1p-52) : call.setting(3, dtype);
  const size_t scale = call.keep(call.reduced(rsqrt(mean_of(x * x) + epsilon), dtype, over));
  x = call.operand(0, dtype);
  x = x * call.operand(scale, dtype);
  return call.result(call.is_none(2) ? x : x * call.operand(2, dtype), dtype, StrideRule::Contiguous);
}

int32_t log_sum_exp(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0);
  fuse_only_if(!is_reduced(dtype));  // eager rounds at each step
  const Axes over = axes(call, 1, 2);
  fuse_only_if(!integers_of(call.value(1)).value_or(c10::DimVector()).empty());
  const auto finite_peak = [&](Axes shape) {
    const Expr peak = call.operand(0, dtype).reduce(Op::Max);
    return call.keep(call.reduced((peak - peak == peak.literal(0)).select(peak, peak.literal(0)), dtype, shape));
  };
  const size_t peak = finite_peak({over.dims, true}), shift = over.kept ? peak : finite_peak(over);
  Expr x = call.operand(0, dtype);
  const size_t part = call.keep(call.result((x - call.operand(peak, dtype)).apply(Op::Exp), dtype));
  const size_t total = call.keep(call.reduced(call.operand(part, dtype).reduce(Op::Add).apply(Op::Log), dtype, over));
  x = call.operand(total, dtype);
  return call.result(x + call.operand(shift, dtype), dtype, StrideRule::Contiguous);
}

template <bool kLogarithm>
int32_t softmax(Call& call) {
  const ScalarType dtype = requested(call, 2, call.dtype(0)), wide = computed_in(dtype);
  fuse_only_if(c10::isFloatingType(dtype) && call.value(1).is_int());
  const Axes over{axes(call, 1, kAbsent).dims, true};
  const bool on_cpu = call.target() == Target::Cpu;
  // The peak may miss a NaN, which spoils the whole row through the total anyway. Each target takes its faster form.
  const size_t peak = call.keep(call.reduced(call.operand(0, wide).reduce(on_cpu ? Op::Max : Op::Maximum), wide, over));
  Expr x = call.operand(0, wide);
  size_t part = call.keep(call.result(x - call.operand(peak, wide), wide));
  if (!kLogarithm)
    part = call.keep(call.result(call.operand(part, wide).apply(on_cpu ? Op::ScaledExp : Op::Exp), wide));
  x = call.operand(part, wide);
  x = kLogarithm ? x.apply(Op::Exp).reduce(Op::Add).apply(Op::Log) : x.literal(1) / x.reduce(Op::Add);
  const size_t total = call.keep(call.reduced(x, wide, over));
  x = call.operand(part, wide);
  return call.result(x.apply(kLogarithm ? Op::Sub : Op::Mul, call.operand(total, wide)), dtype, StrideRule::Contiguous);
}

const WideRule kRules[] = {
    {"aten::sum", Role::Reduction, accumulate<Op::Add, kAbsent, kAbsent, 1>},
    {"aten::sum.dim_IntList", Role::Reduction, accumulate<Op::Add, 1, 2, 3>},
    {"aten::prod", Role::Reduction, accumulate<Op::Mul, kAbsent, kAbsent, 1>},
    {"aten::prod.dim_int", Role::Reduction, accumulate<Op::Mul, 1, 2, 3>},
    {"aten::mean", Role::Reduction, mean<kAbsent, kAbsent, 1>},
    {"aten::mean.dim", Role::Reduction, mean<1, 2, 3>},
    {"aten::max", Role::Reduction, extreme<true, kAbsent, kAbsent>},
    {"aten::min", Role::Reduction, extreme<false, kAbsent, kAbsent>},
    {"aten::amax", Role::Reduction, extreme<true, 1, 2>},
    {"aten::amin", Role::Reduction, extreme<false, 1, 2>},
    {"aten::any", Role::Reduction, quantify<Op::Or, kAbsent, kAbsent>},
    {"aten::any.dim", Role::Reduction, quantify<Op::Or, 1, 2>},
    {"aten::all", Role::Reduction, quantify<Op::And, kAbsent, kAbsent>},
    {"aten::all.dim", Role::Reduction, quantify<Op::And, 1, 2>},
    {"aten::linalg_vector_norm", Role::Reduction, vector_norm},
    {"aten::adaptive_avg_pool1d", Role::Reduction, global_pool, pools_to_one},

    {"aten::argmax", Role::Compound, position_of_extreme<true>},
    {"aten::argmin", Role::Compound, position_of_extreme<false>},
    {"aten::max.dim", Role::Compound, extreme_and_position<true>},
    {"aten::min.dim", Role::Compound, extreme_and_position<false>},
    {"aten::var", Role::Compound, variance<false, kAbsent, 1, kAbsent>},
    {"aten::var.dim", Role::Compound, variance<false, 1, 2, 3>},
    {"aten::var.correction", Role::Compound, variance<false, 1, 2, 3>},
    {"aten::std", Role::Compound, variance<true, kAbsent, 1, kAbsent>},
    {"aten::std.dim", Role::Compound, variance<true, 1, 2, 3>},
    {"aten::std.correction", Role::Compound, variance<true, 1, 2, 3>},
    {"aten::layer_norm", Role::Compound, layer_norm},
    {"aten::rms_norm", Role::Compound, rms_norm},
    {"aten::cosine_similarity", Role::Compound, cosine_similarity},
    {"aten::logsumexp", Role::Compound, log_sum_exp},
    {"aten::softmax.int", Role::Compound, softmax<false>},
    {"aten::log_softmax.int", Role::Compound, softmax<true>},
};

}  // namespace

std::span<const WideRule> reduction_rules() { return kRules; }

}  // namespace torchscribe::kernels
