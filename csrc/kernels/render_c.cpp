#include <algorithm>

#include "kernels/c_prelude.h"
#include "kernels/render.h"

namespace torchscribe::kernels {
namespace {

// {0}: the entry's name; {1}: the start of a row; {2}: the unrolled loop; {3}: the body for a single vector.
// The last vector of a row steps back to end with it, which is safe because no output is also an input.
constexpr std::string_view kFrame = R"(
int {0}(char* const* data, const index_t* strides, const number* numbers, index_t rows, index_t columns) {
  const index_t count = columns < LANES ? columns : LANES;
  mask failed = splat_mask(0);
  for (index_t row = 0; row < rows; ++row) {
{1}    index_t i = 0;
{2}    for (; i < columns; i += LANES) {
      if (i > columns - count) i = columns - count;
{3}    }
  }
  return any(failed);
}
)";

constexpr std::string_view kUnrolledLoop = R"(    for (; i + {0} * LANES <= columns; i += {0} * LANES) {
{1}    }
)";

// One long chain of operations keeps few execution units busy, so several vectors go through it side by side.
// Returns 0 where that would only cost time to build.
int choose_unrolling(const Kernel& kernel) {
  if (std::ranges::any_of(kernel.buffers, [](const Buffer& b) { return b.access == Access::Strided; })) return 0;
  int weight = 0;
  for (const Instruction& instruction : kernel.body) weight += is_costly(instruction.op) ? 20 : 1;
  return weight <= 64 ? 4 : weight <= 256 ? 2 : 0;
}

class CRenderer {
 public:
  explicit CRenderer(const Kernel& kernel) : kernel_(kernel), varies_(kernel.body.size()) {
    for (size_t id = 0; id < kernel.body.size(); ++id) {
      const Instruction& instruction = kernel.body[id];
      varies_[id] =
          instruction.op == Op::Store ||
          (instruction.op == Op::Load && kernel.buffers[instruction.index].access != Access::Broadcast) ||
          std::ranges::any_of(instruction.operands, [&](Register r) { return r != kNoRegister && varies_[r]; });
    }
  }

  std::string render() const {
    const int copies = choose_unrolling(kernel_);
    const std::string unrolled = copies ? fill(kUnrolledLoop, {std::to_string(copies), loop_body(copies, true)}) : "";
    return c_prelude(kernel_) + fill(kFrame, {kEntryName, row_start(), unrolled, loop_body(1, false)});
  }

 private:
  std::vector<std::string> names(int copy) const {
    std::vector<std::string> result;
    for (size_t id = 0; id < kernel_.body.size(); ++id) {
      result.push_back("v" + std::to_string(id) + (varies_[id] ? std::string(1, static_cast<char>('a' + copy)) : ""));
    }
    return result;
  }

  // The pointers, and all that is the same along a row.
  std::string row_start() const {
    std::string text;
    for (size_t b = 0; b < kernel_.buffers.size(); ++b) {
      const Buffer& buffer = kernel_.buffers[b];
      const std::string type = (buffer.is_output ? "" : "const ") + std::string(storage_type(buffer.dtype));
      text += fill("    {0}* p{1} = ({0}*)data[{1}] + row * strides[{2}];\n",
                   {type, std::to_string(b), std::to_string(2 * b + 1)});
    }
    const std::vector<std::string> registers = names(0);
    for (Register id = 0; id < std::ssize(kernel_.body); ++id) {
      if (!varies_[id]) text += "    " + statement(id, registers, "", false) + "\n";
    }
    return text;
  }

  std::string loop_body(int copies, bool whole) const {
    std::vector<std::vector<std::string>> registers;
    for (int copy = 0; copy < copies; ++copy) registers.push_back(names(copy));
    std::string text;
    for (Register id = 0; id < std::ssize(kernel_.body); ++id) {
      for (int copy = 0; copy < copies && varies_[id]; ++copy) {
        const std::string column = copy ? fill("i + {0} * LANES", {std::to_string(copy)}) : "i";
        text += "      " + statement(id, registers[copy], column, whole) + "\n";
      }
    }
    return text;
  }

  // `whole` says that every lane is in use.
  std::string statement(Register id, const std::vector<std::string>& registers, const std::string& column,
                        bool whole) const {
    const Instruction& instruction = kernel_.body[id];
    const std::string_view element = element_name(instruction.element);
    if (instruction.op == Op::Require) return "failed |= ~" + registers[instruction.operands[0]] + ";";
    if (instruction.op != Op::Load && instruction.op != Op::Store) {
      return fill("{0} {1} = {2};", {element, registers[id], render_expression(kernel_, id, registers)});
    }
    const Buffer& buffer = kernel_.buffers[instruction.index];
    const Register value = buffer.is_output ? instruction.operands[0] : id;
    return fill(access_pattern(buffer, whole),
                {element, registers[value], storage_name(buffer.dtype), std::to_string(instruction.index), column,
                 std::to_string(2 * instruction.index)});
  }

  // {0}: the element; {1}: the register; {2}: the dtype; {3}: the buffer; {4}: the column; {5}: where its stride is.
  static std::string_view access_pattern(const Buffer& buffer, bool whole) {
    if (buffer.access == Access::Broadcast) return "{0} {1} = spread_{2}(p{3});";
    if (buffer.access == Access::Strided) {
      return buffer.is_output ? "scatter_{2}(p{3} + {4} * strides[{5}], strides[{5}], count, {1});"
                              : "{0} {1} = gather_{2}(p{3} + {4} * strides[{5}], strides[{5}], count);";
    }
    if (whole) return buffer.is_output ? "store_{2}(p{3} + {4}, {1});" : "{0} {1} = load_{2}(p{3} + {4});";
    return buffer.is_output ? "if (count == LANES) store_{2}(p{3} + {4}, {1}); else scatter_{2}(p{3}, 1, count, {1});"
                            : "{0} {1} = count == LANES ? load_{2}(p{3} + {4}) : gather_{2}(p{3}, 1, count);";
  }

  const Kernel& kernel_;
  std::vector<bool> varies_;  // along a row
};

}  // namespace

std::string render_c(const Kernel& kernel) { return CRenderer(kernel).render(); }

}  // namespace torchscribe::kernels
