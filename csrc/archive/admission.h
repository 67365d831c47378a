#pragma once

#include "ir/program.h"

namespace torchscribe {

// Why a saved program may not use the dispatcher's operator of this name, which may end in an overload. Empty if it
// may.
std::string objection_to(const std::string& op);

// Throws ArchiveError, with the Python line, at the first operator that a saved program may not use.
void check_operators(const Program& program);

}  // namespace torchscribe
