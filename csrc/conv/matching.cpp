#include "conv/matching.h"

#include <algorithm>
#include <cmath>

#include "ir/pointwise.h"
#include "layers/plain.h"

namespace torchscribe::conv {
namespace {

using Kind = Operation::Kind;
using Strides = Operation::Strides;
using dense::Combination;
using Pair = std::array<int64_t, 2>;

// For a size, stride or padding. Products of a few of them cannot overflow.
constexpr int64_t kLargestSetting = 1 << 12;

// Each reader notes it if an argument is not of the form asked for, and then returns something harmless.
class Matcher {
 public:
  Matcher(const Function& function, const Node& node, bool flat) : function_(function), node_(node), flat_(flat) {}

  std::optional<Match> run() {
    std::string name = node_.op->name.substr(std::size("aten::") - 1);
    const size_t end = std::min(name.find('.'), name.size());
    operation_.in_place = name[end - 1] == '_';
    if (operation_.in_place) name.erase(end - 1, 1);
    if (!node_.inputs[0].is_var()) return std::nullopt;
    match_.operands = {node_.inputs[0].var()};
    if (!read_layer(name) && !read_activation(name) && !read_arithmetic(name)) return std::nullopt;
    return valid_ ? std::optional(std::move(match_)) : std::nullopt;
  }

 private:
  int rank() const { return flat_ ? 3 : 4; }

  bool read_layer(std::string_view name) {
    if (is_convolution(node_, rank() - 2)) {
      name.starts_with("conv_transpose") ? read_transposed_convolution() : read_convolution();
    } else if (name == "batch_norm") {
      read_batch_norm();
    } else if (name == "cat") {
      operation_.kind = Kind::Concatenate;
      const Value& dim = constant("dim");
      require(dim.is_int() && (dim.as_int() == 1 || dim.as_int() == 1 - rank()));
    } else if (flat_) {
      return false;
    } else if (name == "max_pool2d" || name == "avg_pool2d") {
      read_pooling(name == "max_pool2d");
    } else if (name == "adaptive_avg_pool2d") {
      operation_.kind = Kind::AdaptivePool;
      set(&dense::Axis::size, pair("output_size", 1));
    } else if (name == "mean.dim") {
      operation_.kind = Kind::AdaptivePool;
      operation_.strides = Strides::Contiguous;
      const Pair dims = pair("dim", -2);
      const auto has = [&](int dim) { return std::ranges::count(dims, dim) + std::ranges::count(dims, dim - 4) == 1; };
      require(has(2) && has(3) && flag("keepdim") && constant("dtype").is_none());
    } else if (name == "upsample_nearest2d.vec") {
      read_upsampling();
    } else {
      return false;
    }
    return true;
  }

  bool read_filter(bool transposed) {
    operation_.kind = Kind::Convolve;
    const TensorFacts& facts = function_.variables[match_.operands[0]].facts;
    const Value &given = frozen("weight"), &groups = constant("groups");
    require(facts.rank().value_or(rank()) == rank() && facts.dtype.value_or(c10::kFloat) == c10::kFloat);
    if (!require(layers::plain_tensor(given) && given.as_tensor().dim() == rank() && groups.is_int())) return false;
    const at::Tensor& weight = match_.weight = given.as_tensor();
    match_.groups = groups.as_int();
    const Pair size = {flat_ ? 1 : weight.size(2), weight.size(-1)};
    set(&dense::Axis::size, size);
    // Other strides have a say in those of the result, which is worked out for plain 2-d convolutions only.
    if (flat_ || transposed) require(weight.is_contiguous() && weight.stride(1) == size[0] * size[1]);
    return require(match_.groups > 0 && weight.size(0) % match_.groups == 0);
  }

  void read_convolution() {
    if (!read_filter(/*transposed=*/false)) return;
    const Value& padding = constant("padding");
    const int64_t outputs = match_.weight.size(0);
    match_.affine = {std::vector(outputs, 1.0), per_channel("bias", outputs, 0)};
    set(&dense::Axis::stride, pair("stride", 1));
    set(&dense::Axis::dilation, pair("dilation", 1));
    if (!padding.is_str()) return set(&dense::Axis::padding, pair("padding", 0));
    if (padding.as_str() == "valid") return;
    for (dense::Axis* axis : {&operation_.y, &operation_.x}) {
      const int64_t total = axis->dilation * (axis->size - 1);
      require(padding.as_str() == "same" && axis->stride == 1 && total % 2 == 0);
      axis->padding = total / 2;
    }
  }

