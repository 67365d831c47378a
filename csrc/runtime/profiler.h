// Measures where the programs that run on this thread spend their time.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "runtime/bytecode.h"

namespace torchscribe {

class Profiler {
 public:
  struct Row {
    std::string file;
    int32_t line = 0;
    std::string text;  // of the line
    std::string work;  // an operator or a kernel
    int64_t calls = 0;
    double seconds = 0;  // without those of the work that it calls
  };

  Profiler() : outer_(std::exchange(active_, this)) {}
  Profiler(const Profiler&) = delete;
  ~Profiler() { active_ = outer_; }

  static Profiler* active() { return active_; }

  // The time from now until the next of these calls goes to this instruction, or to no one.
  void begin(const Program& program, const bytecode::Code& code, bytecode::Address address);
  void pause();

  std::vector<Row> rows() const;  // one for each instruction that ran, in no order

 private:
  static thread_local Profiler* active_;

  Profiler* outer_;
  std::map<const bytecode::Instruction*, Row> rows_;
  Row* current_ = nullptr;
  std::chrono::steady_clock::time_point since_;
};

// What a profile calls a node with a body: its kernel's name, or its operators.
std::string describe_group(const Node& node);

}  // namespace torchscribe
