// The passes, in the order in which they run.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ir/program.h"

namespace torchscribe {

// What a pass may assume about the calls of the function that it rewrites.
struct PassContext {
  std::span<const Slot> slots;       // the values of constant slots may be folded in
  std::optional<bool> grad_enabled;  // the grad mode on entry, if it is known
  bool guarded = false;              // a caller inside the program could catch an error
};

// Runs every pass on a verified function.
void optimize(Function& function, const PassContext& context);

// Runs one pass, for tests. Returns false if there is none of that name.
bool run_pass(std::string_view name, Function& function, const PassContext& context);

}  // namespace torchscribe
