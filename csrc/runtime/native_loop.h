// A loop of bytecode that is compiled to machine code once it is hot.
//
// The machine code does only the common cases. At anything else, be it an overflow, an error or a new string, it hands
// back to the interpreter at that instruction. It frees nothing, so it borrows lists without counting references.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "runtime/bytecode.h"

namespace torchscribe {

class NativeLoop {
 public:
  // For the assembler.
  bytecode::Address entry = 0;
  std::vector<bytecode::Address> addresses;  // in order

  // Counts a turn of this loop, or of one inside it. Threads may lose each other's counts.
  void warm() const {
    uint32_t turns = turns_.load(std::memory_order_relaxed);
    if (turns < kHotTurns) turns_.store(turns + 1, std::memory_order_relaxed);
  }
  bool is_hot() const { return turns_.load(std::memory_order_relaxed) == kHotTurns; }

  // Builds the machine code now, unless that has been tried.
  void prepare(const bytecode::Code& code) const {
    std::call_once(compiled_, [&] { compile(code); });
  }

  // Runs from the entry, and gives the address at which the interpreter goes on, or at which it has to raise
  // `interruption`.
  bytecode::Address run(const bytecode::Code& code, Value* registers, std::exception_ptr& interruption) const;

 private:
  static constexpr uint32_t kHotTurns = 20000;

  void compile(const bytecode::Code& code) const;

  mutable std::atomic<uint32_t> turns_ = 0;
  mutable std::once_flag compiled_;
  mutable void* machine_code_ = nullptr;  // stays null if it cannot be built
  mutable std::vector<bytecode::Place> written_;
};

}  // namespace torchscribe
