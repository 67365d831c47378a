// Activation checkpointing as torch.utils.checkpoint does it with use_reentrant=False: autograd records the region as
// usual, but keeps a ticket in place of each saved tensor. The first ticket to be redeemed runs the region again.
#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <functional>
#include <mutex>

#include "runtime/autograd.h"
#include "runtime/interpreter.h"
#include "runtime/modes.h"
#include "values/autocast_state.h"
#include "values/error.h"
#include "values/host.h"

namespace torchscribe::autograd {
namespace {

using torch::autograd::Engine;
using torch::autograd::SavedVariableHooks;
using HookFactory = std::function<std::unique_ptr<SavedVariableHooks>()>;

// PyTorch's stack of saved-tensor hooks holds Python objects only, but a saved tensor asks the default engine for its
// hooks. So while a region runs, and on its thread alone, the default engine is one that answers with ours.
class HookedEngine final : public Engine {
 public:
  static Value run(const HookFactory& factory, const Closure& region) {
    static std::once_flag installed;
    std::call_once(installed, [] {
      instance_ = new HookedEngine(Engine::get_default_engine());
      torch::autograd::set_default_engine_stub([]() -> Engine& { return factory_ ? *instance_ : instance_->real_; });
    });
    auto restore = c10::make_scope_exit([outer = std::exchange(factory_, &factory)] { factory_ = outer; });
    return region({});
  }

  std::unique_ptr<SavedVariableHooks> get_default_saved_variable_hooks() override { return (*factory_)(); }

  std::unique_ptr<torch::autograd::AnomalyMetadata> make_anomaly_metadata() override {
    return real_.make_anomaly_metadata();
  }

  torch::autograd::variable_list execute(const torch::autograd::edge_list& roots,
                                         const torch::autograd::variable_list& inputs, bool keep_graph,
                                         bool create_graph, bool accumulate_grad,
                                         const torch::autograd::edge_list& outputs) override {
    return real_.execute(roots, inputs, keep_graph, create_graph, accumulate_grad, outputs);
  }

 private:
  explicit HookedEngine(Engine& real) : real_(real) {}

  static inline HookedEngine* instance_ = nullptr;
  static inline thread_local const HookFactory* factory_ = nullptr;
  Engine& real_;
};

class RandomState {
 public:
  explicit RandomState(std::vector<at::Generator> generators) : generators_(std::move(generators)) {
    for (at::Generator& generator : generators_) {
      std::lock_guard lock(generator.mutex());
      states_.push_back(generator.get_state());
    }
  }

  // Puts this state into the generators, and gives the one that they had.
  RandomState exchange() {
    RandomState previous(generators_);
    for (size_t index = 0; index < generators_.size(); ++index) {
      std::lock_guard lock(generators_[index].mutex());
      generators_[index].set_state(states_[index]);
    }
    return previous;
  }

 private:
  std::vector<at::Generator> generators_;
  std::vector<at::Tensor> states_;
};

std::vector<at::Generator> generators_for(const std::vector<Value>& tensors) {
  std::vector<at::Generator> generators{at::globalContext().defaultGenerator(c10::kCPU)};
  for (const Value& tensor : tensors) {
    c10::Device device = tensor.as_tensor().device();
    if (!device.is_cpu() && !device.is_meta()) generators.push_back(at::globalContext().defaultGenerator(device));
  }
  return generators;
}

// It unwinds the region like any Python exception, so that `with` blocks restore their modes.
[[noreturn]] void stop_recomputing() {
  static const ClassRef cls = std::make_shared<const Class>(Class{
      "torchscribe",
      "StopRecomputation",
      {"torchscribe.StopRecomputation", "builtins.Exception", "builtins.BaseException", "builtins.object"},
  });
  throw ProgramError(make_exception(cls, {}));
}

// Keeps its tensor, as autograd does with no hooks, and shows it to an observer.
class Witness final : public SavedVariableHooks {
 public:
  explicit Witness(std::function<void(const at::Tensor&)> observe) : observe_(std::move(observe)) {}

  void call_pack_hook(const at::Tensor& tensor) override {
    tensor_ = tensor.detach();
    observe_(tensor_);
  }
  at::Tensor call_unpack_hook() override { return tensor_; }

