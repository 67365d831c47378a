// Reductions, norms and losses, and their derivatives.
#include <algorithm>
#include <numeric>

#include "autodiff/joint.h"
#include "autodiff/steps.h"
#include "autodiff/strides.h"

namespace torchscribe::autodiff {
namespace {

// The argument of that name, which is None if the overload has none.
const Argument& named(const Operator& op, const Arguments& in, std::string_view name) {
  static const Argument none;
  const auto found = std::ranges::find(op.arguments, name, &Operator::Argument::name);
  return found - op.arguments.begin() < std::ssize(in) ? in[found - op.arguments.begin()] : none;
}

Dims last_dims(Traced x, int64_t count) {
  Dims dims(count);
  std::iota(dims.begin(), dims.end(), x.rank() - count);
  return dims;
}

// In ascending order.
Dims dims_of(const Operator& op, const Arguments& in) {
  const Traced x = in[0].tensor();
  if (op.name == "aten::adaptive_avg_pool2d") return last_dims(x, 2);
  const Argument& given = named(op, in, "dim");
  if (given.is_none()) return last_dims(x, x.rank());
  Dims dims;
  for (Size dim : given.sizes()) dims.push_back(wrap_dim(dim.fixed(), x.rank()));
  std::ranges::sort(dims);
  fuse_only_if(!dims.empty() && std::ranges::adjacent_find(dims) == dims.end());
  return dims;
}
Dims dims_of(const Slope& d) { return dims_of(*d.step().op, d.step().arguments); }

Size extent(Traced x, const Dims& dims) {
  Size count = 1;
  for (int64_t dim : dims) count = count * x.size(dim);
  return count;
}

Traced reduce(const Operator& op, const Arguments& in, Derivative* derivative) {
  const Traced x = in[0].tensor();
  fuse_only_if(named(op, in, "dtype").is_none());
  const Argument& keep = named(op, in, "keepdim");
  const bool keeps = op.name == "aten::adaptive_avg_pool2d" || (!keep.is_none() && keep.flag());
  const Dims dims = dims_of(op, in);
  Shape shape;
  for (int64_t dim = 0; dim < x.rank(); ++dim) {
    const bool goes = std::ranges::binary_search(dims, dim);
    if (keeps || !goes) shape.push_back(goes ? Size(1) : x.size(dim));
  }
  const bool counts = op.name.starts_with("aten::sum") && !c10::isFloatingType(x->dtype);
  const Layout layout = x->layout == Layout::Unknown ? Layout::Unknown : Layout::Contiguous;
  return append({&op, in, counts ? c10::kLong : shared_float({x}), shape, Nature::Reduction, layout, derivative});
}

// The result or its gradient, with the rank of the operand.
Traced kept(const Slope& d, Traced reduced) {
  if (reduced.rank() == 0 || reduced.rank() == d.step().arguments[0].tensor().rank()) return reduced;
  for (int64_t dim : dims_of(d)) reduced = unsqueeze(reduced, dim);
  return reduced;
}

Traced of_sum(const Slope& d) { return expand(kept(d, d.g()), d.x()->shape); }
Traced of_mean(const Slope& d) { return of_sum(d) / Argument(extent(d.x(), dims_of(d))); }

Traced mean(Traced x, const Dims& dims) { return reduce(get_operator("aten::mean.dim"), {x, dims, true}, of_mean); }

bool is_exposed(Traced x) { return Trace::current().is_exposed(x.id); }

// Ties share the gradient. Where the operand may be computed again, so is the extreme, which has to be its element.
Traced of_extreme(const Slope& d) {
  d.watch_result();
  const Traced best =
      is_exposed(d.x()) ? kept(d, detach(d.y())) : reduce(*d.step().op, {detach(d.x()), dims_of(d), true}, nullptr);
  const Traced mask = compare("eq", d.x(), best);
  return kept(d, d.g()) / sum(mask, dims_of(d), true) * mask;
}

Traced of_log_sum_exp(const Slope& d) { return kept(d, d.g()) * apply("exp", {d.x() - kept(d, d.y())}); }

Traced of_length(const Slope& d) {
  const Traced length = kept(d, d.y());
  return kept(d, d.g()) * with_row_major_gradient(where(compare("eq", length, 0), 0, d.x() / length));
}

Size freedom(const Operator& op, const Arguments& in) {
  const Argument& given = op.name.ends_with(".correction") ? named(op, in, "correction") : named(op, in, "unbiased");
  fuse_only_if(given.is_none() || given.is(0) || given.is(1));
  return extent(in[0].tensor(), dims_of(op, in)) - (given.is(0) ? 0 : 1);
}

template <bool kRoot>
Traced of_spread(const Slope& d) {
  Traced g = d.g();
  if (kRoot) g = apply("masked_fill.Scalar", {g / (d.y() * 2), compare("eq", d.y(), 0), 0});
  const Argument count = freedom(*d.step().op, d.step().arguments);
  return kept(d, g) * 2 / count * (d.x() - mean(d.x(), dims_of(d)));
}

template <Derivative* kDerivative>
Argument reduction(const Operator& op, const Arguments& in) {
  return reduce(op, in, kDerivative);
}

template <bool kRoot>
Argument spread(const Operator& op, const Arguments& in) {
  fuse_only_if(0 < freedom(op, in));
  return reduce(op, in, of_spread<kRoot>);
}

// Whichever way it is spelled, PyTorch takes it for a vector's norm.
Argument length(const Operator& op, const Arguments& in) {
  const Arguments plain = {in[0], 2, named(op, in, "dim"), named(op, in, "keepdim")};
  const Operator& vector_norm = get_operator("aten::linalg_vector_norm");
  fuse_only_if(op.name != "aten::linalg_norm" || in[1].is_none() || dims_of(vector_norm, plain).size() == 1);
  fuse_only_if(op.name != "aten::linalg_norm" || plain[2].is_none() || plain[2].sizes().size() <= 2);
  return reduce(vector_norm, plain, of_length);
}

// Operators that keep the sizes

Traced like_input(const Operator& op, const Arguments& in, Nature nature, Derivative* derivative) {
  const Traced x = in[0].tensor();
  const Layout layout = x->layout == Layout::Contiguous && x.rank() < 4 ? x->layout : Layout::Unknown;
  // Under autocast, a narrow input meets wide weights.
  Step step{&op, in, shared_float({x}), x->shape, nature, layout, derivative};
  for (StepId id : step.operands()) {
    fuse_only_if(kernels::computed_in(Traced{id}->dtype) == kernels::computed_in(x->dtype));
  }
  return append(std::move(step));
}

Traced of_softmax(const Slope& narrow) {
  const bool is_logarithm = narrow.step().op->name != "aten::softmax.int";
  // Eager's second derivative reads the result and its gradient again, so a later write to either has to show.
  const Traced incoming{Trace::current().base_of(narrow.g().id)};
  if (narrow.is_recorded() && (is_exposed(narrow.y()) || incoming->nature == Nature::Input)) {
    return left_to_eager(is_logarithm ? "aten::_log_softmax_backward_data" : "aten::_softmax_backward_data",
                         {narrow.g(), narrow.y(), narrow[1], narrow.g()->dtype}, narrow.y());
  }
  if (narrow.is_recorded()) narrow.y()->stays_inside = incoming->stays_inside = true;
  const Slope d = narrow.widened();
  const Dims dim = {wrap_dim(d[1].integer(), d.g().rank())};
  if (is_logarithm) return row_major(d.g() - apply("exp", {d.y()}) * sum(d.g(), dim, true));
  const Traced g = with_row_major_gradient(d.g());
  return row_major(d.y() * (g - sum(g * d.y(), dim, true)));
}

Argument softmax(const Operator& op, const Arguments& in) {
  wrap_dim(in[1].integer(), in[0].tensor().rank());
  fuse_only_if(in[2].is_none() || in[2].constant.is(Kind::Dtype));
  const Traced x = in[2].is_none() ? in[0].tensor() : cast(in[0].tensor(), in[2].constant.as_dtype());
  return like_input(op, {x, in[1]}, Nature::Reduction, of_softmax);
}

Argument epsilon_of(const Operator& op, const Arguments& in) {
  const Argument& given = named(op, in, "eps");
  return !given.is_none() ? given : in[0].tensor()->dtype == c10::kFloat ? 0x1p-23 : 0x1p-52;
}

// The mean of each row, and the inverse of its spread.
StepIds statistics_of(Traced x, const Operator& op, const Arguments& in) {
  const Dims dims = last_dims(x, std::ssize(in[1].sizes()));
  const Traced center = mean(x, dims), deviation = op.name == "aten::layer_norm" ? x - center : x;
  return {center.id, apply("rsqrt", {mean(deviation * deviation, dims) + epsilon_of(op, in)}).id};
}

// Eager's second derivative takes the statistics for constants, which shows in its third. Only its own node does alike.
Traced of_recorded_layer_norm(const Slope& d) {
  const Traced x = saved_or_stand_in(d, 0, {0, 2}).tensor();
  const bool are_saved = is_exposed(d.step().arguments[0].tensor()) && (d.asked[0] || d.asked[2]);
  Step statistic{&get_operator("aten::native_layer_norm"), {detach(x), d[1], {}, {}, d[4]}, x->dtype, x->shape};
  std::fill(statistic.shape.end() - std::ssize(d[1].sizes()), statistic.shape.end(), 1);
  const auto result = [&](int32_t which) {
    if (are_saved) return row_major(Traced{d.step().statistics[which - 1]});
    return statistic.result = which, append(statistic);
  };
  const Argument weight = saved_or_stand_in(d, 2, {0}), bias = saved_or_stand_in(d, 3, {});
  return from_joint_operator(d, "aten::native_layer_norm_backward",
                             {d.g(), x, d[1], result(1), result(2), weight, bias}, {0, 2, 3});
}

// A saved inverse root mean square, with the derivatives that it has as a function of `x`. Its value stays as it is.
Traced following(Traced x, Traced scale, const Dims& dims) {
  const Traced fixed = detach(x), moved = (x - fixed) * scale;
  return scale * apply("rsqrt", {mean(moved * (moved + fixed * scale * 2), dims) + 1});
}

// The statistics are computed again, which costs less than to save them, unless the row may have been overwritten.
Traced of_row_norm(const Slope& narrow) {
  const Slope d = narrow.widened();
  for (const Argument& operand : d.step().arguments) d.watch(operand);
  const bool centers = d.step().op->name == "aten::layer_norm";
  if (centers && d.is_recorded()) return of_recorded_layer_norm(d);
  if (d.wanted == 3) return sum_to(d.g(), d[1].sizes());
  const Dims dims = last_dims(d.g(), std::ssize(d[1].sizes()));
  const bool are_saved = is_exposed(d.step().arguments[0].tensor());
  const StepIds statistics = are_saved ? d.step().statistics : statistics_of(d.x(), *d.step().op, d.step().arguments);
  const Traced center{statistics[0]}, measured_scale{statistics[1]};
  const Traced scale = are_saved && d.is_recorded() ? following(d.x(), measured_scale, dims) : measured_scale;
  const Traced unit = (centers ? d.x() - center : d.x()) * scale;
  if (d.wanted == 2) return d.g() * unit;
  const Traced g = d[2].is_none() ? d.g() : d.g() * d[2];
  if (!centers || !Trace::current().device.is_cpu())
    return row_major(((centers ? g - mean(g, dims) : g) - unit * mean(g * unit, dims)) * scale);
  // Eager's CPU kernel measures a row from zero, which cancels badly. Only a row whose gradient holds an infinity is
  // measured so here, since that decides which of its elements are NaN.
  const Traced level = mean(g, dims);
  const Traced offset = where(apply("isinf", {level}), center, 0);
  const Traced measured = (d.x() - (center - offset)) * scale, shift = offset * scale;
  const Traced tilt = mean(g * measured, dims) - shift * level;
  return row_major((g - (level - shift * tilt) - measured * tilt) * scale);
}

Argument row_norm(const Operator& op, const Arguments& in) {
  const Traced x = in[0].tensor();
  const Shape row = in[1].sizes();
  fuse_only_if(!row.empty() && std::ssize(row) <= x.rank() && std::equal(row.rbegin(), row.rend(), x->shape.rbegin()));
  for (const Argument& weight : std::span(in).subspan(2))
    fuse_only_if(!weight.is_tensor() || weight.tensor()->shape == row);
  fuse_only_if(op.name == "aten::layer_norm" || !kernels::is_reduced(x->dtype));  // releases round it differently
  if (op.name == "aten::layer_norm" || !Trace::current().device.is_cpu()) {
    StepIds statistics = statistics_of(cast(detach(x), kernels::computed_in(x->dtype)), op, in);
    const Traced result = like_input(op, in, Nature::Reduction, of_row_norm);
    result->statistics = std::move(statistics);
    return result;
  }
  // Eager has no kernel for it there, and takes these steps.
  shared_float(in);
  const Traced squares = mean(apply("pow.Tensor_Scalar", {x, 2}), last_dims(x, std::ssize(row)));
  const Traced unit = x * apply("rsqrt", {squares + epsilon_of(op, in)});
  const Traced result = in[2].is_none() ? unit : unit * in[2];
  result->is_hidden = true;
  return in_format_of(x, result);
}

Traced of_recorded_batch_norm(const Slope& d) {
  const Argument x = saved_or_stand_in(d, 0, {1}), weight = saved_or_stand_in(d, 1, {0});
  const Argument center = saved_or_stand_in(d, 3, {1}), variance = saved_or_stand_in(d, 4, {0, 1});
  const Arguments arguments = {d.g(), x,   weight, center, variance, center, apply("rsqrt", {variance + d[7]}),
                               false, d[7]};
  return from_joint_operator(d, "aten::native_batch_norm_backward", arguments, {0, 1, 2});
}

Traced of_batch_norm(const Slope& narrow) {
  const Slope d = narrow.widened();
  for (size_t i : {0, 1, 3, 4}) d.watch(d.step().arguments[i]);
  if (d.is_recorded()) return of_recorded_batch_norm(d);
  Shape shape(d.g().rank() - 1, 1);
  shape[0] = d.g().size(1);
  const auto by_channel = [&](Traced values) { return reshape(values, shape); };
  const auto total = [&](Traced all) { return reshape(sum_to(all, shape), {shape[0]}); };
  if (d.wanted == 2) return total(d.g());
  const Traced scale = apply("rsqrt", {d[4] + d[7]});
  if (d.wanted == 1) return total(d.g() * (d.x() - by_channel(d.x(3)))) * scale;
  const Traced gradient = d.g() * by_channel(d[1].is_none() ? scale : scale * d[1]);
  return in_format_of(d.step().arguments[0].tensor(), gradient);
}

Argument batch_norm(const Operator& op, const Arguments& in) {
  const Traced x = in[0].tensor();
  fuse_only_if(x.rank() >= 2 && !in[3].tensor()->tracked && !in[4].tensor()->tracked);
  for (size_t i = 1; i <= 4; ++i) fuse_only_if(in[i].is_none() || in[i].tensor()->shape == Shape{x.size(1)});
  return like_input(op, in, Nature::Pointwise, of_batch_norm);
}

Traced of_squared_error(const Slope& narrow) {
  if (narrow.is_recorded()) {
    const Traced x = narrow.x(narrow.wanted);
    return left_to_eager("aten::mse_loss_backward", {narrow.g(), x, narrow.x(1 - narrow.wanted), narrow[2]}, x);
  }
  const Slope d = narrow.widened();
  const Traced twice = (d.x(d.wanted) - d.x(1 - d.wanted)) * 2;
  return row_major((d[2].is(1) ? twice / Argument(product_of(twice->shape)) : twice) * d.g());
}

Argument squared_error(const Operator& op, const Arguments& in) {
  const Traced x = in[0].tensor();
  const int64_t reduction = in[2].integer();
  fuse_only_if(x->shape == in[1].tensor()->shape && reduction >= 0 && reduction <= 2);
  return append({&op, in, shared_float(in), reduction ? Shape() : x->shape, Nature::Reduction, Layout::Unknown,
                 of_squared_error});
}

// Which nodes they take

bool keeps_dtype(const Function&, const Node& node) {
  return node.inputs.back().is_constant() && node.inputs.back().constant().is_none();
}

bool is_euclidean(const Function& function, const Node& node) {
  const bool is_plain = node.op->arguments.back().name != "dtype" || keeps_dtype(function, node);
  const Argument order = node.inputs[1].constant();
  return is_plain && node.inputs[1].is_constant() && (order.is_none() || order.is(2));
}

bool evaluates(const Function&, const Node& node) { return same_constant(node.inputs[5].constant(), false); }

bool pools_to_one(const Function& function, const Node& node) {
  const std::optional<c10::DimVector> sizes = kernels::integers_of(node.inputs[1].constant());
  return sizes && std::ranges::count(*sizes, 1) == std::ssize(*sizes) && node.inputs[0].is_var() &&
         function.variables[node.inputs[0].var()].facts.rank() >= 3;
}

const Rule kRules[] = {
    {"aten::sum", Part::Computation, reduction<of_sum>, keeps_dtype},
    {"aten::sum.dim_IntList", Part::Computation, reduction<of_sum>, keeps_dtype},
    {"aten::mean", Part::Computation, reduction<of_mean>, keeps_dtype},
    {"aten::mean.dim", Part::Computation, reduction<of_mean>, keeps_dtype},
    {"aten::adaptive_avg_pool2d", Part::Computation, reduction<of_mean>, pools_to_one},
    {"aten::amax", Part::Computation, reduction<of_extreme>},
    {"aten::amin", Part::Computation, reduction<of_extreme>},
    {"aten::logsumexp", Part::Computation, reduction<of_log_sum_exp>},
    {"aten::linalg_vector_norm", Part::Computation, length, is_euclidean},
    {"aten::linalg_norm", Part::Computation, length, is_euclidean},
    {"aten::norm.ScalarOpt_dim", Part::Computation, length, is_euclidean},
    {"aten::var", Part::Computation, spread<false>},
    {"aten::var.dim", Part::Computation, spread<false>},
    {"aten::var.correction", Part::Computation, spread<false>},
    {"aten::std", Part::Computation, spread<true>},
    {"aten::std.dim", Part::Computation, spread<true>},
    {"aten::std.correction", Part::Computation, spread<true>},

    {"aten::softmax.int", Part::Computation, softmax},
    {"aten::log_softmax.int", Part::Computation, softmax},
    {"aten::layer_norm", Part::Computation, row_norm},
    {"aten::rms_norm", Part::Computation, row_norm},
    {"aten::batch_norm", Part::Computation, batch_norm, evaluates},
    {"aten::mse_loss", Part::Computation, squared_error},
};

}  // namespace

std::span<const Rule> reduction_rules() { return kRules; }

Traced sum(Traced x, const Dims& dims, bool keep) {
  return reduce(get_operator("aten::sum.dim_IntList"), {x, dims, keep}, of_sum);
}

// A kernel folds neighbouring dimensions, so each run of them is a sum of its own, the innermost first.
Traced sum_to(Traced x, const Shape& shape) {
  const int64_t added = x.rank() - std::ssize(shape);
  Dims run;
  for (int64_t dim = x.rank(); dim-- > added;) {
    if (x.size(dim) == 1) continue;
    if (shape[dim - added] == 1) {
      run.insert(run.begin(), dim);
    } else if (!run.empty()) {
      x = sum(x, std::exchange(run, {}), true);
    }
  }
  if (!run.empty()) x = sum(x, run, true);
  Dims leading(added);
  std::iota(leading.begin(), leading.end(), 0);
  return added ? sum(x, leading, false) : x;
}

}  // namespace torchscribe::autodiff
