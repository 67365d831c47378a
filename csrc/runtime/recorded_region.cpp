#include "runtime/recorded_region.h"

#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/engine.h>

#include <algorithm>
#include <unordered_set>

#include "runtime/backward_node.h"
#include "runtime/fused_group.h"
#include "runtime/interpreter.h"
#include "runtime/modes.h"
#include "values/autocast_state.h"
#include "values/stand_in.h"

namespace torchscribe {
namespace {

using autodiff::StepId;
namespace impl = torch::autograd::impl;

// Calls of yet other dtypes, ranks and broadcasts run as in eager.
constexpr int kMaxPlans = 32;
// How much of the graph is searched for a way from one input to another.
constexpr size_t kMaxSearch = 512;

// Asking for the history of such a view raises, and eager asks only where an operator has a derivative.
bool has_lost_its_history(const at::Tensor& tensor) {
  const torch::autograd::DifferentiableViewMeta* view = impl::get_view_autograd_meta(tensor);
  return view && view->has_bw_view() && view->get_creation_meta() != torch::autograd::CreationMeta::DEFAULT &&
         view->get_attr_version() != tensor._version();
}

// The device of the inputs, if they are plain and autograd records any.
std::optional<c10::Device> recording_device(std::span<const Value> inputs) {
  const auto is_recorded = [](const Value& input) { return input.is_tensor() && input.as_tensor().requires_grad(); };
  if (!c10::GradMode::is_enabled() || std::ranges::none_of(inputs, is_recorded)) return std::nullopt;
  // Inference mode records nothing, even where the grad mode is switched on again.
  if (c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality)) return std::nullopt;
  const c10::NoGradGuard as_if;
  std::optional<c10::Device> device;
  for (const Value& input : inputs) {
    if (!input.is_tensor()) continue;
    const at::Tensor* tensor = stand_in::plain_tensor(input);
    if (!tensor || tensor->is_inference() || (device && *device != tensor->device())) return std::nullopt;
    if (has_lost_its_history(*tensor)) return std::nullopt;
    // Eager would add up the gradients of its uses in that dtype.
    const torch::autograd::AutogradMeta* meta = impl::get_autograd_meta(*tensor);
    if (meta && (meta->grad_dtype_ || meta->allow_grad_dtype_mismatch_)) return std::nullopt;
    device = tensor->device();
  }
  return device;
}

// Anomaly mode looks at each operator's gradient. But a checkpoint has to save the same tensors when it runs again.
bool looks_for_anomalies() {
  return torch::autograd::AnomalyMode::is_enabled() &&
         !torch::autograd::Engine::get_default_engine().get_default_saved_variable_hooks();
}

bool has_hooks(const at::Tensor& tensor) {
  const auto& node = tensor.grad_fn();
  return node ? !node->tensor_pre_hooks().empty() || !node->retains_grad_hooks().empty() : !impl::hooks(tensor).empty();
}

bool may_follow_from(const at::Tensor& tensor, const at::Tensor& source) {
  if (tensor.is_same(source)) return true;
  const auto goal = source.grad_fn() ? source.grad_fn() : impl::try_get_grad_accumulator(source);
  if (!goal || !tensor.grad_fn()) return false;
  std::vector<const torch::autograd::Node*> open = {tensor.grad_fn().get()};
  std::unordered_set<const torch::autograd::Node*> seen;
  while (!open.empty()) {
    const torch::autograd::Node* node = open.back();
    open.pop_back();
    if (node == goal.get() || seen.size() > kMaxSearch) return true;
    if (!node || !seen.insert(node).second) continue;
    for (const auto& edge : node->next_edges()) open.push_back(edge.function.get());
  }
  return false;
}

// Whether the engine would run nothing outside the region to answer its `autograd.grad`.
bool sees_whole_path(const autodiff::Traversal& traversal, const std::vector<at::Tensor>& tensors) {
  return std::ranges::none_of(traversal.differentiated, [&](StepId source) {
    return has_hooks(tensors[source]) || std::ranges::any_of(traversal.reached, [&](StepId other) {
             return other != source && may_follow_from(tensors[other], tensors[source]);
           });
  });
}

// As eager's operator leaves it: no view, and with the version of one that was written in place.
at::Tensor as_result(at::Tensor tensor, const autodiff::Step& step) {
  if (tensor.is_view() || step.is_view()) tensor = tensor.tensor_data();
  while (step.writes && step.external && tensor._version() < step.writes) impl::bump_version(tensor);
  return tensor;
}

Value output_for(const autodiff::Argument& output, std::span<const int64_t> sizes,
                 const std::vector<at::Tensor>& tensors) {
  if (output.is_tensor()) return tensors[output.id];
  if (output.items.empty()) return autodiff::value_of(output, sizes, {});
  std::vector<Value> items;
  for (const autodiff::Argument& item : output.items) items.push_back(output_for(item, sizes, tensors));
  return Value::tuple(std::move(items));
}

}  // namespace

