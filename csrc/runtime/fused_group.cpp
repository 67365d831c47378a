#include "runtime/fused_group.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "kernels/plan.h"
#include "kernels/render.h"

namespace torchscribe {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using kernels::Target;
using Inputs = std::span<const Value>;

// A group forgets its plans when it has this many. Making one takes microseconds, as its kernels are kept.
constexpr size_t kMaxPlans = 128;

thread_local FusionObserver* current_observer = nullptr;

// Any other key, such as Conjugate, Python or NestedTensor, changes what an operator does.
constexpr DispatchKeySet kPlainCpu({DispatchKey::CPU, DispatchKey::AutogradCPU, DispatchKey::ADInplaceOrView,
                                    DispatchKey::AutocastCPU});
constexpr DispatchKeySet kPlainCuda({DispatchKey::CUDA, DispatchKey::AutogradCUDA, DispatchKey::ADInplaceOrView,
                                     DispatchKey::AutocastCUDA});

bool is_plain(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return (kPlainCpu.isSupersetOf(impl.key_set()) || kPlainCuda.isSupersetOf(impl.key_set())) && impl.has_storage() &&
         !impl.is_wrapped_number() && impl.numel() > 0 && impl.storage_initialized() && !tensor._fw_grad(0).defined();
}

// The one device of the tensors among the inputs, if they are all plain, dense and not empty.
std::optional<c10::Device> plain_device(Inputs inputs) {
  std::optional<c10::Device> device;
  for (const Value& input : inputs) {
    if (!input.is_tensor()) continue;
    const at::Tensor& tensor = input.as_tensor();
    if (!is_plain(tensor) || (device && *device != tensor.device())) return std::nullopt;
    device = tensor.device();
  }
  return device;
}

bool autograd_records(Inputs inputs) {
  return c10::GradMode::is_enabled() && std::ranges::any_of(inputs, [](const Value& input) {
           return input.is_tensor() && input.as_tensor().requires_grad();
         });
}

bool has_autocast_rule(const Function& body, DispatchKey autocast) {
  return std::ranges::any_of(body.blocks.front().nodes, [&](const Node& node) {
    // square has no kernels of its own: it calls pow.
    const Operator& op = node.op->name == "aten::square" ? get_operator("aten::pow.Tensor_Scalar") : *node.op;
    const auto handle = op.schema ? c10::Dispatcher::singleton().findSchema(op.schema->operator_name()) : std::nullopt;
    return !handle || handle->hasKernelForDispatchKey(autocast);
  });
}

// Eager's own kernel is as fast for one operator, and needs no building.
std::optional<kernels::Lowered> lower_if_worthwhile(const Function& body, Inputs inputs, Target target) {
  std::optional<kernels::Lowered> lowered = kernels::lower(body, inputs, target);
  const bool worthwhile = lowered && std::ranges::count(lowered->terms, -1, &kernels::Term::input) > 1;
  return worthwhile ? std::move(lowered) : std::nullopt;
}

void list_sources(const Function& body, Inputs inputs, Target target, std::vector<std::string>& sources) {
  if (!plain_device(inputs)) return;
  const std::optional<kernels::Lowered> lowered = lower_if_worthwhile(body, inputs, target);
  const std::optional<kernels::Schedule> schedule =
      lowered ? kernels::schedule(*lowered, inputs, target) : std::nullopt;
  if (!schedule) return;
  for (const kernels::Stage& stage : schedule->stages) {
    const kernels::Kernel kernel = stage.kernel(*lowered);
    std::string source = target == Target::Cuda ? kernels::render_cuda(kernel) : kernels::render_c(kernel);
    if (std::ranges::find(sources, source) == sources.end()) sources.push_back(std::move(source));
  }
}

using Key = c10::SmallVector<int64_t, 64>;

struct KeyHash {
  size_t operator()(const Key& key) const {
    uint64_t hash = 0;
    for (int64_t word : key) hash = hash * 0x9e3779b1 + static_cast<uint64_t>(word);
    return hash;
  }
};

}  // namespace

class FusedGroup::Cache {
 public:
  explicit Cache(std::shared_ptr<const Function> body)
      : body_(std::move(body)),
        exponents_(kernels::find_exponents(*body_)),
        cpu_autocasts_(has_autocast_rule(*body_, DispatchKey::AutocastCPU)),
        cuda_autocasts_(has_autocast_rule(*body_, DispatchKey::AutocastCUDA)) {}

  const Function& body() const { return *body_; }

