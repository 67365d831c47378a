#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "passes/pipeline.h"
#include "runtime/bytecode.h"
#include "runtime/module_state.h"

namespace torchscribe {

// The bytecode of a program's functions, for one setting of its constant slots. A function is optimised when it is
// first entered, once for each grad mode. Calls and closures share ownership, so a cache outlives its replacement.
class CodeCache : public std::enable_shared_from_this<CodeCache> {
 public:
  CodeCache(std::shared_ptr<const Program> program, std::shared_ptr<ModuleState> state);

  const Program& program() const { return *program_; }
  ModuleState& state() const { return *state_; }
  size_t index_of(std::string_view function) const { return indices_.at(function); }

  // Both are for this thread's present grad mode.
  const bytecode::Code& code(size_t function);
  Function optimized(size_t function) const;

 private:
  struct Entry {
    bool called_from_program = false;
    std::array<std::atomic<const bytecode::Code*>, 2> by_grad_mode{};
  };

  std::shared_ptr<const Program> program_;
  std::shared_ptr<ModuleState> state_;
  std::vector<Slot> constant_slots_;  // the others hold None
  std::vector<bool> constant_tensors_;
  std::shared_ptr<DerivedObjects> derived_ = std::make_shared<DerivedObjects>();
  std::unordered_map<std::string_view, size_t> indices_;
  std::vector<Entry> entries_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<const bytecode::Code>> owned_;
};

}  // namespace torchscribe