 private:
  std::function<void(const at::Tensor&)> observe_;
  at::Tensor tensor_;
};

// One call of a checkpointed function. Its tickets own it.
class Region {
 public:
  Region(Value closure, const std::vector<Value>& inputs, bool preserve_random_state, bool early_stop)
      : closure_(std::move(closure)),
        random_state_(preserve_random_state ? generators_for(inputs) : std::vector<at::Generator>()),
        early_stop_(early_stop) {
    for (const Value& input : inputs) inputs_.emplace_back(input.as_tensor(), /*is_output=*/false);
  }

  size_t issue_ticket(const at::Tensor& tensor) {
    std::lock_guard lock(mutex_);
    expected_.push_back({tensor.sizes().vec(), tensor.scalar_type(), tensor.device()});
    return expected_.size() - 1;
  }

  // Each backward pass recomputes once, and each tensor is let go as it is handed over.
  at::Tensor redeem(size_t ticket) {
    std::lock_guard lock(mutex_);
    int pass = torch::autograd::get_current_graph_task_id();
    if (pass != pass_ || ticket >= recomputed_.size() || !recomputed_[ticket].defined()) {
      recomputed_ = recompute();
      pass_ = pass;
    }
    return std::move(recomputed_[ticket]);
  }

  void discard(size_t ticket) {
    std::lock_guard lock(mutex_);
    expected_[ticket].wanted = false;
    if (ticket < recomputed_.size()) recomputed_[ticket].reset();
  }

 private:
  struct Expectation {
    std::vector<int64_t> sizes;
    c10::ScalarType dtype;
    c10::Device device;
    bool wanted = true;
  };

  std::vector<at::Tensor> recompute() {
    for (const torch::autograd::SavedVariable& input : inputs_) input.unpack();  // raises if one was overwritten
    c10::AutoGradMode record(true);
    auto restore_random = c10::make_scope_exit([present = random_state_.exchange()]() mutable { present.exchange(); });
    std::vector<Value> scopes;
    auto leave_scopes = c10::make_scope_exit([&] { std::for_each(scopes.rbegin(), scopes.rend(), modes::leave); });
    for (const AutocastState& state : autocast_) scopes.push_back(modes::enter_autocast(state));

    std::vector<at::Tensor> tensors;
    auto is_complete = [&] { return tensors.size() == expected_.size(); };
    auto collect = [&](const at::Tensor& tensor) {
      if (is_complete()) return;
      const Expectation& first = expected_[tensors.size()];
      TORCH_CHECK(
          tensor.sizes() == first.sizes && tensor.scalar_type() == first.dtype && tensor.device() == first.device,
          "a checkpointed function saved a different tensor for backward when it ran again");
      tensors.push_back(first.wanted ? tensor : at::Tensor());
      if (early_stop_ && is_complete()) stop_recomputing();
    };
    try {
      HookedEngine::run([&] { return std::make_unique<Witness>(collect); }, closure_.as_opaque<Closure>());
    } catch (const ProgramError&) {
      if (!early_stop_ || !is_complete()) throw;
    }
    TORCH_CHECK(is_complete(), "a checkpointed function saved fewer tensors for backward when it ran again");
    return tensors;
  }

  Value closure_;
  std::vector<torch::autograd::SavedVariable> inputs_;
  RandomState random_state_;
  std::array<AutocastState, 2> autocast_{AutocastState::of(c10::kCPU), AutocastState::of(c10::kCUDA)};
  bool early_stop_;

  std::recursive_mutex mutex_;
  std::vector<Expectation> expected_;
  std::vector<at::Tensor> recomputed_;
  int pass_ = -1;
};

class Ticket final : public SavedVariableHooks {
 public:
  explicit Ticket(std::shared_ptr<Region> region) : region_(std::move(region)) {}
  ~Ticket() override {
    if (number_) region_->discard(*number_);
  }

  void call_pack_hook(const at::Tensor& tensor) override { number_ = region_->issue_ticket(tensor); }
  at::Tensor call_unpack_hook() override {
    return run_for_engine([&] { return region_->redeem(*number_); });
  }

 private:
  std::shared_ptr<Region> region_;
  std::optional<size_t> number_;
};

}  // namespace

Value checkpoint(Args in) {
  const Closure& function = in[0].as_opaque<Closure>();
  if (!c10::GradMode::is_enabled()) return function({});
  auto region = std::make_shared<Region>(in[0], in[1].as_tuple().items, in[2].as_bool(), in[3].as_bool());
  return HookedEngine::run([&] { return std::make_unique<Ticket>(region); }, function);
}

}  // namespace torchscribe::autograd
