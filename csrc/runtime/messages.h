// `warnings` and `logging`. They go to Python's own machinery, unless there is no Python or a native handler is set.
#pragma once

#include <c10/util/Exception.h>

#include <vector>

#include "ir/program.h"
#include "values/primitive.h"

namespace torchscribe::messages {

struct Caller {
  const Program& program;
  LocationId location;
};

// The operands are those of the intrinsics, which docs/internals/ir.md lists.
void warn(const Caller& caller, const Value& message, const Value& category, int64_t stack_level);
void report_ignored(const std::string& error);  // of a destructor, in a native process
void filter_warnings(Args operands);
Value enter_warning_scope();  // gives a handle for modes::leave()
bool is_logged(Args operands);
void log(const Caller& caller, Args operands);

// Holds back what operators warn of on this thread: a filter may turn that into an error, which they do not expect.
class OperatorWarnings final : private c10::WarningHandler {
 public:
  OperatorWarnings();
  OperatorWarnings(const OperatorWarnings&) = delete;
  ~OperatorWarnings() override;

  static OperatorWarnings& innermost();
  bool any() const { return !held_.empty(); }
  void pass_on(const Caller& caller);

 private:
  void process(const c10::Warning& warning) override { held_.push_back(warning); }

  std::vector<c10::Warning> held_;
  OperatorWarnings* outer_;
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace torchscribe::messages
