// Gives the operators of recurrent layers and cells a native kernel when their weights are constants.
#include <unordered_map>

#include "layers/recurrent.h"
#include "passes/frozen_arguments.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

using dense::Cell;
using layers::Recurrence;
using Tuples = std::unordered_map<VarId, std::vector<Operand>>;

struct Row {
  std::string_view layer, single_step;
  Cell cell;
  int64_t gates;
};
constexpr Row kRows[] = {{"aten::lstm.input", "aten::lstm_cell", Cell::Lstm, 4},
                         {"aten::gru.input", "aten::gru_cell", Cell::Gru, 3},
                         {"aten::rnn_tanh.input", "aten::rnn_tanh_cell", Cell::Tanh, 1},
                         {"aten::rnn_relu.input", "aten::rnn_relu_cell", Cell::Relu, 1}};

// Each direction has two matrices in `weights`, and then two biases if there are any.
void read_directions(FrozenArguments& in, std::span<const Operand> weights, bool biased, int64_t gates,
                     Recurrence& layer) {
  const at::Tensor first = in.tensor(weights[1], {-1, -1});
  const int64_t size = in.fits ? first.size(1) : 0, ways = 1 + layer.bidirectional;
  for (; !weights.empty(); weights = weights.subspan(biased ? 4 : 2)) {
    const int64_t index = std::ssize(layer.directions);
    const int64_t depth = index >= ways          ? ways * size
                          : index > 0 && in.fits ? layer.directions[0].of_input->depth()
                                                 : -1;
    layer.directions.push_back({in.weights(weights[0], biased ? weights[2] : Operand(), gates * size, depth),
                                in.weights(weights[1], biased ? weights[3] : Operand(), gates * size, size)});
  }
}

bool pack(const Function& function, Node& node, const Tuples& tuples, DerivedObjects& derived) {
  const Row* row = std::ranges::find_if(
      kRows, [&](const Row& known) { return node.op->name == known.layer || node.op->name == known.single_step; });
  if (row == std::end(kRows) || !layers::may_be_plain(function, node.inputs[0])) return false;
  FrozenArguments in{function, node, derived};
  Recurrence layer{.cell = row->cell, .is_single_step = node.op->name == row->single_step};
  if (layer.is_single_step) {
    read_directions(in, std::span(node.inputs).subspan(2, 4), /*biased=*/true, row->gates, layer);
  } else {
    const auto weights = tuples.find(in.operand("params").var());
    const bool biased = in.number("has_biases") != 0;
    layer.bidirectional = in.number("bidirectional") != 0;
    layer.batch_first = in.number("batch_first") != 0;
    // Projections make the list longer.
    const double count = in.number("num_layers") * (1 + layer.bidirectional) * (biased ? 4 : 2);
    const bool drops = in.number("dropout") != 0 && in.number("train") != 0;
    if (drops || weights == tuples.end() || count < 1 || count != weights->second.size()) return false;
    read_directions(in, weights->second, biased, row->gates, layer);
  }
  if (!in.fits) return false;
  Node group = make_fusion_group(function, {node}, node.outputs);
  layer.input = layers::locate(node.inputs[0], group);
  layer.state = layers::locate(node.inputs[1], group);
  group.native = layers::make_recurrent_kernel(std::move(layer));
  node = std::move(group);
  return true;
}

}  // namespace

bool pack_recurrent_layers(Function& function, const PassContext& context) {
  if (!context.is_frozen) return false;
  Tuples tuples;
  for (const Node& node : function.nodes()) {
    if (node.op->name == "py::make_tuple") tuples[node.outputs[0]] = node.inputs;
  }
  bool changed = false;
  for (Node& node : function.nodes()) changed |= pack(function, node, tuples, *context.derived);
  return changed;
}

}  // namespace torchscribe
