#include "passes/weight_uses.h"

#include <unordered_map>

namespace torchscribe {

WeightUse use_of(const Node& node, size_t operand) {
  using enum WeightUse;
  static const std::unordered_map<std::string_view, WeightUse> kUses = {
      {"aten::linear weight", Rows},
      {"aten::_native_multi_head_attention qkv_weight", Rows},
      {"aten::_native_multi_head_attention proj_weight", Rows},
      {"aten::_transformer_encoder_layer_fwd qkv_weight", Rows},
      {"aten::_transformer_encoder_layer_fwd proj_weight", Rows},
      {"aten::_transformer_encoder_layer_fwd ffn_weight_1", Rows},
      {"aten::_transformer_encoder_layer_fwd ffn_weight_2", Rows},
      {"aten::matmul other", Columns},
      {"aten::mm mat2", Columns},
      {"aten::addmm mat2", Columns},
      {"aten::embedding weight", Table},
      {"aten::conv1d weight", Filter},
      {"aten::conv2d weight", Filter},
      {"aten::conv3d weight", Filter},
      {"aten::conv_transpose1d weight", Filter},
      {"aten::conv_transpose2d weight", Filter},
      {"aten::conv_transpose3d weight", Filter},
      {"aten::t self", Transposes},
      {"aten::numpy_T self", Transposes},
      {"aten::mT self", Transposes},
      {"py::which", Describes},
      {"tensor::device", Describes},
      {"tensor::dim", Describes},
      {"tensor::dtype", Describes},
      {"tensor::is_nested", Describes},
      {"tensor::is_quantized", Describes},
      {"tensor::layout", Describes},
      {"tensor::numel", Describes},
      {"tensor::requires_grad", Describes},
      {"tensor::shape", Describes},
      {"tensor::size", Describes},
  };
  const Operator& op = *node.op;
  if (op.name == "aten::transpose.int") {
    const Value &first = node.inputs[1].constant(), &second = node.inputs[2].constant();
    const auto is_dim = [](const Value& dim) { return dim.is_int() && dim.as_int() >= -2 && dim.as_int() < 2; };
    return is_dim(first) && is_dim(second) && (first.as_int() - second.as_int()) % 2 ? Transposes : Other;
  }
  const std::string name = op.name.substr(0, op.name.find('.'));
  const auto found = kUses.find(op.is_dispatched() ? name + " " + op.arguments[operand].name : name);
  return found == kUses.end() ? Other : found->second;
}

}  // namespace torchscribe
