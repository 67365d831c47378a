// Cuts the kernel of one stage out of the code of its group.
#include "kernels/schedule.h"

namespace torchscribe::kernels {
namespace {

// It moves bits, so dtypes of one size share it.
Kernel gather_kernel(const Stage& stage) {
  using enum c10::ScalarType;
  const size_t size = c10::elementSize(stage.bindings[0].buffer.dtype);
  const c10::ScalarType bits = size == 1 ? Byte : size == 2 ? Short : size == 4 ? Int : Long;
  Kernel kernel{.parameter_count = 3, .indexing = stage.indexing, .sweep = stage.sweep};
  for (const Stage::Binding& binding : stage.bindings) kernel.buffers.push_back(binding.buffer);
  kernel.buffers[0].dtype = kernel.buffers[1].dtype = bits;
  kernel.body = {{.op = Op::Load, .element = element_of(bits), .index = 1},
                 {Op::Store, element_of(bits), {0, kNoRegister, kNoRegister}, 0}};
  return kernel;
}

}  // namespace

std::vector<int64_t> Stage::variant() const {
  std::vector<int64_t> key = {
      indexing.rank, indexing.lanes, indexing.steps,
      static_cast<int>(sweep) << 4 | indexing.split << 3 | indexing.wide << 2 | indexing.ragged << 1 | indexing.held};
  for (const auto& [term, dropped, buffer, place] : bindings) {
    const int64_t record = (buffer.first_field + 1) << 8 | buffer.fields << 4 | buffer.field;
    key.push_back(int64_t{term} << 32 | record << 8 | buffer.is_packed << 5 | static_cast<int>(buffer.access) << 3 |
                  dropped << 2 | buffer.is_deep << 1 | buffer.is_output);
    if (buffer.positions >= 0) key.push_back(-buffer.positions);
  }
  return key;
}

Kernel Stage::kernel(const Lowered& lowered, std::vector<int32_t>& numbers) const {
  if (kind == Kind::Gather) return gather_kernel(*this);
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
    if (binding.buffer.holds_positions) continue;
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
