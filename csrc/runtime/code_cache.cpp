#include "runtime/code_cache.h"

#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "ir/link.h"
#include "passes/circumstances.h"
#include "passes/constant_tensors.h"
#include "passes/pipeline.h"
#include "passes/signature.h"
#include "replay/backlog.h"
#include "runtime/bytecode.h"
#include "runtime/modes.h"
#include "runtime/settings.h"
#include "values/stand_in.h"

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
            !keys.excluded_.isSupersetOf(c10::autocast_dispatch_keyset), stand_in::is_intercepted(),
            c10::get_default_dtype_as_scalartype()};
  }
  bool operator==(const Modes&) const = default;
};

// It does not look into a dict or an object.
bool may_require_grad(const Value& value, int depth = 0) {
  if (value.is_tensor()) return value.as_tensor().requires_grad();
  if (!value.is_sequence() || depth == 3) return value.is_instance();
  return std::ranges::any_of(value.as_sequence().items,
                             [&](const Value& item) { return may_require_grad(item, depth + 1); });
}

bool any_may_require_grad(std::span<const Value> values) {
  return std::ranges::any_of(values, [](const Value& value) { return may_require_grad(value); });
}

bool still_holds(const Setting& setting) {
  return same_constant(settings::read(setting.name, setting.value), setting.value);
}

std::vector<size_t> slots_read(const Function& function, const std::vector<bool>& except) {
  std::set<size_t> slots;
  for (const Node& node : function.nodes()) {
    if (node.op->intrinsic == Intrinsic::StateGet) slots.insert(node.inputs[0].constant().as_int());
  }
  std::erase_if(slots, [&](size_t slot) { return except[slot]; });
  return {slots.begin(), slots.end()};
}

}  // namespace

struct CodeCache::Specialization {
  Modes modes;
  std::vector<Setting> settings;
  std::optional<Signature> signature;
  bool arguments_require_grad = false;
  bytecode::Code code;
  const Specialization* older = nullptr;
};

struct CodeCache::Entry {
  std::vector<size_t> watched_slots;  // the function reads them, and only the program's user can change them
  std::vector<Setting> settings;      // likewise, each with the value that it was compiled under
  std::atomic<const Specialization*> newest = nullptr;
  size_t count = 0;
};

CodeCache::CodeCache(std::shared_ptr<const Program> program, std::shared_ptr<ModuleState> state, Use use)
    : program_(std::move(program)),
      state_(std::move(state)),
      is_frozen_(program_->is_frozen && use == Use::Everyday),
      constant_slots_(state_->snapshot()),
      constant_tensors_(constant_slots_.size()),
      derived_(std::make_shared<DerivedObjects>()),
      entries_(program_->functions.size()),
      habits_(std::make_unique<replay::Habits>()) {
  const std::vector<bool> stored = find_stored_slots(*program_);
  for (const Function& function : program_->functions) {
    Entry& entry = entries_[indices_.size()];
    indices_.emplace(function.name, indices_.size());
    entry.settings = settings::find_steady(function);
    if (use == Use::Everyday) entry.watched_slots = slots_read(function, stored);
  }
  for (Slot& slot : constant_slots_) slot.constant &= use == Use::Everyday;
  if (std::ranges::any_of(constant_slots_, &Slot::constant)) find_constants();
  for (Slot& slot : constant_slots_) {
    if (!slot.constant) slot.value = Value();
  }
}

CodeCache::~CodeCache() = default;

void CodeCache::find_constants() {
  const std::vector<bool> everyday = find_everyday_functions(*program_);
  std::vector<Function> functions;
  for (size_t index = 0; index < everyday.size(); ++index) {
    // A write that only training makes must fold away first.
    if (everyday[index]) simplify(functions.emplace_back(program_->functions[index]), {.slots = constant_slots_});
  }
  constant_tensors_ = find_constant_tensors(functions, constant_slots_);
  for (size_t slot = 0; slot < constant_slots_.size(); ++slot) {
    const Value& value = constant_slots_[slot].value;
    if (value.is_tensor() && !constant_tensors_[slot]) unseal(value.as_tensor());
  }
  weights_.emplace(constant_slots_, constant_tensors_);
}

auto CodeCache::describe_call(size_t function, std::optional<std::span<const Value>> arguments) const
    -> std::unique_ptr<Specialization> {
  auto call = std::make_unique<Specialization>(Modes::present());
  for (const auto& [name, compiled] : entries_[function].settings) {
    call->settings.push_back({name, settings::read(name, compiled)});
  }
  if (!arguments || call->modes.intercepted) return call;
  Signature& signature = call->signature.emplace(Signature{.inference_mode = call->modes.inference,
                                                           .autocast = call->modes.autocast,
                                                           .default_dtype = call->modes.default_dtype});
  call->arguments_require_grad = any_may_require_grad(*arguments);
  signature.may_require_grad = call->arguments_require_grad || (!is_frozen_ && !constant_slots_.empty());
  for (const Value& argument : *arguments) signature.arguments.push_back(observe(argument, Sizes::Dynamic));
  signature.slots.resize(constant_slots_.size());
  for (size_t slot : entries_[function].watched_slots) signature.slots[slot] = observe(state_->get(slot), Sizes::Fixed);
  return call;
}

Function CodeCache::optimized_for(size_t function, const Specialization& call) const {
  Function copy = program_->functions[function];
  const modes::PlainModes plain;  // for what the passes derive from constants
  optimize(copy, {.slots = constant_slots_,
                  .is_frozen = is_frozen_,
                  .grad_enabled = call.modes.grad_enabled,
                  .settings = call.settings,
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
  const bool requires_grad = any_may_require_grad(arguments);
  const Specialization* generic = nullptr;
  for (const Specialization* known = entry.newest.load(std::memory_order_acquire); known; known = known->older) {
    if (known->modes != modes || !std::ranges::all_of(known->settings, still_holds)) continue;
    if (!known->signature) {
      generic = known;
      continue;
    }
    const Signature& signature = *known->signature;
    auto is_as_observed = [&](size_t slot, const Value& value) { return observed_in(*signature.slots[slot], value); };
    if (known->arguments_require_grad == requires_grad &&
        std::ranges::equal(signature.arguments, arguments, observed_in) &&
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
  call->code = bytecode::assemble(graph, constant_slots_, is_frozen_ && uses_cuda(graph));
  call->older = entry.newest.load();
  owned_.push_back(std::move(call));
  entry.newest.store(owned_.back().get(), std::memory_order_release);
  return owned_.back()->code;
}

}  // namespace torchscribe