  // Null if the group has to run unfused.
  std::shared_ptr<const kernels::Plan> find_plan(Inputs inputs) {
    if (autograd_records(inputs)) return nullptr;
    const std::optional<c10::Device> device = plain_device(inputs);
    if (!device || modes_interfere(*device)) return nullptr;

    Key key;
    add_types(inputs, *device, key);
    const size_t type_words = key.size();
    add_layouts(inputs, *device, key);

    std::unique_lock lock(mutex_);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    std::shared_ptr<kernels::Specialization> specialization =
        specialize(Key(key.begin(), key.begin() + type_words), inputs, *device);
    if (!specialization) return nullptr;
    lock.unlock();  // building a kernel takes long
    std::shared_ptr<const kernels::Plan> plan = kernels::Plan::create(std::move(specialization), inputs);
    lock.lock();
    if (plans_.size() >= kMaxPlans) plans_.clear();
    plans_.emplace(std::move(key), plan);
    return plan;
  }

 private:
  bool modes_interfere(c10::Device device) const {
    const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
    // A dispatch mode, a tracer or a functorch transform has to see every operator.
    if (!c10::default_included_set.isSupersetOf(local.included_)) return true;
    return device.is_cuda() ? cuda_autocasts_ && !local.excluded_.has(DispatchKey::AutocastCUDA)
                            : cpu_autocasts_ && !local.excluded_.has(DispatchKey::AutocastCPU);
  }

  // All that kernels::lower() depends on.
  void add_types(Inputs inputs, c10::Device device, Key& key) const {
    key.append({device.is_cuda(), device.index(), static_cast<int64_t>(c10::get_default_dtype_as_scalartype())});
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value& input = inputs[i];
      int64_t detail = 0;
      if (input.is_tensor()) {
        detail = static_cast<int64_t>(input.as_tensor().scalar_type()) << 1 | (input.as_tensor().dim() > 0);
      } else if (input.is(Kind::Dtype)) {
        detail = static_cast<int64_t>(input.as_dtype());
      } else if (exponents_[i] && input.is_real()) {
        detail = kernels::exponent_form(input.as_float());
      }
      key.push_back(detail << 8 | static_cast<int64_t>(input.kind()));
    }
  }

  // What kernels::schedule() depends on besides.
  static void add_layouts(Inputs inputs, c10::Device device, Key& key) {
    for (const Value& input : inputs) {
      if (!input.is_tensor()) continue;
      const at::Tensor& tensor = input.as_tensor();
      key.push_back(tensor.dim() << 1 | (device.is_cuda() && kernels::is_aligned(tensor.const_data_ptr())));
      key.append(tensor.sizes().begin(), tensor.sizes().end());
      key.append(tensor.strides().begin(), tensor.strides().end());
    }
  }

  std::shared_ptr<kernels::Specialization> specialize(Key types, Inputs inputs, c10::Device device) {
    if (const auto found = specializations_.find(types); found != specializations_.end()) return found->second;
    std::optional<kernels::Lowered> lowered = lower_if_worthwhile(*body_, inputs, kernels::target_of(device));
    return specializations_[std::move(types)] =
               lowered ? std::make_shared<kernels::Specialization>(std::move(*lowered), device) : nullptr;
  }

  const std::shared_ptr<const Function> body_;
  const std::vector<bool> exponents_;
  const bool cpu_autocasts_;
  const bool cuda_autocasts_;

  std::mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<kernels::Specialization>, KeyHash> specializations_;
  std::unordered_map<Key, std::shared_ptr<const kernels::Plan>, KeyHash> plans_;
};

FusedGroup::FusedGroup(std::shared_ptr<const Function> body) : cache_(std::make_unique<Cache>(std::move(body))) {}
FusedGroup::FusedGroup(FusedGroup&&) noexcept = default;
FusedGroup& FusedGroup::operator=(FusedGroup&&) noexcept = default;
FusedGroup::~FusedGroup() = default;

bool FusedGroup::run(Inputs inputs, std::span<Value> outputs) const {
  using Mode = FusionObserver::Mode;
  FusionObserver* observer = current_observer;
  if (observer && observer->mode != Mode::Count) {
    list_sources(cache_->body(), inputs, observer->mode == Mode::ListCuda ? Target::Cuda : Target::Cpu,
                 observer->sources);
    return false;
  }
  const std::shared_ptr<const kernels::Plan> plan = cache_->find_plan(inputs);
  const bool fused = plan && plan->run(inputs, outputs);
  if (observer) ++(fused ? observer->fused_runs : observer->unfused_runs);
  return fused;
}

FusionObserver::FusionObserver(Mode mode) : mode(mode), outer_(std::exchange(current_observer, this)) {}
FusionObserver::~FusionObserver() { current_observer = outer_; }

}  // namespace torchscribe
