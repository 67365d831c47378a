// The text form of the IR, which docs/internals/ir.md describes.
#pragma once

#include <string>
#include <string_view>

#include "ir/program.h"

namespace torchscribe {

enum class Locations : bool { Omit, Keep };

// Prints the functions, and the locations if asked. Slots, methods and modules have no text form.
std::string print_program(const Program& program, Locations locations);

// Fills `functions` and `locations`. Safe on any text; throws IrError with the line. The result is not yet verified.
Program parse_program(std::string_view text);

}  // namespace torchscribe
