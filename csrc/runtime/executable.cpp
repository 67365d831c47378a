#include "runtime/executable.h"

#include <c10/util/ScopeExit.h>

#include "ir/verifier.h"
#include "runtime/arguments.h"
#include "runtime/interpreter.h"
#include "runtime/suspension.h"
#include "system/forking.h"
#include "values/cycles.h"
#include "values/error.h"

namespace torchscribe {
namespace {

class InterpretedProgram final : public Executable {
 public:
  explicit InterpretedProgram(Program program) : state_(std::make_shared<ModuleState>(program.slots)) {
    for (Slot& slot : program.slots) slot.value = Value();
    for (Function& function : program.functions) {
      function.variables.shrink_to_fit();
      for (Block& block : function.blocks) block.nodes.shrink_to_fit();
    }
    program_ = std::make_shared<const Program>(std::move(program));
  }

  const Program& program() const override { return *program_; }

  Value call(std::string_view name, std::vector<Value> arguments, Keywords keywords) override {
    const Method& method = get_method(*program_, name);
    arguments = bind_arguments(method, std::move(arguments), std::move(keywords));
    const std::shared_ptr<CodeCache> cache =
        method.is_upkeep() ? std::make_shared<CodeCache>(program_, state_, CodeCache::Use::Upkeep) : code_cache();
    const auto notice_stores = c10::make_scope_exit([&] {
      if (method.is_upkeep()) discard_stale_code();
    });
    return run(*cache, method.function, std::move(arguments));
  }

  Value resume(Suspension& suspension, Value sent, Value thrown) override {
    // Its code cannot tell a variable that held the old value from the attribute itself.
    if (thrown.is_none() && suspension.rebindings != rebindings_) {
      close(*this, suspension);
      raise_error(ErrorKind::RuntimeError,
                  "a tensor or container of the module was replaced while this generator was open");
    }
    std::vector<Value> arguments = {std::move(sent), std::move(thrown)};
    for (Value& variable : std::exchange(suspension.variables, {})) {
      if (variable.is_instance()) CycleCollector::note_shared(variable);
      arguments.push_back(std::move(variable));
    }
    return run(*code_cache(), suspension.function, std::move(arguments));
  }

  Value slot(size_t index) const override { return state_->get(index); }
  std::vector<Slot> slots() const override { return state_->snapshot(); }

  void set_slot(size_t index, Value value) override {
    const Value old = state_->get(index);
    rebindings_ += (old.is_tensor() || old.is_instance()) && old.identity() != value.identity();
    state_->set(index, std::move(value));
    if (program_->slots[index].constant) discard_stale_code();
  }

  Program optimized() const override { return optimized_with(nullptr, {}); }

  Program optimized_for(std::string_view name, std::vector<Value> arguments, Keywords keywords) const override {
    const Method& method = get_method(*program_, name);
    return optimized_with(&method, bind_arguments(method, std::move(arguments), std::move(keywords)));
  }

 private:
  Value run(CodeCache& cache, const std::string& function, std::vector<Value> arguments) const {
    Value result = interpret(cache, cache.index_of(function), std::move(arguments));
    if (Suspension* suspension = as_suspension(result)) suspension->rebindings = rebindings_;
    return result;
  }

  Program optimized_with(const Method* method, std::span<const Value> arguments) const {
    std::shared_ptr<CodeCache> cache = code_cache();
    Program result = *program_;
    for (size_t index = 0; index < result.functions.size(); ++index) {
      bool is_called = method && result.functions[index].name == method->function;
      result.functions[index] = cache->optimized(index, is_called ? std::optional(arguments) : std::nullopt);
    }
    return result;
  }

  // For when a constant slot may have been stored to. The code dies after the lock is released, as freeing a tensor
  // may wait for the GIL.
  void discard_stale_code() {
    std::shared_ptr<CodeCache> stale;
    std::lock_guard lock(mutex_);
    stale.swap(cache_);
  }

  std::shared_ptr<CodeCache> code_cache() const {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<CodeCache> seen = cache_;
    lock.unlock();  // the check may have to read all the weights
    if (seen && seen->is_current()) return seen;
    const std::lock_guard again(mutex_);
    if (!cache_ || cache_ == seen) cache_ = std::make_shared<CodeCache>(program_, state_, CodeCache::Use::Everyday);
    return cache_;
  }

  std::shared_ptr<const Program> program_;
  std::shared_ptr<ModuleState> state_;
  std::atomic<uint64_t> rebindings_ = 0;
  mutable Mutex mutex_;
  mutable std::shared_ptr<CodeCache> cache_;
};

}  // namespace

std::shared_ptr<Executable> Executable::create(Program program) {
  verify(program);
  return std::make_shared<InterpretedProgram>(std::move(program));
}

}  // namespace torchscribe
