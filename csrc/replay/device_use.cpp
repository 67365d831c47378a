#include "replay/device_use.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

#include <algorithm>

#include "ir/effects.h"
#include "values/primitive.h"

namespace torchscribe::replay {
namespace {

constexpr int kMostValuesToSearch = 256;

constexpr std::string_view kViews =
    " alias broadcast_to chunk detach diagonal expand expand_as mT movedim narrow numpy_T permute select slice split "
    "split_with_sizes squeeze swapaxes t transpose unbind unflatten unfold unsqueeze view view_as ";

// Beside the pointwise operators that have rows, and with their forms in place.
constexpr std::string_view kLaunchers =
    " _native_multi_head_attention _to_copy _transformer_encoder_layer_fwd adaptive_avg_pool1d adaptive_avg_pool2d "
    "addmm all amax amin any arange argmax argmin argsort avg_pool1d avg_pool2d avg_pool3d baddbmm batch_norm bmm cat "
    "concat constant_pad_nd contiguous conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d copy "
    "cosine_similarity cumprod cumsum dot dropout einsum embedding empty empty_like fill flatten flip full gather glu "
    "group_norm gru gru_cell index_copy index_select instance_norm isin layer_norm linalg_vector_norm linear "
    "log_softmax "
    "logsumexp lstm lstm_cell matmul max max_pool1d max_pool2d max_pool3d mean min mm mv new_empty new_full new_ones "
    "new_zeros norm ones outer pad pixel_shuffle prelu prod repeat reshape reshape_as rms_norm roll "
    "scaled_dot_product_attention scatter scatter_add softmax sort stack std sum tensordot to topk tril triu "
    "upsample_bicubic2d upsample_bilinear2d upsample_nearest1d upsample_nearest2d var zero zeros ";

bool is_among(std::string_view words, std::string_view name) {
  return words.find(" " + std::string(name) + " ") != std::string_view::npos;
}

// Attention and the recurrent layers are marked as drawing, whatever their rate.
bool has_no_dropout(const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const std::string& name = node.op->arguments[i].name;
    const Value& given = node.inputs[i].constant();
    if ((name == "dropout_p" || name == "dropout" || name == "train") && given.is_real() && given.as_float() == 0) {
      return true;
    }
  }
  return false;
}

DeviceUse use_of_operator(const Function& function, const Node& node) {
  const Operator& op = *node.op;
  if (op.name_space() != "aten") return DeviceUse::Any;
  std::string_view name = std::string_view(op.schema->name()).substr(std::string_view("aten::").size());
  if (is_among(kViews, name) && op.name != "aten::narrow.Tensor") return DeviceUse::View;
  const bool in_place = name.ends_with('_');
  name.remove_suffix(in_place);
  if (!op.row && !is_among(kLaunchers, name)) return DeviceUse::Operands;
  // These read a tensor as a number.
  if (op.name.starts_with("aten::masked_fill") && op.name.ends_with(".Tensor")) return DeviceUse::Operands;
  const uint8_t writes = effects_of(function, node).writes;
  if (writes == Effects::kNothing && !in_place) return DeviceUse::Launches;
  if (writes == Effects::kRandom && has_no_dropout(node)) return DeviceUse::Launches;
  return writes == Effects::kTensors && in_place ? DeviceUse::Overwrites : DeviceUse::Operands;
}

// The tensors of an index have to be positions. A mask's count and a 0-d one's value decide the layout of the result.
bool index_meets_the_host(const Value& index, bool& has_positions) {
  if (index.is_tensor()) {
    has_positions = true;
    return index.as_tensor().dim() == 0 ||
           (index.as_tensor().dtype() != c10::kLong && index.as_tensor().dtype() != c10::kInt);
  }
  return index.is_sequence() || index.is_bool() || reaches_cuda(index);
}

bool search(const Value& value, int& budget) {
  if (--budget < 0) return true;
  if (value.is_tensor())
    return !value.as_tensor().is_cpu() || value.as_tensor().key_set().has(c10::DispatchKey::Python);
  const auto holds = [&](const Value& part) { return search(part, budget); };
  if (value.is(Kind::Slice))
    return holds(value.as_slice().start) || holds(value.as_slice().stop) || holds(value.as_slice().step);
  if (!value.is_instance()) return value.is(Kind::Opaque);
  if (std::ranges::any_of(value.as_instance().attributes | std::views::values, holds)) return true;
  if (value.is_sequence()) return std::ranges::any_of(value.as_sequence().items, holds);
  if (!value.is_table()) return false;
  for (const Table::Entry& entry : value.as_table()) {
    if (holds(entry.key) || holds(entry.value)) return true;
  }
  return false;
}

}  // namespace

DeviceUse device_use(const Function& function, const Node& node) {
  const Operator& op = *node.op;
  if (node.region) return DeviceUse::Operands;
  if (node.body) return DeviceUse::Launches;  // or else its body runs, node by node
  if (op.is_dispatched()) return use_of_operator(function, node);
  if (!op.primitive) {
    // No tensor that waits requires grad.
    const bool only_reads = !op.effects.writes && !(op.effects.reads & ~(Effects::kModes | Effects::kSlots));
    return only_reads || op.intrinsic == Intrinsic::SetGradEnabled ? DeviceUse::None : DeviceUse::Any;
  }
  if (op.name == "tensor::index") return DeviceUse::Launches;
  if (op.name == "tensor::set_index") return DeviceUse::Overwrites;
  if (op.name == "tensor::requires_grad" || op.name == "tensor::make_device") return DeviceUse::None;
  constexpr uint32_t kTouches = effect::kReadsTensorData | effect::kWritesTensorData | effect::kWritesTensorMetadata;
  return (op.primitive->effects & kTouches) || op.name == "tensor::data_ptr" ? DeviceUse::Operands : DeviceUse::None;
}

bool meets_the_host(const Operator& op, std::span<const Value> operands) {
  if (op.is_dispatched()) {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].kind() < Kind::Tensor || !reaches_cuda(operands[i])) continue;
      const c10::Type* type = op.schema->arguments()[i].type().get();
      while (type->containedTypeSize() > 0) type = type->containedType(0).get();
      if (type->kind() != c10::TypeKind::TensorType) return true;
    }
    return false;
  }
  if (!op.primitive) return false;
  const Value& index = operands[1];
  bool has_positions = false;
  for (const Value& part :
       index.is(Kind::Tuple) ? std::span<const Value>(index.as_tuple().items) : std::span(&index, 1)) {
    if (index_meets_the_host(part, has_positions)) return true;
  }
  return has_positions && operands.size() > 2 && !operands[2].is_tensor();
}

bool reaches_cuda(const Value& value) {
  int budget = kMostValuesToSearch;
  return search(value, budget);
}

}  // namespace torchscribe::replay
