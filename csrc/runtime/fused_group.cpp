#include "runtime/fused_group.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "kernels/plan.h"
#include "kernels/render.h"
#include "passes/fuse.h"
#include "system/forking.h"
#include "values/parts.h"
#include "values/stand_in.h"

namespace torchscribe {
namespace {

using c10::DispatchKey;
using kernels::Target;
using Inputs = std::span<const Value>;

// A group forgets its plans when it has this many. Making one takes microseconds, as its kernels are kept.
constexpr size_t kMaxPlans = 128;
// It may keep more, as a loop over shrinking tensors needs, while all groups together have fewer than this.
constexpr int64_t kMaxPlansInAll = 2048;
// A group's first plans are never forgotten, so that they can be used without a lock.
constexpr size_t kLastingPlans = 4;

std::atomic<int64_t> plans_in_all = 0;
thread_local FusionObserver* current_observer = nullptr;

// The one device of the tensors among the inputs, if they are all plain. As in eager, 0-d tensors
// on the CPU may join those of a CUDA device.
std::optional<c10::Device> plain_device(Inputs inputs) {
  std::optional<c10::Device> device;
  bool on_cpu = false;
  for (const Value& input : inputs) {
    if (!input.is_tensor()) continue;
    const at::Tensor& tensor = input.as_tensor();
    if (!stand_in::plain_tensor(input)) return std::nullopt;
    if (tensor.is_cpu() && tensor.dim() == 0) {
      on_cpu = true;
      continue;
    }
    if (device && *device != tensor.device()) return std::nullopt;
    device = tensor.device();
  }
  return !device && on_cpu ? c10::Device(c10::kCPU) : device;
}

bool has_autocast_rule(const Function& body, DispatchKey autocast) {
  return std::ranges::any_of(body.blocks.front().nodes, [&](const Node& node) {
    if (!kernels::is_pointwise(node)) return true;  // it may be made of operators that have one
    // square has no kernels of its own: it calls pow.
    const Operator& op = node.op->name == "aten::square" ? get_operator("aten::pow.Tensor_Scalar") : *node.op;
    const auto handle = op.schema ? c10::Dispatcher::singleton().findSchema(op.schema->operator_name()) : std::nullopt;
    return !handle || handle->hasKernelForDispatchKey(autocast);
  });
}

// For one operator, eager's own kernel needs no building. A group that has no other member has been made on purpose.
std::optional<kernels::Lowered> lower_if_worthwhile(const Function& body, Inputs inputs, Target target) {
  std::optional<kernels::Lowered> lowered = kernels::lower(body, inputs, target);
  const int64_t fewest = body.blocks.front().nodes.size() == 1 ? 1 : 2;
  const bool worthwhile = lowered && std::ranges::count(lowered->terms, -1, &kernels::Term::input) >= fewest;
  return worthwhile ? std::move(lowered) : std::nullopt;
}

// Returns whether there are kernels.
bool list_sources(const Function& body, Inputs inputs, Target target, std::vector<std::string>& sources) {
  if (const c10::NoGradGuard as_if; !plain_device(inputs)) return false;
  const std::optional<kernels::Lowered> lowered = lower_if_worthwhile(body, inputs, target);
  const std::optional<kernels::Schedule> schedule =
      lowered ? kernels::schedule(*lowered, inputs, target) : std::nullopt;
  if (!schedule) return false;
  for (const kernels::Stage& stage : schedule->stages) {
    if (!stage.is_generated(target)) continue;
    std::vector<int32_t> numbers;
    const kernels::Kernel kernel = stage.kernel(*lowered, numbers);
    std::string source = target == Target::Cuda ? kernels::render_cuda(kernel) : kernels::render_c(kernel);
    if (std::ranges::find(sources, source) == sources.end()) sources.push_back(std::move(source));
  }
  return true;
}

using Key = c10::SmallVector<int64_t, 96>;

struct KeyHash {
  size_t operator()(const Key& key) const {
    uint64_t hash = 0;
    for (int64_t word : key) hash = hash * 0x9e3779b1 + static_cast<uint64_t>(word);
    return hash;
  }
};

// Adds what a shape or an index is made of. Returns false if it holds anything else.
bool add_parts(const Value& value, bool with_numbers, Key& key) {
  return visit_parts(value, key, [&](const Value& leaf, int) {
    if (leaf.is_real() && with_numbers) key.push_back(leaf.bits());
    return leaf.kind() < Kind::Tensor;
  });
}

}  // namespace

class FusedGroup::Cache {
 public:
  explicit Cache(std::shared_ptr<const Function> body)
      : body_(std::move(body)),
        readings_(kernels::find_readings(*body_)),
        cpu_autocasts_(has_autocast_rule(*body_, DispatchKey::AutocastCPU)),
        cuda_autocasts_(has_autocast_rule(*body_, DispatchKey::AutocastCUDA)) {}

  ~Cache() { plans_in_all -= std::ssize(plans_); }

  const Function& body() const { return *body_; }

  bool run(Inputs inputs, std::span<Value> outputs) {
    const std::optional<c10::Device> device = plain_device(inputs);
    Key key;
    if (!device || modes_interfere(*device) || !describe</*kLayouts=*/true>(inputs, *device, key)) return false;
    for (size_t i = 0, count = lasting_count_.load(std::memory_order_acquire); i < count; ++i) {
      const auto& [known, plan] = lasting_[i];
      if (std::ranges::equal(known, key)) return plan && plan->run(inputs, outputs);
    }
    const PlanRef plan = find_plan(key, inputs, *device);
    return plan && plan->run(inputs, outputs);
  }

