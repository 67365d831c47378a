// Kernel IR as source text. No name or string of the user's ever reaches it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/kernel.h"

namespace torchscribe::kernels {

// The name of the one function that a kernel exports.
inline constexpr const char* kEntryName = "fused";

// Computes a tile. `strides` has a column stride and then a row stride for each buffer.
// For Sweep::Depth, it goes on with a depth stride for each buffer, and the depth. For a kernel that reduces, `data`
// ends with the address of scratch_bytes() of aligned memory. For Sweep::Pieces, both go on with what kPieceSettings
// reads. Returns 0, or 1 if an Op::Require failed.
using CpuEntry = int (*)(char* const* data, const int64_t* strides, const Number* numbers, int64_t rows,
                         int64_t columns);

// Header-free C with GCC's vector extensions, which defines a CpuEntry.
std::string render_c(const Kernel& kernel);
// How many values the kernel keeps from one pass to a later one, and the memory that takes for a reduced extent.
int count_saved(const Kernel& kernel);
int64_t scratch_bytes(Sweep sweep, int saved, int64_t extent);

// Header-free CUDA C++ for NVRTC. The kernel takes one struct of 8-byte words: the items, groups and span of its Grid,
// the sizes of the loops, then for each buffer its address and strides, then the numbers.
std::string render_cuda(const Kernel& kernel);

// What the renderers share. They print the same expressions, and each defines the types and functions in them.

std::string_view element_name(Element element);
std::string_view storage_name(c10::ScalarType dtype);  // "f16"
std::string_view storage_type(c10::ScalarType dtype);  // the C type of its bits

// The right-hand side for any instruction that needs no memory and no loop. `names` has a name for each register.
std::string render_expression(const Kernel& kernel, Register id, const std::vector<std::string>& names);

std::string render_operation(Op op, Element element, std::string_view a, std::string_view b, std::string_view c = {});

// What an Op::Reduce starts from.
std::string render_identity(const Instruction& reduce, const char* infinity);

// Replaces each "{0}", "{1}", ... in `pattern`.
std::string fill(std::string_view pattern, std::initializer_list<std::string_view> arguments);

}  // namespace torchscribe::kernels
