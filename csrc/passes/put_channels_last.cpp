// cuDNN's half-precision kernels want the channels last, and otherwise transpose the input and the result of every
// convolution. So an image is turned once, stays that way through the layers in between, and gets eager's layout when
// anything else comes to see it. Weights are left alone, since a write to one on CUDA would not reach a turned copy.
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <unordered_map>

#include "ir/effects.h"
#include "kernels/lowering.h"
#include "passes/circumstances.h"

namespace torchscribe {
namespace {

// Each lays its result out as its first operand is.
constexpr std::string_view kFollowers[] = {"aten::batch_norm",
                                           "aten::max_pool2d",
                                           "aten::avg_pool2d",
                                           "aten::adaptive_avg_pool2d",
                                           "aten::upsample_nearest2d.vec",
                                           "aten::upsample_bilinear2d.vec"};

class Turner {
 public:
  explicit Turner(Function& function) : function_(function), uses_(count_uses(function)) {}

  bool run() {
    for (Block& block : function_.blocks) {
      for (std::span<Node> rest = block.nodes; !rest.empty();) rest = rest.subspan(take(rest));
      for (size_t image = 0; image < images_.size(); ++image) restore(image);
      block.nodes = std::exchange(nodes_, {});
      images_.clear(), entries_.clear();
    }
    Substitution renaming(function_);
    for (const auto& [alias, name] : aliases_) renaming.replace(alias, Operand::of(name));
    renaming.apply(function_);
    return changed_;
  }

 private:
  struct Image {
    VarId turned;
    VarId format;              // what restores eager's layout
    std::vector<VarId> names;  // in the function as it was: in-place operators add more
  };

  const Image* find(const Operand& operand) const {
    const auto found = image_of_.find(operand.var());
    return found == image_of_.end() ? nullptr : &images_[found->second];
  }

  const at::Tensor* constant(const Operand& operand) const {
    const Value* value = operand.is_var() ? &function_.variables[operand.var()].constant : nullptr;
    return value && value->is_tensor() ? &value->as_tensor() : nullptr;
  }

  // Returns how many nodes it has taken.
  size_t take(std::span<Node> rest) {
    Node& node = rest[0];
    const auto first = std::ranges::find_if(node.inputs, [&](const Operand& input) { return find(input); });
    if (is_convolution(node)) {
      convolve(node);
    } else if (first != node.inputs.end() && follows(node, find(*first)->format)) {
      keep_turned(node, find(*first)->format);
    } else if (first != node.inputs.end() && is_concatenated(rest, find(*first)->format)) {
      const VarId format = find(*first)->format;
      use_turned(node), nodes_.push_back(node);
      keep_turned(rest[1], format);
      return 2;
    } else {
      for (const Operand& input : node.inputs) {
        if (find(input)) restore(image_of_[input.var()]);
      }
      if (effects_of(function_, node).writes) entries_.clear();
      nodes_.push_back(node);
    }
    return 1;
  }

  bool is_convolution(const Node& node) const {
    if (node.op->name != "aten::conv2d" || node.inputs[0].is_constant()) return false;
    const at::Tensor* weight = constant(node.inputs[1]);
    return weight && weight->is_cuda() && (weight->dtype() == c10::kHalf || weight->dtype() == c10::kBFloat16) &&
           weight->dim() == 4 && weight->layout() == c10::kStrided && weight->size(1) > 1 &&
           weight->suggest_memory_format() == c10::MemoryFormat::Contiguous &&
           function_.type_of(node.inputs[0]).is(Kind::Tensor) &&
           function_.variables[node.inputs[0].var()].facts.rank() == 4 && !find(node.inputs[2]);
  }

