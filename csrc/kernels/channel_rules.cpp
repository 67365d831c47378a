// Norms and activations that tell the channels of a batch apart.
#include "kernels/geometry.h"
#include "kernels/moments.h"
#include "kernels/views.h"

namespace torchscribe::kernels {
namespace {

using c10::ScalarType;
using Call = OperatorCall;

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
size_t by_channel(Call& call, size_t i, ScalarType dtype, bool for_each_row = false) {
  fuse_only_if(call.dtype(i) == dtype && (for_each_row || call.rank(i) == 1));
  return call.keep(call.view_in_memory(i, call.rank(0), [=, batch = call.alias(0)](Window& w, const Shapes& s) {
    c10::DimVector sizes = s.terms[batch].sizes;
    std::fill(sizes.begin() + 2, sizes.end(), 1);
    if (!for_each_row) sizes[0] = 1;
    fuse_only_if(w.reshape(sizes));
  }));
}

// (x - center) * scale * weight + bias, where the last two may be None and are otherwise of the dtype `given`.
int32_t normalize_channels(Call& call, size_t center, size_t scale, size_t weight, size_t bias, ScalarType given,
                           StrideRule rule = StrideRule::Contiguous) {
  const ScalarType dtype = call.dtype(0), wide = computed_in(dtype);
  if (!call.is_none(weight)) weight = by_channel(call, weight, given);
  if (!call.is_none(bias)) bias = by_channel(call, bias, given);
  Expr x = call.operand(0, wide);
  x = x - call.operand(center, wide);
  x = call.operand(call.keep(call.result(x * call.operand(scale, wide), wide, StrideRule::Preserve)), wide);
  if (!call.is_none(weight)) x = x * call.operand(weight, wide);
  if (!call.is_none(bias)) x = x + call.operand(bias, wide);
  return call.result(x, dtype, rule);
}

// Eager computes narrow floats in float32, with parameters of either dtype, and keeps the channels where they are.
ScalarType parameters_on_cuda(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0), given = floating_dtype(call, 3);
  fuse_only_if(call.rank(0) >= 2 && (given == dtype || given == computed_in(dtype)));
  call.check([term = call.alias(0)](const Shapes& shapes) {
    const Geometry& batch = shapes.terms[term];
    if (!has_channels_last(batch)) return batch.strides == row_major_geometry(batch.sizes).strides;
    return batch.strides == channels_last_geometry(batch.sizes).strides && !is_row_major(batch);
  });
  return given;
}

int32_t batch_norm(Call& call) {
  const bool on_cuda = call.target() == Target::Cuda;
  const ScalarType given = on_cuda ? parameters_on_cuda(call) : batch_dtype(call), wide = computed_in(given);
  const Value* epsilon = call.constant(7);
  fuse_only_if(!flag(call, 5) && call.value(6).is_real() && epsilon && epsilon->is_real() && epsilon->as_float() > 0);
  const size_t mean = by_channel(call, 3, given), variance = by_channel(call, 4, given);
  const Expr spread = call.operand(variance, wide);
  const size_t scale = call.keep(call.result(rsqrt(spread + call.setting(7, wide)), wide));
  return normalize_channels(call, mean, scale, 1, 2, given, on_cuda ? StrideRule::Preserve : StrideRule::Contiguous);
}

// Normalises each row's channels in so many groups, or each alone for 0. The weight and the bias follow one another.
int32_t normalize_groups(Call& call, int64_t count, size_t weight, size_t epsilon) {
  const ScalarType dtype = batch_dtype(call);
  const auto groups_in = [count, batch = call.alias(0)](const Shapes& s) {
    return count > 0 ? count : s.terms[batch].sizes[1];
  };
  const size_t grouped = call.keep(call.view_in_memory(0, 3, [=](Window& w, const Shapes& s) {
    fuse_only_if(w.geometry.sizes[1] % groups_in(s) == 0 && w.reshape({w.geometry.sizes[0], groups_in(s), -1}));
  }));
  const Axes over{uint64_t{1} << 2, true};
  const size_t mean = means(call, grouped, dtype, over.dims), deviation = deviations(call, grouped, mean, dtype);
  const size_t drift = means(call, deviation, dtype, over.dims), scale = inverse_spread(call, deviation, epsilon, over);
  const Expr rounded = call.operand(mean, dtype);
  const size_t center = call.keep(call.result(rounded + call.operand(drift, dtype), dtype));
  const auto repeated = [&](size_t of_groups) {
    const size_t wide = call.keep(call.view(of_groups, 3, [=, batch = call.alias(0)](Window& w, const Shapes& s) {
      w.expand({-1, -1, s.terms[batch].sizes[1] / groups_in(s)});
    }));
    return by_channel(call, call.keep(call.result(call.operand(wide, dtype), dtype, StrideRule::Contiguous)), dtype,
                      true);
  };
  const size_t centers = repeated(center);
  return normalize_channels(call, centers, repeated(scale), weight, weight + 1, dtype);
}

int32_t group_norm(Call& call) {
  fuse_only_if(call.constant(1) && call.value(1).is_int() && call.value(1).as_int() > 0);
  return normalize_groups(call, call.value(1).as_int(), 2, 4);
}

int32_t instance_norm(Call& call) {
  const Value* epsilon = call.constant(7);
  fuse_only_if(flag(call, 5) && call.value(6).is_real() && epsilon && epsilon->is_real() && epsilon->as_float() > 0);
  return normalize_groups(call, 0, 1, 7);
}

bool keeps_no_statistics(const Node& node) { return node.inputs[3].is_constant() && node.inputs[4].is_constant(); }

int32_t prelu(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0);
  fuse_only_if(call.dtype(1) == dtype && call.rank(0) >= 2 && call.rank(1) == 1);
  const size_t slopes =
      call.keep(call.view_in_memory(1, call.rank(0), [batch = call.alias(0)](Window& w, const Shapes& s) {
        const Geometry& whole = s.terms[batch];
        fuse_only_if(w.geometry.sizes[0] == 1 || w.geometry.sizes[0] == whole.sizes[1]);
        while (w.geometry.rank() < whole.rank() - 1) w.unsqueeze(-1);
        w.unsqueeze(0);
      }));
  const Expr x = call.operand(0, dtype);
  return call.result((x.literal(0) < x).select(x, x * call.operand(slopes, dtype)), dtype, StrideRule::Preserve);
}

