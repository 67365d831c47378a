#include "ir/operator.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "ir/pointwise.h"
#include "system/forking.h"
#include "values/ivalue_conversion.h"
#include "values/primitive.h"

namespace torchscribe {
namespace {

using Raises = Effects::Raises;
using Operands = Effects::Operands;

constexpr Effects kBarrier{Effects::kEverything, Effects::kEverything, Raises::OnValues, Operands::Exposed, true};

// Intrinsics

constexpr Effects kAsksPython{.reads = Effects::kThread, .operands = Operands::Exposed};
constexpr Effects kReadsModes{.reads = Effects::kModes};
constexpr Effects kWritesModes{.reads = Effects::kModes, .writes = Effects::kModes};
constexpr Effects kWritesWorld{.reads = Effects::kWorld, .writes = Effects::kWorld};

constexpr uint8_t kData = Effects::kTensors | Effects::kContainers | Effects::kSlots;
constexpr Effects kReports{.reads = kData | Effects::kWorld, .writes = Effects::kWorld};
// Any operator may warn, so none may cross a change of the filters.
constexpr Effects kSwitchesWarnings{.writes = Effects::kWorld | Effects::kModes};
constexpr Effects kMeetsOtherThreads{.reads = kData | Effects::kRandom | Effects::kWorld,
                                     .writes = kData | Effects::kRandom | Effects::kWorld};

constexpr Effects checked(Effects effects) {
  effects.raises = Raises::OnValues;
  return effects;
}

struct IntrinsicRow {
  std::string_view name;
  Intrinsic intrinsic;
  int min_inputs, max_inputs, outputs;
  Effects effects;
};

constexpr int kAny = Operator::kAny;
constexpr IntrinsicRow kIntrinsics[] = {
    {"aten::is_grad_enabled", Intrinsic::IsGradEnabled, 0, 0, 1, kReadsModes},
    {"aten::set_grad_enabled", Intrinsic::SetGradEnabled, 1, 1, 0, kWritesModes},
    {"mode::is_inference_enabled", Intrinsic::IsInferenceEnabled, 0, 0, 1, kReadsModes},
    {"mode::enter_inference", Intrinsic::EnterInference, 1, 1, 1, kWritesModes},
    {"mode::exit_inference", Intrinsic::ExitInference, 1, 1, 0, kWritesModes},
    {"mode::is_autocast_enabled", Intrinsic::IsAutocastEnabled, 1, 1, 1, checked(kReadsModes)},
    {"mode::autocast_dtype", Intrinsic::AutocastDtype, 1, 1, 1, checked(kReadsModes)},
    {"mode::is_autocast_cache_enabled", Intrinsic::IsAutocastCacheEnabled, 0, 0, 1, kReadsModes},
    {"mode::enter_autocast", Intrinsic::EnterAutocast, 4, 4, 1, checked(kWritesModes)},
    {"mode::exit_autocast", Intrinsic::ExitAutocast, 1, 1, 0, kWritesModes},
    {"mode::enter_record_function", Intrinsic::EnterRecordFunction, 1, 1, 1, kWritesWorld},
    {"mode::exit_record_function", Intrinsic::ExitRecordFunction, 1, 1, 0, kWritesWorld},
    {"ts::manual_seed", Intrinsic::ManualSeed, 1, 1, 0, checked({.writes = Effects::kRandom})},
    {"random::default_generator", Intrinsic::DefaultGenerator, 1, 1, 1, kBarrier},
    {"random::make_generator", Intrinsic::MakeGenerator, 1, 1, 1, kBarrier},
    {"random::state", Intrinsic::GeneratorState, 1, 1, 1, kBarrier},
    {"random::set_state", Intrinsic::SetGeneratorState, 2, 2, 0, kBarrier},
    {"random::seed", Intrinsic::SeedGenerator, 2, 2, 0, kBarrier},
    {"mode::swap_attention_backends", Intrinsic::SwapAttentionBackends, 1, 1, 1, kWritesModes},
    {"state::get", Intrinsic::StateGet, 1, 1, 1, {.reads = Effects::kSlots}},
    {"state::set", Intrinsic::StateSet, 2, 2, 0, {.writes = Effects::kSlots, .operands = Operands::Exposed}},
    // Its result depends on the edge that was taken, which only a write keeps the passes from ignoring.
    {"py::caught", Intrinsic::Caught, 0, 0, 1, kWritesWorld},
    {"py::print", Intrinsic::Print, 1, 1, 0, checked(kWritesWorld)},
    {"ts::poll", Intrinsic::Poll, 0, 0, 0, checked(kWritesWorld)},
    {"ts::table", Intrinsic::Table, 2, 2, 1, {}},
    {"warnings::warn", Intrinsic::Warn, 3, 3, 0, checked(kReports)},
    {"warnings::filter", Intrinsic::FilterWarnings, 6, 6, 0, checked(kSwitchesWarnings)},
    {"warnings::enter_scope", Intrinsic::EnterWarningScope, 0, 0, 1, kSwitchesWarnings},
    {"warnings::exit_scope", Intrinsic::ExitWarningScope, 1, 1, 0, kSwitchesWarnings},
    {"logging::is_enabled", Intrinsic::IsLogged, 3, 3, 1, {.reads = Effects::kWorld}},
    {"logging::log", Intrinsic::Log, 8, 8, 0, checked(kReports)},
    {"lock::acquire", Intrinsic::AcquireLock, 3, 3, 1, checked(kMeetsOtherThreads)},
    {"lock::release", Intrinsic::ReleaseLock, 1, 1, 0, checked(kMeetsOtherThreads)},
    {"ts::thread_value", Intrinsic::ThreadValue, 2, 2, 1, checked({.reads = Effects::kThread})},
    {"ts::as_buffer", Intrinsic::AsBuffer, 2, 2, 1, kBarrier},
    {"ts::would_register", Intrinsic::WouldRegister, 2, 2, 1, kAsksPython},
    {"mode::setting", Intrinsic::Setting, 2, 2, 1, kReadsModes},
    {"mode::enter_device", Intrinsic::EnterDevice, 1, 1, 1, kWritesModes},
    {"mode::exit_device", Intrinsic::ExitDevice, 1, 1, 0, kWritesModes},
    {"ts::synchronize", Intrinsic::Synchronize, 1, 1, 0, checked(kReports)},
    {"ts::clock", Intrinsic::Clock, 1, 1, 1, kMeetsOtherThreads},  // no work may cross it
    {"transform::enter", Intrinsic::EnterTransform, 3, 3, 1, kBarrier},
    {"transform::exit", Intrinsic::ExitTransform, 1, 1, 0, kBarrier},
    {"transform::level", Intrinsic::TransformLevel, 0, 0, 1, kReadsModes},
    {"mode::swap_forward_grad", Intrinsic::SwapForwardGrad, 1, 1, 1, kWritesModes},
    {"ts::fused", Intrinsic::Fused, 0, kAny, kAny, kBarrier},
    {"ts::constant", Intrinsic::Constant, 0, 0, 1, {}},
    {"ts::call", Intrinsic::Call, 1, kAny, 1, kBarrier},
    {"ts::host_call", Intrinsic::HostCall, 3, 3, 1, kBarrier},
    {"ts::closure", Intrinsic::Closure, 1, kAny, 1, {.operands = Operands::Exposed, .fresh = true}},
    {"ts::suspend", Intrinsic::Suspend, 2, kAny, 1, {.operands = Operands::Exposed, .fresh = true}},
    {"autograd::is_plain_backward", Intrinsic::IsPlainBackward, 0, 0, 1, kWritesWorld},
    {"autograd::grad", Intrinsic::Grad, 6, 6, 1, kBarrier},
    {"autograd::backward", Intrinsic::Backward, 5, 5, 0, kBarrier},
    {"autograd::register_hook", Intrinsic::RegisterHook, 2, 2, 0, kBarrier},
    {"autograd::attach", Intrinsic::Attach, 8, 8, 1, kBarrier},
    {"autograd::checkpoint", Intrinsic::Checkpoint, 4, 4, 1, kBarrier},
};

// Primitives

Effects primitive_effects(const Primitive& primitive) {
  auto has = [&](uint32_t flags) { return (primitive.effects & flags) != 0; };
  Effects effects{.fresh = has(effect::kFresh)};
  if (has(effect::kReadsContainers)) effects.reads |= Effects::kContainers;
  if (has(effect::kReadsTensorData | effect::kReadsTensorMetadata)) effects.reads |= Effects::kTensors;
  if (has(effect::kReadsModes)) effects.reads |= Effects::kModes;
  if (has(effect::kWritesContainers)) effects.writes |= Effects::kContainers;
  if (has(effect::kWritesTensorData | effect::kWritesTensorMetadata)) effects.writes |= Effects::kTensors;
  if (has(effect::kRaisesShapeError)) effects.raises = Raises::OnMisuse;
  if (has(effect::kRaises)) effects.raises = Raises::OnValues;
  if (has(effect::kAliasesInput)) effects.operands = Operands::Aliased;
  bool sees_identity = primitive.name == "py::is" || primitive.name == "tensor::data_ptr";
  if (effects.writes || has(effect::kCapturesInput) || sees_identity) effects.operands = Operands::Exposed;
  return effects;
}

// Dispatcher operators

bool is_among(std::string_view name, std::string_view words) {
  return (" " + std::string(words) + " ").find(" " + std::string(name) + " ") != std::string::npos;
}

bool has_argument(const c10::FunctionSchema& schema, std::string_view names) {
  return std::ranges::any_of(schema.arguments(), [&](const c10::Argument& a) { return is_among(a.name(), names); });
}

// Most operators may check what their tensors hold, so this names those that are known not to.
bool checks_only_shapes(const c10::OperatorHandle& handle, std::string_view name) {
  if (handle.hasTag(at::Tag::pointwise)) return !has_argument(handle.schema(), "rounding_mode") && name != "mvlgamma";
  return is_among(name,
                  "_to_copy addmm alias amax amin arange bmm cat chunk contiguous conv1d conv2d conv3d detach dropout "
                  "empty empty_like expand expand_as flatten full layer_norm linear log_softmax matmul mean mm ones "
                  "permute reshape slice softmax split squeeze stack sum t to transpose unsqueeze view view_as zeros");
}

// A schema without annotations does not promise a new tensor: dropout, type_as and _unsafe_view return their input or
// a view of it. Only public pointwise and core operators that have kernels of their own are trusted to,
// and the layers listed here.
bool returns_new_tensors(const c10::OperatorHandle& handle, std::string_view name) {
  const bool listed = is_among(
      name,
      "_native_multi_head_attention _transformer_encoder_layer_fwd adaptive_avg_pool2d baddbmm batch_norm "
      "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d dot embedding group_norm gru "
      "gru_cell instance_norm layer_norm linear log_softmax logsumexp lstm lstm_cell matmul max_pool2d mv ones "
      "outer prelu repeat rms_norm rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell scaled_dot_product_attention "
      "softmax stack where zeros adaptive_avg_pool1d cosine_similarity glu huber_loss kl_div l1_loss mse_loss "
      "smooth_l1_loss new_zeros zeros_like index_add");
  if (listed) return !handle.schema().hasAnyAliasInfo();
  return (handle.hasTag(at::Tag::pointwise) || handle.hasTag(at::Tag::core)) && !name.starts_with('_') &&
         !handle.schema().hasAnyAliasInfo() &&
         !handle.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
}

void infer_effects(const c10::OperatorHandle& handle, Operator& op) {
  const c10::FunctionSchema& schema = handle.schema();
  // Another library's schema may say anything, and an operator with no result exists for an effect that none can say.
  if (op.name_space() != "aten" || schema.returns().empty() || schema.name() == "aten::from_file") {
    op.effects = kBarrier;
    return;
  }
  std::string_view name = std::string_view(schema.name()).substr(std::string_view("aten::").size());
  Effects& effects = op.effects;
  effects.reads = Effects::kTensors | Effects::kContainers | Effects::kModes;
  effects.raises = checks_only_shapes(handle, name) ? Raises::OnMisuse : Raises::OnValues;
  effects.operands = returns_new_tensors(handle, name) ? Operands::Read : Operands::Aliased;
  if (op.row) effects.raises = op.row->raises, effects.operands = op.row->operands;
  effects.fresh = true;

  // The norms update their running statistics without an annotation.
  if (schema.is_mutable() || has_argument(schema, "running_mean running_var")) {
    effects.writes |= Effects::kTensors;
    effects.operands = Operands::Exposed;
  }
  if (is_among(name, "is_set_to _has_same_storage_numel")) effects.operands = Operands::Exposed;
  // Composite operators such as attention and the recurrent layers draw without the tag in some releases.
  if (handle.hasTag(at::Tag::nondeterministic_seeded) || name.find("dropout") != std::string_view::npos ||
      has_argument(schema, "generator dropout dropout_p")) {
    effects.reads |= Effects::kRandom;
    effects.writes |= Effects::kRandom;
  }
  if (is_among(name,
               "batch_norm native_batch_norm instance_norm dropout feature_dropout alpha_dropout "
               "feature_alpha_dropout")) {
    for (size_t index = 0; index < op.arguments.size(); ++index) {
      if (is_among(op.arguments[index].name, "training train use_input_stats")) op.training_argument = index;
    }
  }
}

Operator dispatcher_operator(std::string_view name, const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  int inputs = static_cast<int>(schema.arguments().size());
  Operator op{.name = std::string(name),
              .min_inputs = inputs,
              .max_inputs = inputs,
              .outputs = static_cast<int>(schema.returns().size()),
              .schema = std::make_shared<const c10::FunctionSchema>(schema)};
  for (const c10::Argument& argument : schema.arguments()) {
    op.arguments.push_back({argument.name(), default_value(argument)});
  }
  if (const auto found = pointwise_rows().find(name); found != pointwise_rows().end()) op.row = found->second;
  infer_effects(handle, op);
  return op;
}

std::optional<c10::OperatorHandle> find_handle(std::string_view name) {
  size_t dot = name.find('.');
  if (dot != std::string_view::npos && dot + 1 == name.size()) return std::nullopt;
  std::string overload(dot == std::string_view::npos ? "" : name.substr(dot + 1));
  return c10::Dispatcher::singleton().findSchema({std::string(name.substr(0, dot)), overload});
}

class OperatorTable {
 public:
  OperatorTable() {
    for (const IntrinsicRow& row : kIntrinsics) {
      add({std::string(row.name), row.min_inputs, row.max_inputs, row.outputs, row.effects, nullptr, row.intrinsic});
    }
    static_assert(kVariadic == kAny);
    for (const Primitive& row : primitives()) {
      add({std::string(row.name), row.min_arguments, row.max_arguments, row.outputs, primitive_effects(row), &row});
    }
  }

  const Operator* find(std::string_view name) {
    std::lock_guard lock(mutex_);
    auto entry = by_name_.find(name);
    const Operator* known = entry == by_name_.end() ? nullptr : entry->second;
    if (known && (!known->is_dispatched() || known->name_space() == "aten")) return known;
    // A library can withdraw an operator, and define it again with another schema.
    std::optional<c10::OperatorHandle> handle = find_handle(name);
    if (!handle) return nullptr;
    return known && *known->schema == handle->schema() ? known : add(dispatcher_operator(name, *handle));
  }

 private:
  const Operator* add(Operator op) {
    const Operator& stored = operators_.emplace_back(std::move(op));
    return by_name_[stored.name] = &stored;
  }

  Mutex mutex_;
  std::deque<Operator> operators_;
  std::map<std::string, const Operator*, std::less<>> by_name_;
};

}  // namespace

const Operator* find_operator(std::string_view name) {
  static auto* table = new OperatorTable;  // never freed, as threads may still run programs at exit
  return table->find(name);
}

const Operator& get_operator(std::string_view name) {
  if (const Operator* op = find_operator(name)) return *op;
  throw IrError("unknown operator " + std::string(name) + "; if a library defines it, load that library first");
}

}  // namespace torchscribe