  // Each pixel that a position spreads to must get the same number of taps.
  void read_transposed_convolution() {
    if (!read_filter(/*transposed=*/true)) return;
    const Pair stride = pair("stride", 1), padding = pair("padding", 0), extra = pair("output_padding", 0);
    require(match_.groups == 1 && pair("dilation", 1) == Pair{1, 1});
    Operation& interleaving = match_.interleaving.emplace(Operation{.kind = Kind::Interleave});
    for (int dim = 0; dim < 2; ++dim) {
      dense::Axis& axis = dim ? operation_.x : operation_.y;
      if (!require(axis.size % stride[dim] == 0 && extra[dim] <= padding[dim] && extra[dim] < stride[dim])) return;
      axis.size /= stride[dim];
      axis.padding = axis.size - 1;
      (dim ? interleaving.x : interleaving.y) = {padding[dim] - extra[dim], stride[dim], padding[dim]};
    }
    const std::vector<double> bias = per_channel("bias", match_.weight.size(1), 0);
    for (int64_t pixel = 0; pixel < stride[0] * stride[1]; ++pixel) {
      match_.affine.offsets.insert(match_.affine.offsets.end(), bias.begin(), bias.end());
    }
    match_.affine.factors.resize(match_.affine.offsets.size(), 1);
  }

  void read_batch_norm() {
    const Value& means = frozen("running_mean");
    if (!require(layers::plain_tensor(means) && frozen("running_var").is_tensor() && !flag("training"))) return;
    const int64_t channels = means.as_tensor().numel();
    const std::vector<double> mean = per_channel("running_mean", channels, 0),
                              variance = per_channel("running_var", channels, 1);
    Affine& affine = match_.affine = {per_channel("weight", channels, 1), per_channel("bias", channels, 0)};
    const double epsilon = number("eps");
    require(epsilon >= 0 && constant("momentum").is_real() && constant("cudnn_enabled").is_bool());
    for (int64_t c = 0; c < channels; ++c) {
      affine.factors[c] /= std::sqrt(variance[c] + epsilon);
      affine.offsets[c] -= mean[c] * affine.factors[c];
    }
    combine(Combination::Affine, Strides::Normalized, affine);
    operation_.channels = channels;
  }

  void read_pooling(bool maximum) {
    operation_.kind = maximum ? Kind::MaxPool : Kind::AveragePool;
    const Value& stride = constant("stride");
    const bool strided = !stride.is(torchscribe::Kind::Tuple) || !stride.as_tuple().items.empty();
    set(&dense::Axis::size, pair("kernel_size", 1));
    set(&dense::Axis::stride, pair(strided ? "stride" : "kernel_size", 1));
    set(&dense::Axis::padding, pair("padding", 0));
    require(2 * operation_.y.padding <= operation_.y.size && 2 * operation_.x.padding <= operation_.x.size);
    operation_.ceil_mode = flag("ceil_mode");
    if (maximum) return set(&dense::Axis::dilation, pair("dilation", 1));
    operation_.counts_padding = flag("count_include_pad");
    require(constant("divisor_override").is_none());
  }

  // Eager finds the source pixel with a float32 reciprocal, which is exact for powers of two only.
  void read_upsampling() {
    operation_.kind = Kind::Upsample;
    const Value& scales = constant("scale_factors");
    require(constant("output_size").is_none());
    if (!require(scales.is_sequence() && scales.as_sequence().items.size() == 2)) return;
    Pair factors = {1, 1};
    for (int dim = 0; dim < 2; ++dim) {
      const Value& scale = scales.as_sequence().items[dim];
      if (!require(scale.is_real())) return;
      while (factors[dim] < std::min<double>(scale.as_float(), kLargestSetting)) factors[dim] *= 2;
      require(factors[dim] == scale.as_float());
    }
    set(&dense::Axis::stride, factors);
  }

  bool read_activation(std::string_view name) {
    operation_.kind = Kind::Activate;
    operation_.strides = Strides::Pointwise;
    if (const std::optional<EpilogueForm> form = epilogue_form(node_)) {
      operation_.activation = {form->activation, form->low, form->high};
      if (form->keeps_strides) operation_.strides = Strides::OfOperand;
    } else if (name == "leaky_relu") {
      combine(Combination::Leaky, Strides::Pointwise, {{number("negative_slope")}});
    } else if (name == "prelu") {
      const int64_t slopes = layers::plain_tensor(frozen("weight")) ? frozen("weight").as_tensor().numel() : 0;
      require(slopes > 0);
      combine(Combination::Leaky, Strides::OfOperand, {per_channel("weight", slopes, 0)});
      operation_.channels = slopes > 1 ? slopes : 0;
    } else {
      return false;
    }
    return true;
  }

