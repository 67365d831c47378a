#include "kernels/c_prelude.h"

#include <algorithm>
#include <set>

#include "kernels/render.h"
#include "simd_headers.inc"

namespace torchscribe::kernels {

using c10::ScalarType;

bool has_wide_lanes(const Kernel& kernel) {
  return std::ranges::any_of(kernel.body, [](const Instruction& instruction) {
    return instruction.element == Element::I64 || instruction.element == Element::F64 || instruction.op == Op::Pow;
  });
}

std::string c_prelude(const Kernel& kernel) {
  std::set<Element> elements, with_math;
  std::set<ScalarType> dtypes;
  bool single_power = false;
  for (const Buffer& buffer : kernel.buffers) {
    if (!buffer.holds_positions) dtypes.insert(buffer.dtype);
  }
  if (dtypes.contains(ScalarType::Bool)) dtypes.insert(ScalarType::Byte);
  for (const Instruction& instruction : kernel.body) {
    elements.insert(instruction.element);
    if (instruction.op == Op::Narrow) dtypes.insert(instruction.dtype);
    if (is_costly(instruction.op) && is_float(instruction.element)) with_math.insert(instruction.element);
    single_power |= instruction.op == Op::Pow && instruction.element == Element::F32;
  }
  if (single_power) elements.insert(Element::F64), with_math.insert(Element::F64);
  for (ScalarType dtype : dtypes) elements.insert(element_of(dtype));
  elements.erase(Element::Bool);

  std::string text = fill("#define WIDEST_BITS {0}\n", {has_wide_lanes(kernel) ? "64" : "32"});
  if (single_power) text += "#define SINGLE_POWER\n";
  for (ScalarType dtype : dtypes) text += fill("#define USES_{0}\n", {storage_name(dtype)});
  text += embedded::vectors;
  for (Element element : elements) {
    const std::string_view name = element_name(element);
    text +=
        fill("#define FAMILY {0}\n#define BITS {1}\n{2}{3}#undef FAMILY\n#undef BITS\n",
             {name.substr(0, 1), name.substr(1), embedded::element, with_math.contains(element) ? embedded::math : ""});
  }
  return text + embedded::storage;
}

}  // namespace torchscribe::kernels