int32_t gated_linear_unit(Call& call) {
  const ScalarType dtype = floating_dtype(call, 0);
  fuse_only_if(call.constant(1) && call.value(1).is_int());
  const auto half = [&](int64_t which) {
    return call.keep(call.view(0, call.rank(0),
                               [which, dim = wrap_dim(call.value(1).as_int(), call.rank(0))](Window& w, const Shapes&) {
                                 const int64_t size = w.geometry.sizes[dim];
                                 fuse_only_if(size % 2 == 0);
                                 w.narrow(dim, which * size / 2, size / 2);
                               }));
  };
  const size_t values = half(0), gates = half(1);
  const Expr x = call.operand(values, dtype), one = x.literal(1);
  return call.result(x * (one / (one + (-call.operand(gates, dtype)).apply(Op::Exp))), dtype);
}

const WideRule kRules[] = {
    {"aten::batch_norm", Role::Compound, batch_norm},
    {"aten::group_norm", Role::Compound, group_norm},
    {"aten::instance_norm", Role::Compound, instance_norm, keeps_no_statistics},
    {"aten::prelu", Role::Compound, prelu},
    {"aten::glu", Role::Compound, gated_linear_unit},
};

}  // namespace

std::span<const WideRule> channel_rules() { return kRules; }

}  // namespace torchscribe::kernels
