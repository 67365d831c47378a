#include "runtime/modes.h"

#include <ATen/Context.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <utility>

#include "values/cuda_library.h"

namespace torchscribe::modes {
namespace {

class Scope : public Opaque {
 public:
  void leave() {
    if (std::exchange(open_, false)) restore();
  }
  bool is_open() const { return open_; }

 private:
  virtual void restore() = 0;

  bool open_ = true;
};

class InferenceScope final : public Scope {
 public:
  explicit InferenceScope(bool enabled) : guard_(enabled) {}
  ~InferenceScope() override {}
  std::string_view type_name() const override { return "inference_mode"; }

 private:
  void restore() override { guard_.~InferenceMode(); }

  union {
    c10::InferenceMode guard_;  // in a union, so that only restore() destroys it
  };
};

class AutocastScope final : public Scope {
 public:
  explicit AutocastScope(const AutocastState& state) : previous_(AutocastState::of(state.device)) { state.enter(); }
  std::string_view type_name() const override { return "autocast"; }

 private:
  void restore() override { previous_.restore(); }

  AutocastState previous_;
};

class ProfilerScope final : public Scope {
 public:
  explicit ProfilerScope(const std::string& name) {
    if (record_.isActive()) record_.before(name);
  }
  std::string_view type_name() const override { return "record_function"; }

 private:
  void restore() override { record_.end(); }

  at::RecordFunction record_{at::RecordScope::USER_SCOPE};
};

class PlainScope final : public Scope {
 public:
  explicit PlainScope(std::function<void()> restore) : restore_(std::move(restore)) {}
  std::string_view type_name() const override { return "scope"; }

 private:
  void restore() override { restore_(); }

  std::function<void()> restore_;
};

thread_local Savepoint::Changes* changes = nullptr;  // of the innermost savepoint

Value noted(Value scope) {
  if (changes) changes->open_scopes.push_back(scope);
  return scope;
}

c10::DeviceType parse_type(const std::string& device_type) { return c10::Device(device_type).type(); }

// Like torch.autocast, this warns where it cannot do what was asked.
bool can_autocast(const AutocastState& state) {
  if (state.device == c10::kCUDA) {
    if (!at::hasCUDA()) TORCH_WARN("autocast stays off, because there is no CUDA device");
    return at::hasCUDA();
  }
  if (state.dtype == c10::kBFloat16 || state.dtype == c10::kHalf) return true;
  TORCH_WARN("autocast stays off, because on ", state.device, " it needs torch.bfloat16 or torch.float16");
  return false;
}

void seed_generator(c10::Device device, int64_t seed) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  std::lock_guard lock(generator.mutex());
  generator.set_current_seed(static_cast<uint64_t>(seed));
}

}  // namespace

Value enter_inference(bool enabled) { return noted(Value::opaque<InferenceScope>(enabled)); }

Value enter_autocast(const std::string& device_type, const Value& dtype, bool enabled, const Value& cache_enabled) {
  AutocastState state = AutocastState::of(parse_type(device_type));  // raises for a device that has no autocast
  if (!dtype.is_none()) state.dtype = dtype.as_dtype();
  if (!cache_enabled.is_none()) state.cache_enabled = cache_enabled.as_bool();
  state.enabled = enabled && can_autocast(state);
  return enter_autocast(state);
}

Value enter_autocast(const AutocastState& state) { return noted(Value::opaque<AutocastScope>(state)); }

Value enter_record_function(const std::string& name) { return noted(Value::opaque<ProfilerScope>(name)); }

Value enter_scope(std::function<void()> restore) { return noted(Value::opaque<PlainScope>(std::move(restore))); }

void leave(const Value& scope) {
  scope.as_opaque<Scope>().leave();
  if (!changes) return;
  std::vector<Value>& open = changes->open_scopes;
  while (!open.empty() && !open.back().as_opaque<Scope>().is_open()) open.pop_back();
}

bool is_autocast_enabled(const std::string& device_type) { return AutocastState::of(parse_type(device_type)).enabled; }

Value autocast_dtype(const std::string& device_type) { return AutocastState::of(parse_type(device_type)).dtype; }

bool is_autocast_cache_enabled() { return AutocastState::of(c10::kCPU).cache_enabled; }

int64_t swap_attention_backends(int64_t allowed) {
  at::Context& context = at::globalContext();
  int64_t before = context.userEnabledMathSDP() | context.userEnabledFlashSDP() << 1 |
                   context.userEnabledMemEfficientSDP() << 2 | context.userEnabledCuDNNSDP() << 3 |
                   context.userEnabledOverrideableSDP() << 4;
  context.setSDPUseMath(allowed & 1);
  context.setSDPUseFlash(allowed & 2);
  context.setSDPUseMemEfficient(allowed & 4);
  context.setSDPUseCuDNN(allowed & 8);
  context.setSDPUseOverrideable(allowed & 16);
  if (changes && !changes->attention_backends) changes->attention_backends = before;
  return before;
}

bool swap_forward_grad(bool enabled) {
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const bool before = state.get_fw_grad_mode();
  state.set_fw_grad_mode(enabled);
  if (changes && !changes->forward_grad) changes->forward_grad = before;
  return before;
}

Savepoint::Savepoint() : outer_(std::exchange(changes, &changes_)), grad_enabled_(c10::GradMode::is_enabled()) {}

Savepoint::~Savepoint() { changes = outer_; }

void Savepoint::restore() {
  const std::vector<Value> open = std::exchange(changes_.open_scopes, {});
  std::for_each(open.rbegin(), open.rend(), leave);
  if (changes_.attention_backends) swap_attention_backends(*changes_.attention_backends);
  if (changes_.forward_grad) swap_forward_grad(*changes_.forward_grad);
  c10::GradMode::set_enabled(grad_enabled_);
}

void synchronize(c10::Device device) {
  const c10::impl::VirtualGuardImpl backend(device.type());
  backend.synchronizeDevice(device.has_index() ? device.index() : backend.getDevice().index());
}

void manual_seed(int64_t seed) {
  seed_generator(c10::kCPU, seed);
  if (!at::hasCUDA()) return;
  start_cuda(c10::kCUDA);  // or a seed that Python has put off would come after this one
  for (c10::DeviceIndex index = 0; index < at::detail::getCUDAHooks().deviceCount(); ++index) {
    seed_generator({c10::kCUDA, index}, seed);
  }
}

}  // namespace torchscribe::modes
