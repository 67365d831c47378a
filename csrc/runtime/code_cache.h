#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/frozen_weights.h"
#include "runtime/module_state.h"
#include "system/forking.h"

namespace torchscribe {

class DerivedObjects;
namespace replay {
struct Habits;
}
namespace bytecode {
struct Code;
}

// The bytecode of a program's functions, for one setting of its constant slots. A function is optimised when it is
// first entered with each signature. Calls and closures share ownership, so a cache outlives its replacement.
class CodeCache : public std::enable_shared_from_this<CodeCache> {
 public:
  // Code for upkeep may write any slot, and so takes none for a constant.
  enum class Use : bool { Everyday, Upkeep };

  CodeCache(std::shared_ptr<const Program> program, std::shared_ptr<ModuleState> state, Use use);
  ~CodeCache();

  const Program& program() const { return *program_; }
  ModuleState& state() const { return *state_; }
  replay::Habits& habits() const { return *habits_; }
  size_t index_of(std::string_view function) const { return indices_.at(function); }
  // False once someone has written to a tensor that the passes take for a constant.
  bool is_current() const { return !weights_ || weights_->is_current(); }

  // These are for this thread's present modes. With no arguments, the graph is for any.
  const bytecode::Code& code(size_t function, std::span<const Value> arguments);
  Function optimized(size_t function, std::optional<std::span<const Value>> arguments) const;

 private:
  struct Specialization;
  struct Entry;

  void find_constants();
  std::unique_ptr<Specialization> describe_call(size_t function, std::optional<std::span<const Value>> arguments) const;
  const Specialization* find(const Entry& entry, std::span<const Value> arguments) const;
  Function optimized_for(size_t function, const Specialization& call) const;

  std::shared_ptr<const Program> program_;
  std::shared_ptr<ModuleState> state_;
  bool is_frozen_;
  std::vector<Slot> constant_slots_;  // the others hold None
  std::vector<bool> constant_tensors_;
  std::optional<WeightWatch> weights_;
  std::shared_ptr<DerivedObjects> derived_;
  std::unordered_map<std::string_view, size_t> indices_;
  std::vector<Entry> entries_;
  Mutex mutex_;
  std::vector<std::unique_ptr<const Specialization>> owned_;
  std::unique_ptr<replay::Habits> habits_;  // they point into that code
};

}  // namespace torchscribe
