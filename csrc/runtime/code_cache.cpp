#include "runtime/code_cache.h"

#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "passes/constant_tensors.h"
#include "passes/pipeline.h"
#include "passes/signature.h"
#include "runtime/bytecode.h"

namespace torchscribe {
namespace {

// Calls with yet other signatures share code that assumes nothing.
constexpr size_t kMaxSpecializations = 24;

struct Modes {
  bool grad_enabled, inference, autocast;
  bool intercepted;  // a dispatch mode or a functorch transform may give an operator any result
  c10::ScalarType default_dtype;

  static Modes present() {
    c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    return {c10::GradMode::is_enabled(), c10::InferenceMode::is_enabled(),
            !keys.excluded_.isSupersetOf(c10::autocast_dispatch_keyset),
            !c10::default_included_set.isSupersetOf(keys.included_), c10::get_default_dtype_as_scalartype()};
  }
  bool operator==(const Modes&) const = default;
};

}  // namespace

struct CodeCache::Specialization {
  Modes modes;
  std::optional<Signature> signature;
  bytecode::Code code;
  const Specialization* older = nullptr;
};

struct CodeCache::Entry {
  bool called_from_program = false;
  std::vector<size_t> watched_slots;  // the function reads them, and only the program's user can change them
  std::atomic<const Specialization*> newest = nullptr;
  size_t count = 0;
};

// What changes when a tensor is written or given other data.
struct CodeCache::Stamp {
  const c10::TensorImpl* tensor;
  const c10::StorageImpl* storage;
  int64_t version;

  static Stamp of(const c10::TensorImpl* tensor) {
    const c10::VariableVersion& counter = tensor->version_counter();
    return {tensor, tensor->unsafe_storage().unsafeGetStorageImpl(), counter.enabled() ? counter.current_version() : 0};
  }
  bool operator==(const Stamp&) const = default;
};

CodeCache::CodeCache(std::shared_ptr<const Program> program, std::shared_ptr<ModuleState> state)
    : program_(std::move(program)),
      state_(std::move(state)),
      constant_slots_(state_->snapshot()),
      derived_(std::make_shared<DerivedObjects>()),
      entries_(program_->functions.size()) {
  for (const Function& function : program_->functions) indices_.emplace(function.name, indices_.size());
  std::vector<bool> stored(constant_slots_.size());
  for (size_t index = 0; index < entries_.size(); ++index) {
    for (const Block& block : program_->functions[index].blocks) {
      for (const Node& node : block.nodes) {
        Intrinsic intrinsic = node.op->intrinsic;
        if (intrinsic == Intrinsic::StateSet) stored[node.inputs[0].constant().as_int()] = true;
        if (intrinsic == Intrinsic::StateGet)
          entries_[index].watched_slots.push_back(node.inputs[0].constant().as_int());
        if (intrinsic == Intrinsic::Call || intrinsic == Intrinsic::Closure) {
          entries_[index_of(node.inputs[0].constant().as_str())].called_from_program = true;
        }
      }
    }
  }
  for (Entry& entry : entries_) {
    std::vector<size_t>& slots = entry.watched_slots;
    std::erase_if(slots, [&](size_t slot) { return stored[slot]; });
    std::ranges::sort(slots);
    slots.erase(std::unique(slots.begin(), slots.end()), slots.end());
  }
  find_constants();
  for (Slot& slot : constant_slots_) {
    if (!slot.constant) slot.value = Value();
  }
}

CodeCache::~CodeCache() = default;

void CodeCache::find_constants() {
  constant_tensors_.resize(constant_slots_.size());
  if (std::ranges::none_of(constant_slots_, &Slot::constant)) return;
  // A write that only training makes must fold away first.
  std::vector<Function> functions = program_->functions;
  for (Function& function : functions) simplify(function, {.slots = constant_slots_, .guarded = true});
  constant_tensors_ = find_constant_tensors(functions, constant_slots_);
  for (size_t slot = 0; slot < constant_slots_.size(); ++slot) {
    if (constant_tensors_[slot])
      stamps_.push_back(Stamp::of(constant_slots_[slot].value.as_tensor().unsafeGetTensorImpl()));
  }
}

bool CodeCache::is_current() const {
  return std::ranges::all_of(
      stamps_, [](const Stamp& stamp) { return stamp == Stamp::of(stamp.tensor) && !stamp.tensor->requires_grad(); });
}

auto CodeCache::describe_call(size_t function, std::optional<std::span<const Value>> arguments) const
    -> std::unique_ptr<Specialization> {
  auto call = std::make_unique<Specialization>(Modes::present());
  if (!arguments || call->modes.intercepted) return call;
  Signature& signature = call->signature.emplace(Signature{.inference_mode = call->modes.inference,
                                                           .autocast = call->modes.autocast,
                                                           .default_dtype = call->modes.default_dtype});
  for (const Value& argument : *arguments) signature.arguments.push_back(observe(argument, Sizes::Dynamic));
  signature.slots.resize(constant_slots_.size());
  for (size_t slot : entries_[function].watched_slots) signature.slots[slot] = observe(state_->get(slot), Sizes::Fixed);
  return call;
}

Function CodeCache::optimized_for(size_t function, const Specialization& call) const {
  Function copy = program_->functions[function];
  // What the passes derive from constants outlives this call and its modes.
  c10::InferenceMode normal_tensors(false);
  c10::impl::ForceDispatchKeyGuard plain_dispatch(c10::impl::LocalDispatchKeySet(c10::impl::PODLocalDispatchKeySet{}));
  optimize(copy, {.slots = constant_slots_,
                  .grad_enabled = call.modes.grad_enabled,
                  .guarded = entries_[function].called_from_program,
                  .constant_tensors = &constant_tensors_,
                  .derived = derived_,
                  .signature = call.signature ? &*call.signature : nullptr});
  return copy;
}

Function CodeCache::optimized(size_t function, std::optional<std::span<const Value>> arguments) const {
  return optimized_for(function, *describe_call(function, arguments));
}

auto CodeCache::find(const Entry& entry, std::span<const Value> arguments) const -> const Specialization* {
  Modes modes = Modes::present();
  const Specialization* generic = nullptr;
  for (const Specialization* known = entry.newest.load(std::memory_order_acquire); known; known = known->older) {
    if (known->modes != modes) continue;
    if (!known->signature) {
      generic = known;
      continue;
    }
    const Signature& signature = *known->signature;
    auto is_as_observed = [&](size_t slot, const Value& value) { return observed_in(*signature.slots[slot], value); };
    if (std::ranges::equal(signature.arguments, arguments, observed_in) &&
        state_->all_of(entry.watched_slots, is_as_observed)) {
      return known;
    }
  }
  return generic;
}

const bytecode::Code& CodeCache::code(size_t function, std::span<const Value> arguments) {
  Entry& entry = entries_[function];
  if (const Specialization* known = find(entry, arguments)) return known->code;

  std::lock_guard lock(mutex_);
  if (const Specialization* known = find(entry, arguments)) return known->code;
  std::unique_ptr<Specialization> call =
      describe_call(function, entry.count++ < kMaxSpecializations ? std::optional(arguments) : std::nullopt);
  Function graph = optimized_for(function, *call);
  // Numbers become tensors here, and a later call may have to save those for backward.
  c10::InferenceMode normal_tensors(false);
  call->code = bytecode::assemble(graph, constant_slots_);
  call->older = entry.newest.load();
  owned_.push_back(std::move(call));
  entry.newest.store(owned_.back().get(), std::memory_order_release);
  return owned_.back()->code;
}

}  // namespace torchscribe
