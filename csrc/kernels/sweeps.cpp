#include "kernels/sweeps.h"

#include <algorithm>

namespace torchscribe::kernels {
namespace {

// A value that takes fewer instructions than this is computed again, from inputs that are still in the cache.
constexpr int kWorthSaving = 5;

int weight_of(const Kernel& kernel, const Instruction& instruction) {
  if (is_costly(instruction.op)) return 20;
  if (instruction.op == Op::Div || instruction.op == Op::Sqrt) return 4;
  if (instruction.op != Op::Load) return 1;
  const Buffer& buffer = kernel.buffers[instruction.index];
  return is_taken_by_lanes(kernel, buffer) ? 12 : buffer.dtype == c10::ScalarType::Bool ? 2 : 1;
}

bool varies_by_itself(const Kernel& kernel, const Instruction& instruction) {
  if (instruction.op != Op::Load && instruction.op != Op::Store) return instruction.op == Op::Position;
  const Buffer& buffer = kernel.buffers[instruction.index];
  const auto moves = [&](const Buffer& b) {
    return kernel.sweep == Sweep::Depth ? b.is_deep : b.access != Access::Broadcast;
  };
  return moves(buffer) || (buffer.positions >= 0 && (buffer.is_output || moves(kernel.buffers[buffer.positions])));
}

}  // namespace

Sweeps::Sweeps(const Kernel& kernel, Saving saving)
    : varies(kernel.body.size()), first_pass(kernel.body.size(), -1), saved(kernel.body.size(), -1) {
  const std::vector<Instruction>& body = kernel.body;
  std::vector<int> level(body.size()), cost(body.size());  // the passes that must come first; to compute it again
  for (Register id = 0; id < std::ssize(body); ++id) {
    varies[id] = varies_by_itself(kernel, body[id]);
    cost[id] = weight_of(kernel, body[id]);
    for (Register operand : body[id].operands) {
      if (operand == kNoRegister) continue;
      level[id] = std::max(level[id], level[operand]);
      if (!varies[operand]) continue;
      varies[id] = true;
      cost[id] = std::min(cost[id] + cost[operand], kWorthSaving);
    }
    if (body[id].op == Op::Reduce) varies[id] = false, ++level[id];
    passes.resize(std::max<size_t>(passes.size(), level[id] + 1));
    if (!varies[id] && body[id].op != Op::Reduce) passes[level[id]].before.push_back(id);
  }

  for (int p = 0; p < std::ssize(passes); ++p) {
    std::vector<bool> needed(body.size());
    for (auto id = static_cast<Register>(body.size()); id-- > 0;) {
      const Op op = body[id].op;
      const bool is_root = op == Op::Reduce ? level[id] == p + 1
                                            : (op == Op::Store || op == Op::Require) && varies[id] && level[id] == p;
      if (!is_root && !(needed[id] && varies[id])) continue;
      passes[p].inside.push_back(id);
      if (first_pass[id] >= 0 && (saving == Saving::Costly ? cost[id] >= kWorthSaving : saving == Saving::All)) {
        if (saved[id] < 0) saved[id] = saved_count++;
        ++passes[p].weight;
        continue;
      }
      if (first_pass[id] < 0) first_pass[id] = p;
      passes[p].weight += weight_of(kernel, body[id]);
      for (Register operand : body[id].operands) {
        if (operand != kNoRegister) needed[operand] = true;
      }
    }
    std::ranges::reverse(passes[p].inside);
  }
}

}  // namespace torchscribe::kernels