  bool read_arithmetic(std::string_view name) {
    const bool adds = name == "add.Tensor", subtracts = name == "sub.Tensor", divides = name == "div.Tensor";
    if (!adds && !subtracts && !divides && name != "mul.Tensor") return false;
    if (adds || subtracts) require(number("alpha") == 1);
    if (const Operand& other = operand("other"); other.is_var()) {
      require(!divides && function_.type_of(other).within(Type::of(torchscribe::Kind::Tensor)));
      match_.operands.push_back(other.var());
      combine(adds ? Combination::Add : subtracts ? Combination::Subtract : Combination::Multiply, Strides::Pointwise);
    } else if (const double value = number("other"); adds || subtracts) {
      combine(Combination::Affine, Strides::WithScalar, {{1}, {adds ? value : -value}});
    } else {
      combine(divides ? Combination::Divide : Combination::Multiply, Strides::WithScalar, {{value}});
    }
    return true;
  }

  void combine(Combination combination, Strides strides, const Affine& constants = {}) {
    const auto convert = [&](const std::vector<double>& values) {
      std::vector<float> floats(values.begin(), values.end());
      require(std::ranges::all_of(floats, [](float value) { return std::isfinite(value); }));
      if (!floats.empty()) floats.resize(floats.size() + dense::kMostLanes);
      return floats;
    };
    operation_.kind = Kind::Combine;
    operation_.combination = combination;
    operation_.strides = strides;
    operation_.factors = convert(constants.factors);
    operation_.offsets = convert(constants.offsets);
  }

  void set(int64_t dense::Axis::* setting, Pair values) {
    operation_.y.*setting = values[0];
    operation_.x.*setting = values[1];
  }

  bool require(bool condition) { return valid_ &= condition; }

  const Operand& operand(std::string_view name) const {
    const auto& arguments = node_.op->arguments;
    return node_.inputs.at(std::ranges::find(arguments, name, &Operator::Argument::name) - arguments.begin());
  }

  const Value& constant(std::string_view name) {
    require(operand(name).is_constant());
    return operand(name).constant();
  }

  // None if the argument is not a frozen tensor.
  const Value& frozen(std::string_view name) const {
    const Operand& argument = operand(name);
    return argument.is_var() ? function_.variables[argument.var()].constant : argument.constant();
  }

  bool flag(std::string_view name) { return require(constant(name).is_bool()) && constant(name).as_bool(); }

  double number(std::string_view name) {
    const Value& value = constant(name);
    return require(value.is_int() || value.is_float()) ? value.as_float() : 0;
  }

  // For the height of a flat tensor it gives `least`, the value that does nothing.
  Pair pair(std::string_view name, int64_t least) {
    const Value& value = constant(name);
    const std::vector<Value> items = value.is_sequence() ? value.as_sequence().items : std::vector(rank() - 2, value);
    const auto fits = [&](const Value& item) {
      return item.is_int() && item.as_int() >= least && item.as_int() <= kLargestSetting;
    };
    if (!require(std::ssize(items) == rank() - 2 && std::ranges::all_of(items, fits))) return {1, 1};
    return {flat_ ? least : items[0].as_int(), items.back().as_int()};
  }

  std::vector<double> per_channel(std::string_view name, int64_t channels, double absent) {
    std::vector<double> values(channels, absent);
    const Value& value = frozen(name);
    if (operand(name).is_constant() && value.is_none()) return values;
    if (!require(layers::plain_tensor(value) && value.as_tensor().sizes() == c10::IntArrayRef(channels))) return values;
    const float* data = value.as_tensor().const_data_ptr<float>();
    const int64_t stride = value.as_tensor().stride(0);
    for (int64_t c = 0; c < channels; ++c) values[c] = data[c * stride];
    return values;
  }

  const Function& function_;
  const Node& node_;
  const bool flat_;
  Match match_{};
  Operation& operation_ = match_.operation;
  bool valid_ = true;
};

}  // namespace

bool is_convolution(const Node& node, int dimensions) {
  const std::string_view name = std::string_view(node.op->name).substr(0, node.op->name.find('.'));
  return dimensions == 1 ? name == "aten::conv1d" || name == "aten::conv_transpose1d"
                         : name == "aten::conv2d" || name == "aten::conv_transpose2d";
}

std::optional<Match> match(const Function& function, const Node& node, bool flat) {
  const bool candidate =
      node.op->is_dispatched() && node.op->name_space() == "aten" && !node.inputs.empty() && node.outputs.size() == 1;
  return candidate ? Matcher(function, node, flat).run() : std::nullopt;
}

}  // namespace torchscribe::conv
