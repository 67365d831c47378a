// The operators that move elements about and compute little: views, gathers, scatters and concatenation.
#include <algorithm>
#include <numeric>

#include "kernels/operator_call.h"
#include "kernels/views.h"

namespace torchscribe::kernels {
namespace {

using Call = OperatorCall;

// An integer that is written in the program.
int64_t integer(const Call& call, size_t i) {
  fuse_only_if(call.constant(i) && call.value(i).is_int());
  return call.value(i).as_int();
}

int64_t read_integer(const Argument& argument, const Shapes& shapes) {
  const Value& value = argument.read(shapes.inputs);
  fuse_only_if(value.is_int());
  return value.as_int();
}

int64_t count_integers(const Call& call, size_t i) {
  const std::optional<c10::DimVector> example = integers_of(call.value(i));
  fuse_only_if(example.has_value());
  return std::ssize(*example);
}

c10::DimVector read_integers(const Argument& argument, const Shapes& shapes) {
  return *integers_of(argument.read(shapes.inputs));
}

// Views

int32_t select(Call& call) {
  return call.view(0, call.rank(0) - 1, [dim = integer(call, 1), at = call.argument(2)](Window& w, const Shapes& s) {
    w.select(dim, read_integer(at, s));
  });
}

int32_t slice(Call& call) {
  const std::array bounds = {call.argument(2), call.argument(3)};
  return call.view(0, call.rank(0),
                   [dim = integer(call, 1), bounds, step = integer(call, 4)](Window& w, const Shapes& s) {
                     w.slice(dim, bounds[0].read(s.inputs), bounds[1].read(s.inputs), step);
                   });
}

int32_t narrow(Call& call) {
  const std::array bounds = {call.argument(2), call.argument(3)};
  return call.view(0, call.rank(0), [dim = integer(call, 1), bounds](Window& w, const Shapes& s) {
    w.narrow(dim, read_integer(bounds[0], s), read_integer(bounds[1], s));
  });
}

int32_t unsqueeze_argument(Call& call, size_t i, int64_t dim, bool is_piece = false) {
  return call.view(i, call.rank(i) + 1, [dim](Window& w, const Shapes&) { w.unsqueeze(dim); }, is_piece);
}

int32_t unsqueeze(Call& call) { return unsqueeze_argument(call, 0, integer(call, 1)); }

// The rank has to be known here, so a squeeze that does nothing is left to eager.
int32_t squeeze(Call& call) {
  return call.view(0, call.rank(0) - 1, [dim = wrap_dim(integer(call, 1), call.rank(0))](Window& w, const Shapes&) {
    fuse_only_if(w.geometry.sizes[dim] == 1);
    w.select(dim, 0);
  });
}

int32_t swap_dims(Call& call, int64_t a, int64_t b) {
  const int64_t rank = call.rank(0);
  c10::DimVector order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[wrap_dim(a, rank)], order[wrap_dim(b, rank)]);
  return call.view(0, rank, [order](Window& w, const Shapes&) { w.permute(order); });
}

int32_t transpose(Call& call) { return swap_dims(call, integer(call, 1), integer(call, 2)); }

int32_t transpose_matrix(Call& call) {
  fuse_only_if(call.rank(0) == 2);
  return swap_dims(call, 0, 1);
}

template <void (Window::*kChange)(const c10::DimVector&)>
int32_t rearrange(Call& call) {
  return call.view(0, count_integers(call, 1),
                   [list = call.argument(1)](Window& w, const Shapes& s) { (w.*kChange)(read_integers(list, s)); });
}

int32_t expand_as(Call& call) {
  return call.view(0, call.rank(1),
                   [other = call.alias(1)](Window& w, const Shapes& s) { w.expand(s.terms[other].sizes); });
}

// `sizes_for(geometry, shapes)` gives the new sizes.
template <typename Sizes>
int32_t reshape_to(Call& call, int64_t rank, bool may_copy, Sizes sizes_for) {
  size_t source = 0;
  if (may_copy) {
    source = call.keep(call.copy_unless([=, term = call.alias(0)](const Shapes& s) {
      return Window{s.terms[term]}.reshape(sizes_for(s.terms[term], s));
    }));
  }
  return call.view_in_memory(source, rank,
                             [=](Window& w, const Shapes& s) { fuse_only_if(w.reshape(sizes_for(w.geometry, s))); });
}

template <bool kMayCopy>
int32_t reshape(Call& call) {
  return reshape_to(call, count_integers(call, 1), kMayCopy,
                    [list = call.argument(1)](const Geometry&, const Shapes& s) { return read_integers(list, s); });
}

int32_t flatten(Call& call) {
  const int64_t first = wrap_dim(integer(call, 1), call.rank(0)), last = wrap_dim(integer(call, 2), call.rank(0));
  fuse_only_if(first <= last);
  if (first == last) return call.alias(0);
  return reshape_to(call, call.rank(0) - (last - first), true, [=](const Geometry& source, const Shapes&) {
    c10::DimVector sizes = source.sizes;
    sizes.erase(sizes.begin() + first + 1, sizes.begin() + last + 1);
    sizes[first] = -1;
    return sizes;
  });
}

int32_t contiguous(Call& call) {
  fuse_only_if(call.constant(1) && same_constant(call.value(1), c10::MemoryFormat::Contiguous));
  return call.copy_unless([term = call.alias(0)](const Shapes& s) { return is_row_major(s.terms[term]); });
}

// Splits. The piece to take and the number of pieces, or None if that is not checked, follow the operator's arguments.

// `length_for(size, shapes)` gives the length of all pieces but the last.
template <typename Length>
int32_t even_piece(Call& call, Length length_for) {
  const int64_t dim = wrap_dim(integer(call, 2), call.rank(0));
  return call.view(0, call.rank(0), [=, piece = integer(call, 3), count = call.value(4)](Window& w, const Shapes& s) {
    const int64_t size = w.geometry.sizes[dim], length = length_for(size, s);
    fuse_only_if(length > 0);
    const int64_t pieces = (size - 1) / length + 1;
    fuse_only_if(count.is_none() || count.as_int() == pieces);
    const int64_t start = wrap_dim(piece, pieces) * length;
    w.narrow(dim, start, std::min(length, size - start));
  });
}

int32_t chunk(Call& call) {
  const int64_t chunks = integer(call, 1);
  fuse_only_if(chunks > 0);
  return even_piece(call, [chunks](int64_t size, const Shapes&) { return (size - 1) / chunks + 1; });
}

int32_t split(Call& call) {
  return even_piece(call, [length = call.argument(1)](int64_t, const Shapes& s) { return read_integer(length, s); });
}

int32_t split_with_sizes(Call& call) {
  const int64_t dim = wrap_dim(integer(call, 2), call.rank(0)), pieces = count_integers(call, 1);
  const int64_t piece = wrap_dim(integer(call, 3), pieces);
  fuse_only_if(call.value(1).is_sequence() && (call.is_none(4) || integer(call, 4) == pieces));
  return call.view(0, call.rank(0), [=, list = call.argument(1)](Window& w, const Shapes& s) {
    const c10::DimVector lengths = read_integers(list, s);
    int64_t left = w.geometry.sizes[dim];
    for (int64_t length : lengths) fuse_only_if(length >= 0 && (left -= length) >= 0);
    fuse_only_if(left == 0);
    w.narrow(dim, std::accumulate(lengths.begin(), lengths.begin() + piece, int64_t{0}), lengths[piece]);
  });
}

int32_t unbind(Call& call) {
  const int64_t dim = wrap_dim(integer(call, 1), call.rank(0));
  return call.view(0, call.rank(0) - 1, [=, piece = integer(call, 2), count = call.value(3)](Window& w, const Shapes&) {
    fuse_only_if(count.is_none() || count.as_int() == w.geometry.sizes[dim]);
    w.select(dim, piece);
  });
}

int32_t broadcast_together(Call& call) {
  const std::vector<Argument> items = call.argument(0).items;
  fuse_only_if(!items.empty() && std::ranges::all_of(items, &Argument::is_tensor));
  fuse_only_if(call.is_none(2) || integer(call, 2) == std::ssize(items));
  Term all;
  for (const Argument& item : items) {
    const size_t i = call.keep(item.term);
    fuse_only_if(call.is_on_device(i));
    all.rank = std::max(all.rank, call.rank(i));
    all.uses.push_back({item.term});
  }
  const size_t own = call.keep(items[wrap_dim(integer(call, 1), std::ssize(items))].term);
  return call.view(own, all.rank, [all](Window& w, const Shapes& s) {
    const std::optional<Geometry> joint = result_geometry(all, s.terms);
    fuse_only_if(joint.has_value());
    w.expand(joint->sizes);
  });
}

// Indexing

// The parts of an index, with null for a tensor.
c10::SmallVector<const Value*, 6> parts_of(const Argument& index, std::span<const Value> inputs) {
  if (index.is_tensor()) return {nullptr};
  c10::SmallVector<const Value*, 6> parts;
  if (index.is_packed()) {
    for (const Argument& item : index.items) parts.push_back(item.is_tensor() ? nullptr : &item.read(inputs));
  } else if (const Value& whole = index.read(inputs); whole.is(Kind::Tuple)) {
    for (const Value& part : whole.as_tuple().items) parts.push_back(&part);
  } else {
    parts.push_back(&whole);
  }
  return parts;
}

template <bool kTakesTensors>
int32_t index(Call& call) {
  const Argument index = call.argument(1);
  fuse_only_if(!index.value.is(Kind::List));
  int64_t rank = call.rank(0), tensors = 0;
  for (const Value* part : parts_of(index, {})) {
    if (part) rank += part->is_none() - part->is_int();
    tensors += !part;
  }
  if (tensors == 0) {
    return call.view(0, rank, [index](Window& w, const Shapes& s) { w.index(parts_of(index, s.inputs)); });
  }
  fuse_only_if(kTakesTensors && tensors == 1);
  const int32_t term = index.is_tensor() ? index.term : std::ranges::find_if(index.items, &Argument::is_tensor)->term;
  const size_t positions = call.keep(term);
  // A 0-d index makes a view.
  const Term::Kind kind = call.rank(positions) == 0 ? Term::Kind::Select : Term::Kind::Index;
  return call.gather(kind, positions, rank - 1 + call.rank(positions), [index, term](Window& w, const Shapes& s) {
    w.gather(w.index(parts_of(index, s.inputs)), s.terms[term]);
  });
}

int32_t embedding(Call& call) {
  fuse_only_if(call.rank(0) == 2);
  return call.gather(Term::Kind::Gather, 1, call.rank(1) + 1,
                     [term = call.alias(1)](Window& w, const Shapes& s) { w.gather(0, s.terms[term]); });
}

int32_t index_select(Call& call) {
  fuse_only_if(call.rank(2) == 1);
  return call.gather(
      Term::Kind::Gather, 2, call.rank(0),
      [dim = integer(call, 1), term = call.alias(2)](Window& w, const Shapes& s) { w.gather(dim, s.terms[term]); });
}

// For positions that have an element for each that is moved.
Locate by_elements(Call& call) {
  const int64_t rank = call.rank(0), dim = wrap_dim(integer(call, 1), rank);
  fuse_only_if(call.rank(2) == rank && call.dtype(2) == at::kLong);
  return [=, term = call.alias(2)](Window& w, const Shapes& s) {
    const Geometry& index = s.terms[term];
    for (int64_t d = 0; d < rank; ++d) fuse_only_if(d == dim || index.sizes[d] <= w.geometry.sizes[d]);
    w.extent = w.geometry.sizes[dim];
    w.step = std::exchange(w.geometry.strides[dim], 0);
    w.geometry.sizes = index.sizes;
    w.index_strides = index.strides;
  };
}

int32_t gather(Call& call) { return call.gather(Term::Kind::Gather, 2, call.rank(0), by_elements(call)); }

// Scatters

int32_t scatter_add(Call& call) { return call.scatter(3, 2, false, by_elements(call)); }

int32_t index_add(Call& call) {
  fuse_only_if(call.rank(2) == 1 && integer(call, 4) == 1);
  return call.scatter(3, 2, false, [dim = integer(call, 1), term = call.alias(2)](Window& w, const Shapes& s) {
    w.gather(dim, s.terms[term]);
  });
}

int32_t index_put(Call& call) {
  fuse_only_if(call.argument(1).items.size() == 1);
  const size_t positions = call.keep(call.argument(1).items[0].term);
  return call.scatter(2, positions, true,
                      [term = call.alias(positions)](Window& w, const Shapes& s) { w.gather(0, s.terms[term]); });
}

bool accumulates(const Node& node) { return same_constant(node.inputs[3].constant(), true); }

// Concatenation

template <bool kStacks>
int32_t concatenate(Call& call) {
  const std::vector<Argument> items = call.argument(0).items;
  fuse_only_if(!items.empty() && std::ranges::all_of(items, &Argument::is_tensor));
  const size_t first = call.keep(items[0].term);
  const int64_t dim = wrap_dim(integer(call, 1), call.rank(first) + kStacks);
  // Eager stacks by way of tensors of either rank, and keeps channels last if they all have them there.
  if (kStacks) call.check([term = items[0].term](const Shapes& s) { return !has_channels_last(s.terms[term]); });
  std::vector<int32_t> pieces;
  for (const Argument& item : items) {
    size_t i = call.keep(item.term);
    fuse_only_if(call.dtype(i) == call.dtype(first) && call.rank(i) == call.rank(first));
    if (kStacks) i = call.keep(unsqueeze_argument(call, i, dim, /*is_piece=*/true));
    if (kStacks) call.check([term = call.alias(i)](const Shapes& s) { return !has_channels_last(s.terms[term]); });
    pieces.push_back(call.result(call.operand(i, call.dtype(i)), call.dtype(i), StrideRule::Same));
  }
  return call.join(pieces, dim);
}

const WideRule kRules[] = {
    {"tensor::view_index", Role::View, index<false>},
    {"aten::select.int", Role::View, select},
    {"aten::slice.Tensor", Role::View, slice},
    {"aten::narrow", Role::View, narrow},
    {"aten::unsqueeze", Role::View, unsqueeze},
    {"aten::squeeze.dim", Role::View, squeeze},
    {"aten::transpose.int", Role::View, transpose},
    {"aten::t", Role::View, transpose_matrix},
    {"aten::permute", Role::View, rearrange<&Window::permute>},
    {"aten::expand", Role::View, rearrange<&Window::expand>},
    {"aten::expand_as", Role::View, expand_as},
    {"aten::view", Role::View, reshape<false>},
    {"aten::reshape", Role::View, reshape<true>},
    {"aten::flatten.using_ints", Role::View, flatten},
    {"aten::contiguous", Role::View, contiguous},

    {"aten::chunk", Role::Split, chunk},
    {"aten::split.Tensor", Role::Split, split},
    {"aten::split.sizes", Role::Split, split_with_sizes},
    {"aten::split_with_sizes", Role::Split, split_with_sizes},
    {"aten::unbind.int", Role::Split, unbind},
    {"aten::broadcast_tensors", Role::Split, broadcast_together},
    {"py::unpack", Role::Piece, nullptr},
    {"py::getitem", Role::Piece, nullptr, [](const Node& node) { return node.inputs[1].constant().is_int(); }},

    {"tensor::index", Role::Gather, index<true>},
    {"aten::embedding", Role::Gather, embedding},
    {"aten::index_select", Role::Gather, index_select},
    {"aten::gather", Role::Gather, gather},
    {"aten::scatter_add", Role::Scatter, scatter_add},
    {"aten::index_add", Role::Scatter, index_add},
    {"aten::index_put", Role::Scatter, index_put, accumulates},

    {"aten::cat", Role::Join, concatenate<false>},
    {"aten::concat", Role::Join, concatenate<false>},
    {"aten::stack", Role::Join, concatenate<true>},
    {"py::make_tuple", Role::Pack, nullptr},
    {"py::make_list", Role::Pack, nullptr},
};

}  // namespace

std::span<const WideRule> view_rules() { return kRules; }

}  // namespace torchscribe::kernels
