// The dtypes, devices and sizes of the results of aten's operators, for plain tensors and with autocast off.
// Nothing is known of an operator that has no rule. A wrong rule is a wrong program, so each leaves out what is in
// doubt.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 loses track of an optional vector
#endif

#include <ATen/core/function_schema.h>
#include <c10/core/Device.h>
#include <c10/core/Layout.h>
#include <c10/core/ScalarType.h>

#include <algorithm>
#include <unordered_map>

#include "ir/pointwise.h"
#include "passes/tensor_call.h"

namespace torchscribe {
namespace {

using namespace tensor_rules;

// Elementwise operators

Dtype pointwise_dtype(const Call& in, PointwiseRow::Gives gives) {
  using enum PointwiseRow::Gives;
  switch (gives) {
    case Promoted: return promote_arguments(in);
    case PromotedIfFloat: return is_float(in.tensors[0]->dtype) ? promote_arguments(in) : std::nullopt;
    case Floating: return to_float(in, promote_arguments(in));
    case Quotient:
      if (in["rounding_mode"].is_none()) return pointwise_dtype(in, Floating);
      return in["rounding_mode"].constant ? promote_arguments(in) : std::nullopt;
    case SharedFloat: return if_float(shared_dtype(in));
    case OwnDtype: return in.self().dtype;
    case Bool: return at::kBool;
    case AsAsked: break;
  }
  return std::nullopt;
}

Outcome pointwise(const Call& in) { return in.gives(pointwise_dtype(in, in.op.row->gives), broadcast_all(in)); }
Outcome like_self(const Call& in) { return in.reshaped(in.self().sizes); }
Outcome like_float_self(const Call& in) { return in.gives(if_float(in.self().dtype), in.self().sizes); }

Outcome dropout(const Call& in) {
  const Fact& p = in["p"];
  bool valid = p.constant && p.constant->is_real() && p.constant->as_float() >= 0 && p.constant->as_float() <= 1;
  return valid && in["train"].as_bool() == false ? idle(in.self()) : like_self(in);
}

Outcome convert(const Call& in) {
  const Fact& self = in.self();
  const Fact& model = in.has("other") ? in["other"] : self;
  Fact result = tensor_fact(requested_dtype(in, model.dtype), requested_device(in, model.device), self.sizes);
  bool unchanged =
      self.dtype && result.dtype == self.dtype && !self.device.is_none() && same_constant(result.device, self.device);
  auto is_off = [&](std::string_view flag) { return in[flag].is_none() || in[flag].as_bool() == false; };
  bool may_return_self = in.name != "_to_copy" && is_off("copy") && is_off("non_blocking") && is_off("pin_memory");
  return unchanged && may_return_self && in["memory_format"].is_none() ? idle(self) : known(std::move(result));
}

// Factories

Outcome factory(const Call& in) {
  Dtype dtype = in.default_dtype;
  Value device = c10::Device(at::kCPU);
  if (!in.tensors.empty()) {
    dtype = in.self().dtype, device = in.self().device;
  } else if (in.has("fill_value")) {
    const Fact* fill[] = {&in["fill_value"]};
    dtype = promote(in, fill);
  }
  Shape sizes = in.has("size") ? sizes_from(in["size"]) : in.self().sizes;
  return known(tensor_fact(requested_dtype(in, dtype), requested_device(in, device), std::move(sizes)));
}

Outcome arange(const Call& in) {
  const Fact* bounds[] = {&in["start"], &in["end"], &in["step"]};
  if (!in.tensors.empty()) return {};
  Dtype natural = promote(in, bounds), dtype = requested_dtype(in, natural == at::kBool ? std::nullopt : natural);
  bool counts =
      (in["start"].is_none() || in["start"].as_int() == 0) && (in["step"].is_none() || in["step"].as_int() == 1);
  Size size = counts && natural == at::kLong ? in["end"].as_size() : kUnknownSize;
  return known(tensor_fact(dtype, requested_device(in, c10::Device(at::kCPU)), std::vector{size}));
}

// Views

Outcome reshape(const Call& in) {
  if (in.has("dtype")) return {};
  Shape sizes = sizes_from(*in.operands[1]);
  if (!sizes || !in.self().sizes) return in.reshaped(sizes);
  std::span<const Fact> items = *ints_of(*in.operands[1]);
  for (size_t dim = 0; dim < items.size(); ++dim) {
    if (items[dim].as_int() == -1) (*sizes)[dim] = quotient(*in.self().sizes, *without_dim(sizes, dim));
  }
  return in.reshaped(sizes);
}

Outcome expand(const Call& in) {
  Shape sizes = sizes_from(in["size"]);
  if (!sizes || in.self().rank() > std::ssize(*sizes)) return in.reshaped({});
  std::span<const Fact> items = *ints_of(in["size"]);
  for (int64_t back = 1; back <= in.self().rank(); ++back) {
    if (items[items.size() - back].as_int() == -1) sizes->end()[-back] = in.self().sizes->end()[-back];
  }
  return in.reshaped(sizes);
}

Outcome transpose(const Call& in) {
  Shape sizes = in.self().sizes;
  if (sizes && !in.has("dim0")) return in.reshaped(std::vector(sizes->rbegin(), sizes->rend()));
  std::optional<int64_t> first = in.dim("dim0"), second = in.dim("dim1");
  if (!first || !second) return in.reshaped(rank_only(in.self()));
  std::swap((*sizes)[*first], (*sizes)[*second]);
  return in.reshaped(sizes);
}

Outcome permute(const Call& in) {
  auto dims = ints_of(in["dims"]);
  if (!dims) return in.reshaped(rank_only(in.self()));
  std::vector<Size> sizes;
  for (const Fact& item : *dims) {
    std::optional<int64_t> dim = wrap_dim(item.as_int(), in.self().rank());
    sizes.push_back(dim ? (*in.self().sizes)[*dim] : kUnknownSize);
  }
  return in.reshaped(sizes);
}

Outcome squeeze(const Call& in) {
  std::optional<int64_t> dim = in.dim("dim");
  if (!dim || (*in.self().sizes)[*dim] < 0) return in.reshaped({});
  return in.reshaped((*in.self().sizes)[*dim] == 1 ? without_dim(in.self().sizes, dim) : in.self().sizes);
}

Outcome flatten(const Call& in) {
  std::optional<int64_t> first = in.dim("start_dim"), last = in.dim("end_dim");
  if (!first || !last || *first > *last) return in.reshaped({});
  std::vector<Size> sizes = *in.self().sizes;
  sizes[*first] = quotient({sizes.begin() + *first, sizes.begin() + *last + 1}, {});
  sizes.erase(sizes.begin() + *first + 1, sizes.begin() + *last + 1);
  return in.reshaped(sizes);
}

Outcome unflatten(const Call& in) {
  std::optional<int64_t> dim = in.dim("dim");
  Shape parts = sizes_from(in["sizes"]), sizes = without_dim(in.self().sizes, dim);
  if (!parts || !sizes) return in.reshaped({});
  sizes->insert(sizes->begin() + *dim, parts->begin(), parts->end());
  return in.reshaped(sizes);
}

Outcome slice(const Call& in) {
  std::optional<int64_t> dim = in.dim("dim");
  if (!dim) return in.reshaped(rank_only(in.self()));
  Size size = in.has("length") ? in["length"].as_size()
                               : slice_length((*in.self().sizes)[*dim], in["start"], in["end"], in["step"]);
  return in.reshaped(with_size(in.self().sizes, dim, size));
}

// Where the number of pieces is unknown, the tuple itself carries the facts that hold of every piece.
Outcome split(const Call& in) {
  std::optional<int64_t> dim = in.dim("dim");
  auto piece = [&](Size length) {
    return in.result(in.self().dtype,
                     in.name == "unbind" ? without_dim(in.self().sizes, dim) : with_size(in.self().sizes, dim, length));
  };
  Size size = dim ? (*in.self().sizes)[*dim] : kUnknownSize;
  std::optional<int64_t> step = in.name == "unbind" ? 1 : in.operands[1]->as_int();
  if (in.name == "chunk" && step > 0 && size > 0) step = (size - 1) / *step + 1;
  std::vector<Fact> pieces;
  if (in.operands[1]->items) {
    for (const Fact& length : *in.operands[1]->items) pieces.push_back(piece(length.as_size()));
  } else if (step > 0 && size > 0 && size / *step < 32) {
    for (Size left = size; left > 0; left -= *step) pieces.push_back(piece(std::min(left, *step)));
  } else {
    Fact any = piece(kUnknownSize);
    any.kinds = Type::of(Kind::Tuple);
    return known(std::move(any));
  }
  return known(Fact::of_sequence(Kind::Tuple, std::move(pieces)));
}

Outcome broadcast_together(const Call& in) {
  if (!in.self().items) return {};
  std::vector<Fact> results;
  for (const Fact& item : *in.self().items) results.push_back(tensor_fact(item.dtype, item.device, broadcast_all(in)));
  return known(Fact::of_sequence(Kind::Tuple, std::move(results)));
}

// Joining and gathering

Outcome concatenate(const Call& in) {
  // For the sake of old code, a tensor of size [0] joins tensors of any rank.
  std::vector<std::vector<Size>> parts;
  for (const Fact* tensor : in.tensors) {
    if (!tensor->sizes) return in.gives(shared_dtype(in), {});
    if (*tensor->sizes != std::vector<Size>{0}) parts.push_back(*tensor->sizes);
  }
  if (parts.empty()) return in.gives(shared_dtype(in), {});
  std::vector<Size> sizes = parts[0];
  std::optional<int64_t> dim = wrap_dim(in["dim"].as_int(), std::ssize(sizes));
  for (const std::vector<Size>& part : std::span(parts).subspan(1)) {
    if (!dim || part.size() != sizes.size()) return in.gives(shared_dtype(in), {});
    for (int64_t at = 0; at < std::ssize(sizes); ++at) {
      if (at != *dim && part[at] >= 0) sizes[at] = part[at];
    }
    Size& total = sizes[*dim];
    if (total < 0 || part[*dim] < 0 || __builtin_add_overflow(total, part[*dim], &total)) total = kUnknownSize;
  }
  return in.gives(shared_dtype(in), sizes);
}

Outcome stack(const Call& in) {
  const Fact& first = *in.tensors[0];
  return in.gives(shared_dtype(in),
                  with_new_dim(first.sizes, wrap_dim(in["dim"].as_int(), first.rank() + 1), std::ssize(in.tensors)));
}

Outcome embedding(const Call& in) {
  const Fact& indices = in["indices"];
  return in.reshaped(in.self().rank() == 2 ? with_new_dim(indices.sizes, indices.rank(), in.self().sizes->back())
                                           : std::nullopt);
}

// Reductions

Shape reduced_sizes(const Call& in) {
  std::optional<bool> keep = in.has("keepdim") ? in["keepdim"].as_bool() : false;
  if (keep == false && in["dim"].is_none()) return std::vector<Size>();
  auto dims = ints_of(in["dim"]);
  if (!keep || !dims || dims->empty() || !in.self().sizes) return std::nullopt;
  std::vector<bool> reduced(in.self().rank());
  for (const Fact& item : *dims) {
    std::optional<int64_t> dim = wrap_dim(item.as_int(), in.self().rank());
    if (!dim) return std::nullopt;
    reduced[*dim] = true;
  }
  std::vector<Size> sizes;
  for (int64_t dim = 0; dim < in.self().rank(); ++dim) {
    if (!reduced[dim] || *keep) sizes.push_back(reduced[dim] ? 1 : (*in.self().sizes)[dim]);
  }
  return sizes;
}

Dtype accumulated(const Call& in) {
  Dtype dtype = in.self().dtype;
  return requested_dtype(in, dtype && c10::isIntegralType(*dtype, /*includeBool=*/true) ? at::kLong : if_float(dtype));
}

Outcome extreme(const Call& in) {
  Fact values = in.result(in.self().dtype, reduced_sizes(in));
  return in.op.outputs == 1 ? known(values) : Outcome{{values, in.result(at::kLong, values.sizes)}};
}

Outcome sorted(const Call& in) {
  Shape sizes = in.has("k") ? with_size(in.self().sizes, in.dim("dim"), in["k"].as_size()) : in.self().sizes;
  return {{in.result(in.self().dtype, sizes), in.result(at::kLong, sizes)}};
}

// Layers

Outcome linear(const Call& in) {
  const Fact& weight = in["weight"];
  bool ordinary = weight.rank() == 2 && in.self().rank() > 0 && (in["bias"].is_none() || in["bias"].rank() == 1);
  return in.gives(shared_dtype(in),
                  ordinary ? with_size(in.self().sizes, in.self().rank() - 1, weight.sizes->front()) : std::nullopt);
}

Outcome product(const Call& in) {
  if (in.has("out_dtype") || in.tensors.size() < 2) return {};
  const Fact &a = *in.tensors.end()[-2], &b = *in.tensors.back();
  if (a.rank() < 1 || b.rank() < 1) return in.gives(shared_dtype(in), {});
  auto batch = [](const Fact& x) {
    return std::vector(x.sizes->begin(), x.sizes->end() - std::min<int64_t>(x.rank(), 2));
  };
  std::vector<Size> sizes = broadcast(batch(a), batch(b));
  if (a.rank() > 1) sizes.push_back(a.sizes->end()[-2]);
  if (b.rank() > 1) sizes.push_back(b.sizes->back());
  return in.gives(shared_dtype(in), sizes);
}

Outcome einsum(const Call& in) {
  const std::optional<Value>& equation = in["equation"].constant;
  size_t arrow = equation && equation->is_str() ? equation->as_str().find("->") : std::string::npos;
  // A lone operand may be summed, which widens an integer.
  Dtype dtype = if_float(shared_dtype(in));
  if (arrow == std::string::npos) return in.gives(dtype, {});
  std::string_view result = std::string_view(equation->as_str()).substr(arrow + 2);
  if (result.find('.') != std::string_view::npos) return in.gives(dtype, {});
  return in.gives(dtype, std::vector(result.size() - std::ranges::count(result, ' '), kUnknownSize));
}

Outcome attention(const Call& in) {
  const Fact &query = in.self(), &key = in["key"], &value = in["value"];
  bool even = query.rank() >= 2 && key.rank() == query.rank() && value.rank() == query.rank();
  if (!even) return in.reshaped({});
  // A mask cannot enlarge the result, but the three may broadcast, and an empty one gives a result of query's batch.
  std::vector<Size> sizes = *query.sizes;
  for (int64_t dim = 0; dim < query.rank() - 2; ++dim) {
    bool agree = same_size(sizes[dim], (*key.sizes)[dim]) && same_size(sizes[dim], (*value.sizes)[dim]);
    if (!agree && sizes[dim] <= 1) sizes[dim] = kUnknownSize;
  }
  sizes.back() = value.sizes->back();
  return in.reshaped(sizes);
}

Outcome recurrent(const Call& in) {
  const int64_t rank = in.name.ends_with("_cell") ? 2 : 3;
  if (in.has("batch_sizes") || in.self().rank() != rank || in.tensors.size() < 2 || in.tensors[1]->rank() != rank)
    return {};
  return {std::vector(in.op.outputs, in.result(shared_dtype(in), rank_only(in.self())))};
}

// Only the last dimensions change, as many as the name says.
Shape spatial_sizes(const Call& in) {
  int64_t dims = in.name[in.name.size() - 2] - '0';
  Shape sizes = in.self().sizes;
  if (in.self().rank() <= dims) return std::nullopt;
  std::fill(sizes->end() - dims, sizes->end(), kUnknownSize);
  return sizes;
}

Outcome convolution(const Call& in) {
  const Fact& weight = in["weight"];
  Shape sizes = spatial_sizes(in);
  if (!sizes || weight.rank() < 3 || in.self().rank() < weight.rank() - 1) return in.gives(shared_dtype(in), {});
  // An input with no channels gives an output with none.
  bool has_channels = (*weight.sizes)[1] > 0 && !in.name.starts_with("conv_transpose");
  sizes->end()[1 - weight.rank()] = has_channels ? weight.sizes->front() : kUnknownSize;
  return in.gives(shared_dtype(in), sizes);
}

Outcome pooling(const Call& in) {
  Shape sizes = spatial_sizes(in), wanted = sizes_from(in["output_size"]);
  bool is_full = wanted && std::ssize(*wanted) == in.name[in.name.size() - 2] - '0';
  if (sizes && is_full) std::ranges::copy_backward(*wanted, sizes->end());
  return in.reshaped(sizes);
}

// The table

using Rule = Outcome (*)(const Call&);
struct Row {
  Rule rule;
  bool elementwise;  // its in-place form keeps the sizes of `self`
};

std::unordered_map<std::string_view, Row> make_rows() {
  std::unordered_map<std::string_view, Row> rows;
  bool elementwise = true;
  auto add = [&](std::initializer_list<std::string_view> names, Rule rule) {
    for (std::string_view name : names) rows[name] = {rule, elementwise};
  };
  add({"dropout"}, dropout);
  add({"copy", "fill", "zero", "tril", "triu", "index_put", "index_add", "index_copy", "index_fill", "scatter",
       "scatter_add", "detach", "requires_grad"},
      like_self);
  elementwise = false;
  add({"contiguous", "alias", "flip", "roll"}, like_self);
  add({"to", "_to_copy", "type_as"}, convert);
  add({"zeros", "ones", "empty", "full", "rand", "randn", "zeros_like", "ones_like", "empty_like", "full_like",
       "rand_like", "randn_like", "new_zeros", "new_ones", "new_empty", "new_full"},
      factory);
  add({"arange"}, arange);
  add({"view", "reshape"}, reshape);
  add({"view_as", "reshape_as", "expand_as"}, [](const Call& in) { return in.reshaped(in["other"].sizes); });
  add({"expand"}, expand);
  add({"transpose", "t"}, transpose);
  add({"permute"}, permute);
  add({"squeeze"}, squeeze);
  add({"unsqueeze"}, [](const Call& in) { return in.reshaped(with_new_dim(in.self().sizes, in.dim("dim", 1), 1)); });
  add({"select"}, [](const Call& in) { return in.reshaped(without_dim(in.self().sizes, in.dim("dim"))); });
  add({"flatten"}, flatten);
  add({"unflatten"}, unflatten);
  add({"einsum"}, einsum);
  add({"repeat_interleave"}, [](const Call& in) {
    return in.has("self") ? in.reshaped(in.dim("dim") ? rank_only(in.self()) : Shape()) : Outcome();
  });
  add({"multinomial"}, [](const Call& in) { return in.gives(at::kLong, rank_only(in.self())); });
  add({"slice", "narrow"}, slice);
  add({"chunk", "split", "split_with_sizes", "unbind"}, split);
  add({"cat", "concat"}, concatenate);
  add({"stack"}, stack);
  add({"embedding"}, embedding);
  add({"gather"}, [](const Call& in) { return in.reshaped(in["index"].sizes); });
  add({"pad", "index_select", "movedim", "mT", "upsample_nearest2d", "upsample_bilinear2d", "upsample_bicubic2d",
       "pixel_shuffle", "glu"},
      [](const Call& in) { return in.reshaped(rank_only(in.self())); });
  add({"repeat"}, [](const Call& in) { return in.reshaped(rank_only({.sizes = sizes_from(in["repeats"])})); });
  add({"sum", "prod"}, [](const Call& in) { return in.gives(accumulated(in), reduced_sizes(in)); });
  add({"cumsum", "cumprod"}, [](const Call& in) { return in.gives(accumulated(in), in.self().sizes); });
  add({"mean", "var", "std", "logsumexp", "linalg_vector_norm"}, [](const Call& in) {
    return in.gives(is_float(in.self().dtype) ? accumulated(in) : std::nullopt, reduced_sizes(in));
  });
  add({"max", "min", "amax", "amin"}, extreme);
  add({"argmax", "argmin"}, [](const Call& in) { return in.gives(at::kLong, reduced_sizes(in)); });
  add({"all", "any"}, [](const Call& in) {
    return in.gives(in.self().dtype == at::kBool ? Dtype(at::kBool) : std::nullopt, reduced_sizes(in));
  });
  add({"argsort"}, [](const Call& in) { return in.gives(at::kLong, in.self().sizes); });
  add({"sort", "topk"}, sorted);
  add({"softmax", "log_softmax"},
      [](const Call& in) { return in.gives(requested_dtype(in, in.self().dtype), in.self().sizes); });
  add({"layer_norm", "batch_norm", "group_norm", "instance_norm"}, like_float_self);
  add({"rms_norm"}, [](const Call& in) { return in.gives(shared_dtype(in), in.self().sizes); });
  add({"cross_entropy_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"}, [](const Call& in) {
    const Dtype dtype = in["target"].dtype == at::kLong && in.tensors.size() == 2 ? in.self().dtype : shared_dtype(in);
    return in.gives(if_float(dtype), in["reduction"].as_int() > 0 ? Shape(std::vector<Size>()) : std::nullopt);
  });
  add({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div"}, [](const Call& in) {
    const std::optional<int64_t> reduction = in["reduction"].as_int();
    return in.gives(if_float(shared_dtype(in)),
                    reduction == 1 || reduction == 2 ? Shape(std::vector<Size>()) : std::nullopt);
  });
  add({"cosine_similarity"}, [](const Call& in) { return in.gives(if_float(shared_dtype(in)), {}); });
  add({"prelu"}, [](const Call& in) { return in.gives(if_float(shared_dtype(in)), in.self().sizes); });
  add({"broadcast_tensors"}, broadcast_together);
  add({"linear"}, linear);
  add({"matmul", "mm", "bmm", "mv", "dot", "addmm", "baddbmm"}, product);
  add({"lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"}, recurrent);
  add({"scaled_dot_product_attention"}, attention);
  add({"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}, convolution);
  add({"max_pool1d", "max_pool2d", "max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool1d",
       "adaptive_avg_pool2d", "adaptive_avg_pool3d"},
      pooling);
  return rows;
}

std::string_view short_name(const Operator& op) {
  return std::string_view(op.schema->name()).substr(std::string_view("aten::").size());
}

const Row* find_row(std::string_view name) {
  static const std::unordered_map<std::string_view, Row> rows = make_rows();
  auto found = rows.find(name);
  return found == rows.end() ? nullptr : &found->second;
}

bool updates_elements(const Operator& op) {
  if (op.row) return true;
  std::string_view name = short_name(op);
  if (!name.ends_with('_') || name.starts_with('_')) return false;
  const Row* row = find_row(name.substr(0, name.size() - 1));
  return row && row->elementwise;
}

// Collects the tensors among the operands. False if there may be one that is not plain.
bool find_tensors(const Fact& fact, std::vector<const Fact*>& tensors) {
  if (fact.kinds.is(Kind::Tensor) && fact.plain) {
    tensors.push_back(&fact);
    return true;
  }
  if (fact.items)
    return std::ranges::all_of(*fact.items, [&](const Fact& item) { return find_tensors(item, tensors); });
  return !fact.kinds.overlaps(Type::of(Kind::Tensor, Kind::Tuple, Kind::List));
}

}  // namespace

bool may_reshape_in_place(const Operator& op) {
  if (op.intrinsic == Intrinsic::Fused) return true;
  if (op.intrinsic == Intrinsic::Grad) return false;
  if (op.effects.writes == Effects::kEverything || op.name == "tensor::set_data") return true;
  return op.is_dispatched() && op.schema->is_mutable() && !updates_elements(op);
}

Outcome dispatcher_outcome(const Operator& op, Operands operands, c10::ScalarType default_dtype) {
  if (op.name_space() != "aten" || operands.empty() || may_reshape_in_place(op)) return {};
  if (op.schema->is_mutable()) return operands[0]->kinds.is(Kind::Tensor) ? known(*operands[0]) : Outcome();
  static constexpr Row kPointwise{pointwise, true};
  const Row* row = op.row && op.row->gives != PointwiseRow::Gives::AsAsked ? &kPointwise : find_row(short_name(op));
  if (!row) return {};

  bool may_raise = false;
  Call in{op, short_name(op), operands, default_dtype};
  for (size_t index = 0; index < operands.size(); ++index) {
    const c10::Argument& argument = op.schema->arguments()[index];
    bool takes_tensors = argument.type()->str().find("Tensor") != std::string::npos;
    const Fact& operand = *operands[index];
    if (takes_tensors && operand.kinds.may_be(Kind::None) && operand.is_plain_or_none()) {
      // None raises where a tensor is required, and a mask has no say in what attention gives.
      if (argument.name() == "attn_mask") continue;
      if (argument.type()->kind() != c10::TypeKind::TensorType) return {};
      in.tensors.push_back(&operand);
      may_raise = true;
    } else if (takes_tensors && !find_tensors(operand, in.tensors)) {
      return {};
    }
  }
  if (!in["layout"].is_none() && !(in["layout"].constant && same_constant(*in["layout"].constant, c10::kStrided)))
    return {};
  bool creates = row->rule == arange || (row->rule == factory && !in.has("self"));
  if (in.has("names") || (in.tensors.empty() && !creates)) return {};
  if (!in.tensors.empty()) in.device = in.tensors[0]->device;
  for (const Fact* tensor : in.tensors) {
    if (!same_constant(tensor->device, in.device)) in.device = Value();
  }
  Outcome outcome = row->rule(in);
  if (may_raise && outcome.idle) return known(tensor_fact(in.self().dtype, in.self().device, in.self().sizes));
  return std::ssize(outcome.results) == op.outputs ? outcome : Outcome();
}

}  // namespace torchscribe
