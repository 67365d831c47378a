#pragma once

#include <memory>
#include <vector>

#include "runtime/code_cache.h"

namespace torchscribe {

// Runs one function of a program on this thread. Errors of the program are thrown as ProgramError.
// An Abort skips the program's handlers, and leaves the thread in the modes that it had before.
Value interpret(CodeCache& cache, size_t function, std::vector<Value> arguments);

// Runs code that belongs to no function, as a part of the present call.
void run_within(CodeCache& cache, const bytecode::Code& code, std::span<Value> arguments, std::span<Value> results);
// The same outside any call, for code that uses nothing of a program and so keeps none alive.
void run_apart(const bytecode::Code& code, std::span<Value> arguments, std::span<Value> results);

// A function of a program together with its last arguments. It keeps the program alive.
class Closure final : public Opaque {
 public:
  Closure(std::shared_ptr<CodeCache> cache, size_t function, std::vector<Value> captures)
      : cache_(std::move(cache)), function_(function), captures_(std::move(captures)) {}

  std::string_view type_name() const override { return "function"; }

  Value operator()(std::vector<Value> arguments) const;

 private:
  std::shared_ptr<CodeCache> cache_;
  size_t function_;
  std::vector<Value> captures_;
};

}  // namespace torchscribe
