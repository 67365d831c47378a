// Gives the products that packing has left, those of two run-time tensors, a native kernel to try first.
#include <algorithm>

#include "layers/plain.h"
#include "layers/products.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

struct Row {
  std::string_view name;
  int64_t left_rank = layers::ProductCall::kAnyRank, right_rank = layers::ProductCall::kAnyRank;
};
constexpr Row kRows[] = {{"aten::matmul"},   {"aten::mm", 2, 2},  {"aten::bmm", 3, 3},
                         {"aten::mv", 2, 1}, {"aten::dot", 1, 1}, {"aten::linear", layers::ProductCall::kAnyRank, 2}};

}  // namespace

bool fuse_products(Function& function, const PassContext& context) {
  if (!context.is_frozen) return false;
  bool changed = false;
  for (Node& node : function.nodes()) {
    const Row* row = std::ranges::find(kRows, node.op->name, &Row::name);
    if (row == std::end(kRows) || !layers::may_be_plain(function, node.inputs[0])) continue;
    Node group = make_fusion_group(function, {node}, node.outputs);
    const bool linear = row->name == "aten::linear";
    group.native = layers::make_product_kernel({.left = layers::locate(node.inputs[0], group),
                                                .right = layers::locate(node.inputs[1], group),
                                                .bias = linear ? layers::locate(node.inputs[2], group) : Operand(),
                                                .left_rank = row->left_rank,
                                                .right_rank = row->right_rank,
                                                .transposed = linear});
    node = std::move(group);
    changed = true;
  }
  return changed;
}

}  // namespace torchscribe