  bool follows(const Node& node, VarId format) const {
    if (node.outputs.size() != 1) return false;
    const Effects effects = effects_of(function_, node);
    const auto is_turned = [&](const Operand& input) { return find(input) && find(input)->format == format; };
    if (std::ranges::count(kFollowers, node.op->name)) {
      return !effects.writes && is_turned(node.inputs[0]) &&
             std::ranges::none_of(node.inputs | std::views::drop(1), [&](const Operand& input) { return find(input); });
    }
    const auto has_no_say = [&](const Operand& input) {
      if (const at::Tensor* tensor = constant(input)) {
        return tensor->dim() <= 4 && tensor->numel() == (tensor->dim() < 3 ? 1 : tensor->size(-3));
      }
      return !function_.type_of(input).may_be(Kind::Tensor) && !function_.type_of(input).may_be(Kind::MemoryFormat);
    };
    return node.op->row &&
           (kernels::is_in_place(node) ? is_turned(node.inputs[0]) : effects.operands == Effects::Operands::Read) &&
           std::ranges::all_of(node.inputs,
                               [&](const Operand& input) { return is_turned(input) || has_no_say(input); });
  }

  bool is_concatenated(std::span<const Node> rest, VarId format) const {
    const Node& list = rest[0];
    return (list.op->name == "py::make_list" || list.op->name == "py::make_tuple") && rest.size() > 1 &&
           rest[1].op->name == "aten::cat" && rest[1].inputs[0].var() == list.outputs[0] &&
           uses_[list.outputs[0]] == 1 && std::ranges::all_of(list.inputs, [&](const Operand& item) {
             return find(item) && find(item)->format == format;
           });
  }

  void convolve(Node& node) {
    changed_ = true;
    const Operand input = node.inputs[0];
    if (const Image* image = find(input)) return keep_turned(node, image->format);
    const auto [entry, is_new] = entries_.try_emplace(input.var());
    Image& image = entry->second;
    if (is_new) {
      image.format = function_.add_variable({Type::of(Kind::MemoryFormat)});
      image.turned = function_.add_variable({Type::of(Kind::Tensor), {}, function_.variables[input.var()].facts});
      nodes_.push_back({&get_operator("tensor::format_to_restore"), {input}, {image.format}, node.location});
      lay_out(input.var(), Operand::literal(c10::MemoryFormat::ChannelsLast), image.turned);
    }
    node.inputs[0] = Operand::of(image.turned);
    keep_turned(node, image.format);
  }

  void lay_out(VarId image, const Operand& format, VarId result) {
    const Operand none, no = Operand::literal(false);
    nodes_.push_back({&get_operator("aten::to.dtype_layout"),
                      {Operand::of(image), none, none, none, none, no, no, format},
                      {result},
                      nodes_.back().location});
  }

  void use_turned(Node& node) {
    for (Operand& input : node.inputs) {
      if (const Image* image = find(input)) --uses_[input.var()], input = Operand::of(image->turned);
    }
  }

  void keep_turned(Node& node, VarId format) {
    const VarId name = node.outputs[0];
    const size_t image = kernels::is_in_place(node) ? image_of_[node.inputs[0].var()] : images_.size();
    use_turned(node);
    if (image == images_.size()) images_.push_back({.format = format});
    images_[image].turned = node.outputs[0] = function_.add_variable(function_.variables[name]);
    images_[image].names.push_back(name);
    image_of_[name] = image;
    nodes_.push_back(node);
  }

  // From here on, all its names mean the restored tensor.
  void restore(size_t image) {
    const std::vector<VarId> names = std::exchange(images_[image].names, {});
    for (VarId name : names) image_of_.erase(name);
    if (std::ranges::none_of(names, [&](VarId name) { return uses_[name] > 0; })) return;
    lay_out(images_[image].turned, Operand::of(images_[image].format), names[0]);
    for (VarId name : names | std::views::drop(1)) aliases_.emplace_back(name, names[0]);
  }

  Function& function_;
  std::vector<int32_t> uses_;  // that have not been turned
  std::vector<std::pair<VarId, VarId>> aliases_;
  bool changed_ = false;
  // Of the present block:
  std::vector<Node> nodes_;
  std::vector<Image> images_;
  std::unordered_map<VarId, size_t> image_of_;
  std::unordered_map<VarId, Image> entries_;  // by the input of a first convolution, which is not renamed
};

}  // namespace

bool put_channels_last(Function& function, const PassContext& context) {
  return context.is_frozen && uses_cuda(function) && !may_autocast(function, context) &&
         !may_be_recorded(function, context) && Turner(function).run();
}

}  // namespace torchscribe
