// einsum and tensordot of two tensors, as views and one product. The result's dimensions lie in memory as eager's do.
#include <algorithm>
#include <numeric>
#include <string>

#include "autodiff/steps.h"
#include "autodiff/strides.h"

namespace torchscribe::autodiff {
namespace {

// A character for each dimension. Those of an ellipsis count down to 1, and so are no letters.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels spell_out(std::string text, int64_t covered) {
  const size_t place = text.find(kEllipsis);
  if (place == std::string::npos) return text;
  fuse_only_if(covered >= 0 && covered < ' ');
  Labels dots;
  while (covered > 0) dots += static_cast<char>(covered--);
  return text.replace(place, kEllipsis.size(), dots);
}

struct Factor {
  Traced tensor;
  Labels labels;

  Size size(char label) const { return has(labels, label) ? tensor.size(static_cast<int64_t>(labels.find(label))) : 1; }

  void sum_along(char label) { tensor = sum(tensor, {static_cast<int64_t>(labels.find(label))}, true); }

  // Its dimensions in that order, with 1 for those that it lacks. All others must have size 1.
  Traced arranged(const Labels& order) const {
    Factor own = *this;
    for (size_t dim = labels.size(); dim-- > 0;) {
      if (!has(order, labels[dim]))
        own.tensor = squeeze(own.tensor, static_cast<int64_t>(dim)), own.labels.erase(dim, 1);
    }
    Dims dims;
    for (char label : order) {
      if (has(own.labels, label)) dims.push_back(static_cast<int64_t>(own.labels.find(label)));
    }
    Traced result = permute(own.tensor, dims);
    for (int64_t dim = 0; dim < std::ssize(order); ++dim)
      result = has(own.labels, order[dim]) ? result : unsqueeze(result, dim);
    return result;
  }

  Shape sizes(const Labels& some) const {
    Shape shape;
    for (char label : some) shape.push_back(size(label));
    return shape;
  }

  // The sizes of `first`, and one for all the rest.
  Shape flattened(const Labels& first) const {
    Shape shape = sizes(first);
    if (labels.size() > first.size()) shape.push_back(product_of(sizes(labels.substr(first.size()))));
    return shape;
  }

  Factor saved_as_matrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    const Traced x = arranged(batch + rows + columns);
    const Shape folded = {product_of(sizes(batch)), product_of(sizes(rows)), product_of(sizes(columns))};
    return {as_saved(x, x->shape, folded), batch + rows + columns};
  }

  Traced as_matrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    Shape shape = sizes(batch);
    const Traced x = arranged(batch + rows + columns);
    if (rows.size() <= 1 && columns.size() <= 1) {
      const Traced with_rows = rows.empty() ? unsqueeze(x, std::ssize(batch)) : x;
      return columns.empty() ? unsqueeze(with_rows, -1) : with_rows;
    }
    shape.insert(shape.end(), {product_of(sizes(rows)), product_of(sizes(columns))});
    return reshape(x, shape);
  }
};

// The dimensions that go have size 1, but a say in the strides.
Traced multiply_out(const Factor& a, const Factor& b, const Labels& output) {
  Labels all = output, others = a.labels + b.labels;
  std::ranges::sort(others);
  for (char label : others) all.append(!has(all, label), label);
  const Traced product = a.arranged(all) * b.arranged(all);
  product->is_hidden = true;
  return Factor{product, all}.arranged(output);
}

Traced contract(Factor a, Factor b, const Labels& output) {
  shared_float({a.tensor, b.tensor});
  fuse_only_if(std::ssize(a.labels) == a.tensor.rank() && std::ssize(b.labels) == b.tensor.rank());
  Labels batch, left, right, summed;
  for (char label : output) {
    fuse_only_if(has(a.labels + b.labels, label) && std::ranges::count(output, label) == 1);
    const bool in_a = !(a.size(label) == 1), in_b = !(b.size(label) == 1);
    if (in_a || in_b) (in_a && in_b ? batch : in_a ? left : right) += label;
  }
  Labels all = a.labels + b.labels;
  std::ranges::sort(all);
  for (char label : all) {
    if (has(output, label) || has(summed, label)) continue;
    const bool in_a = !(a.size(label) == 1), in_b = !(b.size(label) == 1);
    if (in_a && in_b) summed += label;
    if (in_a != in_b) (in_a ? a : b).sum_along(label);
  }
  fuse_only_if(a.sizes(batch + summed) == b.sizes(batch + summed));
  if (summed.empty()) return multiply_out(a, b, output);

  // Eager counts a dimension of size 1 among those on the right.
  const auto follows_left = [&](char label) { return a.size(label) == 1 && output.find(label) > output.find(left[0]); };
  const auto is_unit = [&](char label) { return a.size(label) == 1; };
  if (!left.empty() && std::ranges::any_of(output, is_unit) && std::ranges::none_of(output, follows_left))
    std::swap(a, b), std::swap(left, right);
  if (b.tensor->tracked) a = a.saved_as_matrices(batch, left, summed);
  if (a.tensor->tracked) b = b.saved_as_matrices(batch, summed, right);

  // A batch of vectors gives a product little to reuse, and a kernel follows whatever strides they have.
  if (!batch.empty() && (left.empty() || right.empty()) && !kernels::is_reduced(a.tensor->dtype)) {
    const Labels kept = batch + left + right;
    Dims dims(summed.size());
    std::iota(dims.begin(), dims.end(), std::ssize(kept));
    const auto operand = [&](const Factor& x, const Labels& order) {
      return Factor{with_row_major_gradient(x.arranged(order)), order}.arranged(kept + summed);
    };
    const Traced total = sum(operand(a, batch + left + summed) * operand(b, batch + summed + right), dims, false);
    total->is_hidden = true;
    // Its gradient is then summed over one dimension, whatever strides it comes with.
    const Traced flat = reshape(total, Factor{total, kept}.flattened(batch));
    return Factor{reshape(flat, total->shape), kept}.arranged(output);
  }

  const Traced product = batched_matmul(a.as_matrices(batch, left, summed), b.as_matrices(batch, summed, right));
  product->is_hidden = true;
  Shape shape = a.sizes(batch + left);
  for (Size size : b.sizes(right)) shape.push_back(size);
  return Factor{reshape(product, shape), batch + left + right}.arranged(output);
}