struct RecordedRegion::Call {
  c10::Device device;
  std::optional<c10::ScalarType> autocast;
  autodiff::Integers key, leaves, sizes;
};

struct RecordedRegion::Entry {
  autodiff::Integers key;
  autodiff::SizeTable sizes;
  std::shared_ptr<const autograd::RegionPlan> plan;  // null if the region cannot be traced
  std::unique_ptr<const Entry> older;
  int count = 1;
};

RecordedRegion::~RecordedRegion() { delete newest_.load(); }

// The oldest that fits, so that a call that is repeated for a checkpoint finds the same.
auto RecordedRegion::find(Call& call) const -> const Entry* {
  c10::SmallVector<const Entry*, 4> alike;
  for (const Entry* entry = newest_.load(std::memory_order_acquire); entry; entry = entry->older.get()) {
    if (entry->key == call.key) alike.push_back(entry);
  }
  for (const Entry* entry : alike | std::views::reverse) {
    if (entry->sizes.evaluate(call.leaves, call.sizes)) return entry;
  }
  return nullptr;
}

auto RecordedRegion::add(Call& call, std::span<const Value> inputs) const -> const Entry* {
  const std::lock_guard lock(mutex_);
  const Entry *newest = newest_.load(), *found = find(call);
  if (found || (newest && newest->count == kMaxPlans)) return found;
  const modes::PlainModes plain;
  auto entry = std::make_unique<Entry>(Entry{call.key});
  autodiff::Trace trace{.device = call.device};
  try {
    const autodiff::Trace::Scope scope(trace);
    autodiff::Plan plan(*region_, inputs, call.autocast);
    entry->plan = std::make_shared<autograd::RegionPlan>(trace, std::move(plan));
  } catch (const autodiff::Unfusable&) {
  }
  entry->sizes = std::move(trace.sizes);
  entry->sizes.evaluate(call.leaves, call.sizes);
  entry->older.reset(newest);
  if (newest) entry->count += newest->count;
  newest_.store(entry.get(), std::memory_order_release);
  return entry.release();
}

bool RecordedRegion::run(CodeCache& cache, std::span<Value> inputs, std::span<Value> outputs) const {
  const std::optional<c10::Device> device = recording_device(inputs);
  if (!device || stand_in::is_intercepted() || FusionObserver::bars_regions() || looks_for_anomalies()) return false;
  Call call{*device};
  if (stand_in::autocasts(device->type())) call.autocast = AutocastState::of(device->type()).dtype;
  call.key = {device->is_cuda(), device->index(), static_cast<int64_t>(c10::get_default_dtype_as_scalartype()),
              static_cast<int64_t>(call.autocast.value_or(c10::ScalarType::Undefined))};
  if (!autodiff::describe(inputs, call.key, call.leaves)) return false;
  const Entry* entry = find(call);
  if (!entry) entry = add(call, inputs);
  if (!entry || !entry->plan) return false;

  const auto& [trace, plan, forward, nodes] = *entry->plan;
  std::vector<at::Tensor> tensors(trace.size());
  for (StepId id : plan.inputs) {
    const autodiff::Step& step = trace.steps[id];
    const int64_t cast = step.input - std::ssize(inputs);
    tensors[id] = cast < 0 ? inputs[step.input].as_tensor()
                           : cached_cast(inputs[plan.traversal.cached_casts[cast]].as_tensor(), step.dtype);
    // The cache may hold a cast that was made while autograd was off.
    if (tensors[id].requires_grad() != step.tracked) return false;
  }
  if (!sees_whole_path(plan.traversal, tensors)) return false;

  std::vector<torch::autograd::Edge> edges(nodes.empty() ? 0 : tensors.size());
  std::vector<Value> arguments, results(plan.results.size());
  arguments.reserve(plan.inputs.size() + forward.settings.size());
  for (StepId id : plan.inputs) {
    if (!nodes.empty() && trace.steps[id].tracked) edges[id] = impl::gradient_edge(tensors[id]);
    arguments.emplace_back(tensors[id]);
    if (!plan.outlasts[id]) tensors[id].reset();
  }
  forward.add_settings(call.sizes, inputs, arguments);
  const auto run = std::make_shared<autograd::RegionRun>(autograd::RegionRun{entry->plan, std::move(call.leaves)});
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_float()) run->numbers.resize(inputs.size()), run->numbers[i] = inputs[i];
    inputs[i] = Value();
  }
  {
    const c10::NoGradGuard unrecorded;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    run_within(cache, forward.code, arguments, results);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    tensors[plan.results[i]] = as_result(std::move(results[i]).take_tensor(), trace.steps[plan.results[i]]);
  }
  autograd::record(run, call.sizes, tensors, edges);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = output_for(plan.traversal.outputs[i], call.sizes, tensors);
  return true;
}

}  // namespace torchscribe
