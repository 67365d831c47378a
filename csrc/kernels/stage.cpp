// Cuts the kernel of one stage out of the code of its group.
#include "kernels/schedule.h"

namespace torchscribe::kernels {

std::vector<int64_t> Stage::variant() const {
  std::vector<int64_t> key = {indexing.rank, indexing.lanes, indexing.wide, static_cast<int64_t>(sweep)};
  for (const auto& [term, dropped, buffer, place] : bindings) {
    key.push_back(term << 8 | static_cast<int>(buffer.access) << 3 | dropped << 2 | buffer.is_deep << 1 |
                  buffer.is_output);
  }
  return key;
}

Kernel Stage::kernel(const Lowered& lowered, std::vector<int32_t>& numbers) const {
  // A term may be needed both before a reduction and after it has dropped dimensions, so there are two of everything.
  const auto twin = [](Register id, bool dropped) { return id == kNoRegister ? id : 2 * id + dropped; };
  std::vector<Instruction> code;
  for (const Instruction& instruction : lowered.code) {
    for (bool dropped : {false, true}) {
      for (Register& operand : code.emplace_back(instruction).operands) operand = twin(operand, dropped);
    }
  }
  for (const Term& term : lowered.terms) {
    if (term.kind != Term::Kind::Reduction) continue;
    const Register value = twin(term.value, false);
    code[twin(term.value, true)] = {Op::Copy, code[value].element, {value, kNoRegister, kNoRegister}};
  }

  Kernel kernel{.indexing = indexing, .sweep = sweep};
  const size_t first_store = code.size();
  for (const Binding& binding : bindings) {
    const auto index = static_cast<int32_t>(kernel.buffers.size());
    const Register value = twin(lowered.terms[binding.term].value, binding.dropped);
    kernel.buffers.push_back(binding.buffer);
    if (binding.buffer.is_output) {
      code.push_back({Op::Store, code[value].element, {value, kNoRegister, kNoRegister}, index});
    } else {
      code[value] = {.op = Op::Load, .element = code[value].element, .index = index};
    }
  }

  // Keep what the stores need, and the checks on any of that. Numbering afresh lets other groups share the kernel.
  std::vector<bool> live(code.size());
  for (size_t i = first_store; i < code.size(); ++i) live[i] = true;
  mark_operands(code, live);
  std::vector<Register> renamed(code.size(), kNoRegister);
  for (size_t i = 0; i < code.size(); ++i) {
    if (!live[i] && !(code[i].op == Op::Require && live[code[i].operands[0]])) continue;
    if (code[i].op == Op::Copy) {
      renamed[i] = renamed[code[i].operands[0]];
      continue;
    }
    renamed[i] = static_cast<Register>(kernel.body.size());
    Instruction& instruction = kernel.body.emplace_back(code[i]);
    for (Register& operand : instruction.operands) {
      if (operand != kNoRegister) operand = renamed[operand];
    }
    if (instruction.op == Op::Parameter) numbers.push_back(std::exchange(instruction.index, kernel.parameter_count++));
  }
  return kernel;
}

}  // namespace torchscribe::kernels