// The labels of both operands and of the result, if they are all written out and no operand repeats one.
std::optional<std::array<std::string, 3>> parse(const Value& equation) {
  std::string text = equation.is_str() ? equation.as_str() : "";
  std::erase(text, ' ');
  const size_t comma = text.find(','), arrow = text.find("->");
  if (arrow == std::string::npos || comma > arrow) return std::nullopt;
  const std::array parts = {text.substr(0, comma), text.substr(comma + 1, arrow - comma - 1), text.substr(arrow + 2)};
  for (const std::string& part : parts) {
    const Labels letters = spell_out(part, 0);
    const auto is_valid = [&](char c) {
      return (c | 32) >= 'a' && (c | 32) <= 'z' && std::ranges::count(letters, c) == 1;
    };
    if (!std::ranges::all_of(letters, is_valid)) return std::nullopt;
  }
  return parts;
}

Argument einsum(const Operator&, const Arguments& in) {
  const std::array parts = *parse(in[0].constant);
  fuse_only_if(in[1].list().size() == 2);
  int64_t widest = 0;
  const auto factor = [&](size_t i) {
    const Traced x = in[1].items[i].tensor();
    const int64_t covered = x.rank() - std::ssize(spell_out(parts[i], 0));
    widest = std::max(widest, covered);
    // If the two are one tensor, the gradient for the second has to reach it first.
    return Factor{alias(x), spell_out(parts[i], covered)};
  };
  const Factor a = factor(0), b = factor(1);
  return contract(a, b, spell_out(parts[2], widest));
}

bool has_two_operands(const Function&, const Node& node) { return parse(node.inputs[0].constant()).has_value(); }

Argument tensordot(const Operator&, const Arguments& in) {
  // Eager saves views, so the terms of a second derivative meet there first.
  Factor a{alias(in[0].tensor())}, b{alias(in[1].tensor())};
  fuse_only_if(a.tensor.rank() + b.tensor.rank() <= 26);
  char next = 'a';
  for (Factor* factor : {&a, &b}) {
    while (std::ssize(factor->labels) < factor->tensor.rank()) factor->labels += next++;
  }
  Labels left = a.labels, right = b.labels, summed;
  const Shape of_a = in[2].sizes(), of_b = in[3].sizes();
  fuse_only_if(of_a.size() == of_b.size());
  for (size_t i = 0; i < of_a.size(); ++i) {
    const char label = a.labels[wrap_dim(of_a[i].fixed(), a.tensor.rank())];
    const char other = std::exchange(b.labels[wrap_dim(of_b[i].fixed(), b.tensor.rank())], label);
    fuse_only_if(std::erase(left, label) == 1 && std::erase(right, other) == 1);
    // Eager does so even if both have size 1, and saves the sum.
    if (a.size(label) == 1 || b.size(label) == 1) (b.size(label) == 1 ? a : b).sum_along(label);
    fuse_only_if(a.size(label) == b.size(label));
    summed += label;
  }
  // For a single number, eager multiplies the operands as they lie, and takes no copy.
  const auto is_flat = [&](const Factor& x) { return can_view(x.arranged(summed), {product_of(x.sizes(summed))}); };
  fuse_only_if(!(product_of(a.sizes(left)) * product_of(b.sizes(right)) == 1) || (is_flat(a) && is_flat(b)));
  const Traced product = matmul(a.as_matrices({}, left, summed), b.as_matrices({}, summed, right));
  product->is_hidden = true;
  Shape shape = a.sizes(left);
  for (Size size : b.sizes(right)) shape.push_back(size);
  return reshape(product, shape);
}

const Rule kRules[] = {
    {"aten::einsum", Part::Product, einsum, has_two_operands},
    {"aten::tensordot", Part::Product, tensordot},
};

}  // namespace

std::span<const Rule> contraction_rules() { return kRules; }

}  // namespace torchscribe::autodiff
