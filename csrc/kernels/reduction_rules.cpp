// Reductions, and the operators that are made of them.
#include <limits>

#include "kernels/geometry.h"
#include "kernels/operator_call.h"
#include "kernels/views.h"

namespace torchscribe::kernels {
namespace {

using c10::ScalarType;
using Call = OperatorCall;

// Stands for an argument that this overload does not have.
constexpr size_t kAbsent = 0;

ScalarType floating_dtype(const Call& call, size_t i) {
  fuse_only_if(c10::isFloatingType(call.dtype(i)));
  return call.dtype(i);
}

bool flag(const Call& call, size_t i) {
  fuse_only_if(call.constant(i) && call.value(i).is_bool());
  return call.value(i).as_bool();
}

// The dimensions of the first argument that argument `i` names. None and an empty list name all.
Axes axes(const Call& call, size_t i, size_t keepdim) {
  const int64_t rank = call.rank(0);
  fuse_only_if(rank > 0 && rank < 64 && (i == kAbsent || call.constant(i)));
  Axes result{.kept = keepdim != kAbsent && flag(call, keepdim)};
  if (i != kAbsent && !call.is_none(i)) {
    const std::optional<c10::DimVector> dims = integers_of(call.value(i));
    fuse_only_if(dims.has_value());
    for (int64_t dim : *dims) {
      dim = wrap_dim(dim, rank);
      fuse_only_if(!result.has(dim));
      result.dims |= uint64_t{1} << dim;
    }
  }
  if (result.dims == 0) result.dims = (uint64_t{1} << rank) - 1;
  return result;
}

// The dtype that an optional argument asks for. Eager may or may not round to a narrow float before it adds up.
ScalarType requested(const Call& call, size_t i, ScalarType otherwise) {
  if (call.is_none(i)) return otherwise;
  fuse_only_if(call.value(i).is(Kind::Dtype));
  const ScalarType dtype = call.value(i).as_dtype();
  fuse_only_if(is_supported(dtype) && dtype != ScalarType::Bool && (!is_reduced(dtype) || dtype == call.dtype(0)));
  return dtype;
}

Expr mean_of(Expr x) { return x.reduce(Op::Add) / x.extent(); }
Expr rsqrt(Expr x) { return x.literal(1) / x.apply(Op::Sqrt); }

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

// Moments

// As a new argument.
size_t means(Call& call, size_t i, ScalarType dtype, uint64_t dims) {
  return call.keep(call.reduced(mean_of(call.operand(i, dtype)), dtype, {dims, true}));
}

// An argument less its mean, as a new argument. The mean is rounded, so these do not quite add up to zero.
size_t deviations(Call& call, size_t i, size_t mean, ScalarType dtype) {
  const Expr x = call.operand(i, dtype);
  return call.keep(call.result(x - call.operand(mean, dtype), dtype));
}

// Takes out what the rounding of the mean put in, so that equal values have no spread, as in eager.
Expr sum_of_squares(Expr deviation) {
  const Expr drift = deviation.reduce(Op::Add);
  const Expr squares = (deviation * deviation).reduce(Op::Add), sum = squares - drift * (drift / deviation.extent());
  const Expr is_zero_or_infinite = squares == squares + squares;
  return is_zero_or_infinite.select(squares, sum.literal(0).apply(Op::Max, sum));
}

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
  const Expr deviation = call.operand(deviations(call, 0, means(call, 0, wide, over.dims), wide), wide);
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

size_t inverse_spread(Call& call, size_t deviation, size_t epsilon, Axes over) {
  const ScalarType dtype = call.dtype(deviation);
  const Expr x = call.operand(deviation, dtype);
  return call.keep(call.reduced(rsqrt(sum_of_squares(x) / x.extent() + call.setting(epsilon, dtype)), dtype, over));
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

// The dtype of a batch whose channels are its second dimension. Eager's result is row-major if the batch is.
ScalarType batch_dtype(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0);
  fuse_only_if(!is_reduced(dtype) && call.rank(0) >= 2);
  call.check([term = call.alias(0)](const Shapes& shapes) {
    return is_row_major(shapes.terms[term]) && !has_channels_last(shapes.terms[term]);
  });
  return dtype;
}

// A view of argument `i` that broadcasts over the batch. It has one element for each channel, or for each of each row.
size_t by_channel(Call& call, size_t i, bool for_each_row = false) {
  fuse_only_if(call.dtype(i) == call.dtype(0) && (for_each_row || call.rank(i) == 1));
  return call.keep(call.view_in_memory(i, call.rank(0), [=, batch = call.alias(0)](Window& w, const Shapes& s) {
    c10::DimVector sizes = s.terms[batch].sizes;
    std::fill(sizes.begin() + 2, sizes.end(), 1);
    if (!for_each_row) sizes[0] = 1;
    fuse_only_if(w.reshape(sizes));
  }));
}

// (x - center) * scale * weight + bias, where the last two may be None.
int32_t normalize_channels(Call& call, size_t center, size_t scale, size_t weight, size_t bias) {
  const ScalarType dtype = call.dtype(0);
  if (!call.is_none(weight)) weight = by_channel(call, weight);
  if (!call.is_none(bias)) bias = by_channel(call, bias);
  Expr x = call.operand(0, dtype);
  x = x - call.operand(center, dtype);
  x = call.operand(call.keep(call.result(x * call.operand(scale, dtype), dtype)), dtype);
  if (!call.is_none(weight)) x = x * call.operand(weight, dtype);
  if (!call.is_none(bias)) x = x + call.operand(bias, dtype);
  return call.result(x, dtype, StrideRule::Contiguous);
}

int32_t batch_norm(Call& call) {
  const ScalarType dtype = batch_dtype(call);
  const Value* epsilon = call.constant(7);
  fuse_only_if(!flag(call, 5) && call.value(6).is_real() && epsilon && epsilon->is_real() && epsilon->as_float() > 0);
  const size_t mean = by_channel(call, 3), variance = by_channel(call, 4);
  const Expr spread = call.operand(variance, dtype);
  return normalize_channels(call, mean, call.keep(call.result(rsqrt(spread + call.setting(7, dtype)), dtype)), 1, 2);
}

int32_t group_norm(Call& call) {
  const ScalarType dtype = batch_dtype(call);
  fuse_only_if(call.constant(1) && call.value(1).is_int() && call.value(1).as_int() > 0);
  const int64_t groups = call.value(1).as_int();
  const size_t grouped = call.keep(call.view_in_memory(0, 3, [groups](Window& w, const Shapes&) {
    fuse_only_if(w.geometry.sizes[1] % groups == 0 && w.reshape({w.geometry.sizes[0], groups, -1}));
  }));
  const Axes over{uint64_t{1} << 2, true};
  const size_t mean = means(call, grouped, dtype, over.dims), deviation = deviations(call, grouped, mean, dtype);
  const size_t drift = means(call, deviation, dtype, over.dims), scale = inverse_spread(call, deviation, 4, over);
  const Expr rounded = call.operand(mean, dtype);
  const size_t center = call.keep(call.result(rounded + call.operand(drift, dtype), dtype));
  const auto repeated = [&](size_t of_groups) {
    const size_t wide = call.keep(call.view(of_groups, 3, [groups, batch = call.alias(0)](Window& w, const Shapes& s) {
      w.expand({-1, -1, s.terms[batch].sizes[1] / groups});
    }));
    return by_channel(call, call.keep(call.result(call.operand(wide, dtype), dtype, StrideRule::Contiguous)), true);
  };
  const size_t centers = repeated(center);
  return normalize_channels(call, centers, repeated(scale), 2, 3);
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
    {"aten::batch_norm", Role::Compound, batch_norm},
    {"aten::group_norm", Role::Compound, group_norm},
    {"aten::logsumexp", Role::Compound, log_sum_exp},
    {"aten::softmax.int", Role::Compound, softmax<false>},
    {"aten::log_softmax.int", Role::Compound, softmax<true>},
};

}  // namespace

std::span<const WideRule> reduction_rules() { return kRules; }

}  // namespace torchscribe::kernels
