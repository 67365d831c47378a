// Turns C into loaded code with the system's compiler.
#pragma once

#include <string>

namespace torchscribe::kernels {

// The address of `symbol` in the source, built for this CPU or taken from the disk cache. Throws BuildError.
void* load_c(const std::string& source, const char* symbol);

}  // namespace torchscribe::kernels
