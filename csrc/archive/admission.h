#pragma once

#include "ir/program.h"

namespace torchscribe {

// Throws ArchiveError, with the Python line, at the first operator that a saved program may not use.
void check_operators(const Program& program);

}  // namespace torchscribe
