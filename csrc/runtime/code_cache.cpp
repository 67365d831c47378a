#include "runtime/code_cache.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "passes/constant_tensors.h"

namespace torchscribe {

CodeCache::CodeCache(std::shared_ptr<const Program> program, std::shared_ptr<ModuleState> state)
    : program_(std::move(program)),
      state_(std::move(state)),
      constant_slots_(state_->snapshot()),
      entries_(program_->functions.size()) {
  for (const Function& function : program_->functions) indices_.emplace(function.name, indices_.size());
  for (const Function& function : program_->functions) {
    for (const Block& block : function.blocks) {
      for (const Node& node : block.nodes) {
        if (node.op->intrinsic != Intrinsic::Call && node.op->intrinsic != Intrinsic::Closure) continue;
        entries_[index_of(node.inputs[0].constant().as_str())].called_from_program = true;
      }
    }
  }
  constant_tensors_.resize(constant_slots_.size());
  if (std::ranges::any_of(constant_slots_, &Slot::constant)) {
    std::vector<Function> functions = program_->functions;
    for (Function& function : functions) simplify(function, {.slots = constant_slots_, .guarded = true});
    constant_tensors_ = find_constant_tensors(functions, constant_slots_);
  }
  for (Slot& slot : constant_slots_) {
    if (!slot.constant) slot.value = Value();
  }
}

Function CodeCache::optimized(size_t function) const {
  Function copy = program_->functions[function];
  bool grad_enabled = c10::GradMode::is_enabled();
  // What the passes derive from constants outlives this call and its modes.
  c10::InferenceMode normal_tensors(false);
  c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  optimize(copy, {.slots = constant_slots_,
                  .grad_enabled = grad_enabled,
                  .guarded = entries_[function].called_from_program,
                  .constant_tensors = &constant_tensors_,
                  .derived = derived_});
  return copy;
}

const bytecode::Code& CodeCache::code(size_t function) {
  std::atomic<const bytecode::Code*>& published = entries_[function].by_grad_mode[c10::GradMode::is_enabled()];
  if (const bytecode::Code* code = published.load(std::memory_order_acquire)) return *code;

  std::lock_guard lock(mutex_);
  if (const bytecode::Code* code = published.load(std::memory_order_acquire)) return *code;
  Function graph = optimized(function);
  // Numbers become tensors here, and a later call may have to save those for backward.
  c10::InferenceMode normal_tensors(false);
  owned_.push_back(std::make_unique<const bytecode::Code>(bytecode::assemble(graph, constant_slots_)));
  published.store(owned_.back().get(), std::memory_order_release);
  return *owned_.back();
}

}  // namespace torchscribe
