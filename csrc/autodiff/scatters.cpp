// Gathers and scatters, each of which is the other's derivative.
#include "autodiff/steps.h"

namespace torchscribe::autodiff {
namespace {

Traced positions_in(const Argument& argument) {
  const Traced positions = argument.tensor();
  fuse_only_if((positions->dtype == c10::kLong || positions->dtype == c10::kInt) && positions.rank() > 0);
  return positions;
}

Traced gathered(const Operator& op, const Arguments& in, Shape shape, Derivative* derivative) {
  const bool is_plain = op.name != "tensor::index" ||
                        (in[0].tensor()->layout != Layout::Unknown && in[1].tensor()->layout != Layout::Unknown);
  return append({&op, in, in[0].tensor()->dtype, std::move(shape), Nature::Gather,
                 is_plain && op.name != "aten::gather" ? Layout::Contiguous : Layout::Unknown, derivative});
}

Traced scattered(const Operator& op, const Arguments& in, Derivative* derivative) {
  const Traced base = in[0].tensor();
  return append({&op, in, base->dtype, base->shape, Nature::Opaque,
                 base->layout == Layout::Contiguous ? base->layout : Layout::Unknown, derivative});
}

Traced zeros_for(const Slope& d) { return full(d.x()->shape, 0, d.g()->dtype); }

// Along one dimension, by a vector of positions

Argument index_select(const Operator& op, const Arguments& in);

Argument index_add(const Operator& op, const Arguments& in) {
  const Traced base = in[0].tensor(), positions = positions_in(in[2]), source = in[3].tensor();
  Shape shape = base->shape;
  shape[wrap_dim(in[1].integer(), base.rank())] = positions.size(0);
  fuse_only_if(positions.rank() == 1 && source->shape == shape && source->dtype == base->dtype);
  return scattered(op, in, [](const Slope& d) {
    if (d.wanted != 0) d.watch(d[3]);
    return d.wanted == 0 ? d.g() : index_select(get_operator("aten::index_select"), {d.g(), d[1], d[2]}).tensor();
  });
}

Argument index_select(const Operator& op, const Arguments& in) {
  const Traced x = in[0].tensor(), positions = positions_in(in[2]);
  fuse_only_if(positions.rank() == 1);
  Shape shape = x->shape;
  shape[wrap_dim(in[1].integer(), x.rank())] = positions.size(0);
  return gathered(op, in, shape, [](const Slope& d) {
    return index_add(get_operator("aten::index_add"), {zeros_for(d), d[1], d[2], d.g()}).tensor();
  });
}

// Rows, by positions of any shape

Argument rows(const Operator& op, const Arguments& in) {
  const Traced x = in[0].tensor();
  fuse_only_if(x.rank() > 0 && (op.name == "tensor::index" || x.rank() == 2));
  Shape shape = positions_in(in[1])->shape;
  shape.insert(shape.end(), x->shape.begin() + 1, x->shape.end());
  return gathered(op, in, shape, [](const Slope& d) {
    const Arguments arguments = {zeros_for(d), Arguments{d[1]}, d.g(), true};
    return scattered(get_operator("aten::index_put"), arguments, [](const Slope& d) {
      return d.wanted == 0 ? d.g() : rows(get_operator("tensor::index"), {d.g(), d[1].items[0]}).tensor();
    });
  });
}

// Element by element

Argument gather(const Operator& op, const Arguments& in);

void check_reach(Traced x, int64_t dim, Traced positions) {
  fuse_only_if(positions->dtype == c10::kLong && positions.rank() == x.rank());
  for (int64_t other = 0; other < x.rank(); ++other) {
    fuse_only_if(other == wrap_dim(dim, x.rank()) || !(x.size(other) < positions.size(other)));
  }
}

Argument scatter_add(const Operator& op, const Arguments& in) {
  const Traced base = in[0].tensor(), positions = positions_in(in[2]), source = in[3].tensor();
  check_reach(base, in[1].integer(), positions);
  fuse_only_if(source->shape == positions->shape && source->dtype == base->dtype);
  return scattered(op, in, [](const Slope& d) {
    return d.wanted == 0 ? d.g() : gather(get_operator("aten::gather"), {d.g(), d[1], d[2]}).tensor();
  });
}

Argument gather(const Operator& op, const Arguments& in) {
  check_reach(in[0].tensor(), in[1].integer(), positions_in(in[2]));
  return gathered(op, in, in[2].tensor()->shape, [](const Slope& d) {
    d.watch(d[0]);
    return scatter_add(get_operator("aten::scatter_add"), {zeros_for(d), d[1], d[2], d.g()}).tensor();
  });
}

// Which nodes they take

// Not a mask, nor a 0-d index, which makes a view.
bool may_index_rows(const Function& function, const Node& node) {
  if (!function.type_of(node.inputs[1]).is(Kind::Tensor)) return false;
  const TensorFacts& facts = function.variables[node.inputs[1].var()].facts;
  return (facts.dtype == c10::kLong || facts.dtype == c10::kInt || !facts.dtype) && facts.rank() != 0;
}

// Whether all arguments from the first on are their defaults, which rules out padding, scaling and sparse gradients.
template <size_t kFirst>
bool has_no_options(const Function&, const Node& node) {
  for (size_t i = kFirst; i < node.inputs.size(); ++i) {
    if (!same_operand(node.inputs[i], Operand::literal(*node.op->arguments[i].default_value))) return false;
  }
  return true;
}

const Rule kRules[] = {
    {"tensor::index", Part::Indexing, rows, may_index_rows},
    {"aten::embedding", Part::Indexing, rows, has_no_options<2>},
    {"aten::index_select", Part::Indexing, index_select},
    {"aten::gather", Part::Indexing, gather, has_no_options<3>},
    {"aten::index_add", Part::Indexing, index_add, has_no_options<4>},
    {"aten::scatter_add", Part::Indexing, scatter_add},
};

}  // namespace

std::span<const Rule> scatter_rules() { return kRules; }

}  // namespace torchscribe::autodiff