 private:
  using PlanRef = std::shared_ptr<const kernels::Plan>;  // null if the group has to run unfused

  PlanRef find_plan(const Key& key, Inputs inputs, c10::Device device) {
    std::unique_lock lock(mutex_);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    std::shared_ptr<kernels::Specialization> specialization = specialize(inputs, device);
    lock.unlock();  // building a kernel takes long
    const PlanRef plan = specialization ? kernels::Plan::create(std::move(specialization), inputs) : nullptr;
    lock.lock();
    if (lasting_count_ < kLastingPlans) {
      lasting_[lasting_count_] = {{key.begin(), key.end()}, plan};
      ++lasting_count_;
      return plan;
    }
    if (plans_.size() >= kMaxPlans && plans_in_all >= kMaxPlansInAll) {
      plans_in_all -= std::ssize(plans_);
      plans_.clear();
    }
    plans_in_all += plans_.emplace(key, plan).second;
    return plan;
  }

  bool modes_interfere(c10::Device device) const {
    const bool has_rule = device.is_cuda() ? cuda_autocasts_ : cpu_autocasts_;
    return stand_in::is_intercepted() || (has_rule && stand_in::autocasts(device.type()));
  }

  // All that kernels::lower() depends on and, with the layouts, all that kernels::schedule() does.
  template <bool kLayouts>
  bool describe(Inputs inputs, c10::Device device, Key& key) const {
    key.push_back(device.index() * 512 + device.is_cuda() * 256 +
                  static_cast<int>(c10::get_default_dtype_as_scalartype()));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value& input = inputs[i];
      const auto add = [&](int64_t detail) { key.push_back(detail << 8 | static_cast<int64_t>(input.kind())); };
      if (input.is_tensor()) {
        const c10::TensorImpl& tensor = *input.as_tensor().unsafeGetTensorImpl();
        const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
        const bool aligned = kLayouts && device.is_cuda() && kernels::is_aligned(tensor.data());
        const bool on_host = device.is_cuda() && tensor.is_cpu();
        add(std::ssize(sizes) << 10 | static_cast<int64_t>(input.as_tensor().scalar_type()) << 2 | on_host << 1 |
            aligned);
        if (!kLayouts) continue;
        key.resize_for_overwrite(key.size() + 2 * sizes.size());
        int64_t* to = key.end();
        for (size_t dim = 0; dim < sizes.size(); ++dim) *--to = sizes[dim], *--to = strides[dim];
      } else if (input.is(Kind::Dtype)) {
        add(static_cast<int64_t>(input.as_dtype()));
      } else {
        add(readings_[i] != kernels::Reading::Kind && input.is_real() ? kernels::exponent_form(input.as_float()) : 0);
        if (readings_[i] == kernels::Reading::Whole && !add_parts(input, kLayouts, key)) return false;
      }
    }
    return true;
  }

  std::shared_ptr<kernels::Specialization> specialize(Inputs inputs, c10::Device device) {
    Key types;
    describe</*kLayouts=*/false>(inputs, device, types);
    if (const auto found = specializations_.find(types); found != specializations_.end()) return found->second;
    std::optional<kernels::Lowered> lowered = lower_if_worthwhile(*body_, inputs, kernels::target_of(device));
    return specializations_[std::move(types)] =
               lowered ? std::make_shared<kernels::Specialization>(std::move(*lowered), device) : nullptr;
  }

  const std::shared_ptr<const Function> body_;
  const std::vector<kernels::Reading> readings_;
  const bool cpu_autocasts_;
  const bool cuda_autocasts_;

  std::array<std::pair<std::vector<int64_t>, PlanRef>, kLastingPlans> lasting_;
  std::atomic<size_t> lasting_count_ = 0;

  Mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<kernels::Specialization>, KeyHash> specializations_;
  std::unordered_map<Key, PlanRef, KeyHash> plans_;
};

FusedGroup::FusedGroup(std::shared_ptr<const Function> body) : cache_(std::make_unique<Cache>(std::move(body))) {}
FusedGroup::FusedGroup(FusedGroup&&) noexcept = default;
FusedGroup& FusedGroup::operator=(FusedGroup&&) noexcept = default;
FusedGroup::~FusedGroup() = default;

bool FusedGroup::run(Inputs inputs, std::span<Value> outputs) const {
  using Mode = FusionObserver::Mode;
  FusionObserver* observer = current_observer;
  if (observer && observer->mode != Mode::Count) {
    const Target target = observer->mode == Mode::ListCuda ? Target::Cuda : Target::Cpu;
    if (observer->covered_ > 0) {
      --observer->covered_;
    } else if (list_sources(cache_->body(), inputs, target, observer->sources)) {
      const Function fallback = fallback_of(cache_->body());
      observer->covered_ = std::ranges::count_if(fallback.blocks.front().nodes, [](const Node& n) { return !!n.body; });
    }
    return false;
  }
  const bool fused = cache_->run(inputs, outputs);
  if (observer) ++(fused ? observer->fused_runs : observer->unfused_runs);
  return fused;
}

FusionObserver::FusionObserver(Mode mode) : mode(mode), outer_(std::exchange(current_observer, this)) {}
FusionObserver::~FusionObserver() { current_observer = outer_; }
bool FusionObserver::is_listing() { return current_observer && current_observer->mode != Mode::Count; }
bool FusionObserver::bars_regions() { return current_observer && !current_observer->enters_regions; }

}  // namespace torchscribe
