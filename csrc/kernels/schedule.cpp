#include "kernels/schedule.h"

#include <ATen/core/Tensor.h>

#include <algorithm>

namespace torchscribe::kernels {
namespace {

// A small tensor is worth a pass of its own if a stage of at least this size...
constexpr int64_t kLargeStage = 8192;
// ...would otherwise compute or gather each of its elements at least this many times.
constexpr int64_t kManyRepeats = 8;
// Rows shorter than this cannot fill a vector on the CPU.
constexpr int64_t kShortRow = 8;

bool is_much_smaller(const Geometry& part, const Geometry& whole) {
  return whole.numel() >= kLargeStage && part.numel() <= whole.numel() / kManyRepeats;
}

// The terms that get a tensor: inputs, results, and costly values that a much larger user would compute repeatedly.
std::vector<bool> choose_stored(const Lowered& lowered, std::span<const Geometry> geometry) {
  std::vector<bool> stored(lowered.terms.size());
  std::vector<bool> costly(lowered.terms.size());  // to compute from stored terms
  for (int32_t result : lowered.results) stored[result] = true;
  for (size_t i = 0; i < lowered.terms.size(); ++i) {
    const Term& term = lowered.terms[i];
    if (term.input >= 0) stored[i] = true;
    costly[i] = term.costly;
    for (const Term::Use& use : term.uses) {
      if (use.term == Term::kNumber || stored[use.term] || !costly[use.term]) continue;
      if (geometry[use.term].numel() > 1 && is_much_smaller(geometry[use.term], geometry[i])) {
        stored[use.term] = true;
      } else {
        costly[i] = true;
      }
    }
  }
  return stored;
}

// Groups the terms to compute by shape. A shape comes after every shape that broadcasts to it.
std::vector<std::vector<int32_t>> group_by_shape(const Lowered& lowered, std::span<const Geometry> geometry,
                                                 const std::vector<bool>& stored) {
  std::vector<std::vector<int32_t>> groups;
  for (int32_t i = 0; i < std::ssize(lowered.terms); ++i) {
    if (!stored[i] || lowered.terms[i].input >= 0) continue;
    auto group = std::ranges::find_if(groups, [&](const auto& g) { return geometry[g[0]].sizes == geometry[i].sizes; });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(i);
  }
  std::ranges::sort(groups, {},
                    [&](const auto& g) { return std::tuple(geometry[g[0]].numel(), geometry[g[0]].rank(), g[0]); });
  return groups;
}

std::vector<Stage::Binding> bind(const Lowered& lowered, const std::vector<int32_t>& outputs,
                                 const std::vector<bool>& stored) {
  std::vector<Stage::Binding> bindings;
  std::vector<bool> needed(lowered.terms.size());
  for (int32_t output : outputs) {
    bindings.push_back({output, {.dtype = lowered.terms[output].dtype, .is_output = true}});
    needed[output] = true;
  }
  for (int32_t i = outputs.back(); i >= 0; --i) {
    if (!needed[i]) continue;
    if (stored[i] && !std::ranges::binary_search(outputs, i)) {
      bindings.push_back({i, {.dtype = lowered.terms[i].dtype}});
      continue;
    }
    for (const Term::Use& use : lowered.terms[i].uses) {
      if (use.term != Term::kNumber) needed[use.term] = true;
    }
  }
  std::reverse(bindings.begin() + std::ssize(outputs), bindings.end());
  return bindings;
}

// Walks the first output in the order of its memory.
Loops merge_dimensions(std::span<const Stage::Binding> bindings, std::span<const Geometry> geometry) {
  const Geometry& space = geometry[bindings.front().term];
  Loops loops{{}, std::vector<c10::DimVector>(bindings.size())};
  c10::SmallVector<int64_t, 16> strides(bindings.size());
  for (int64_t dim : memory_order(space)) {
    if (space.sizes[dim] == 1) continue;
    bool merges = !loops.sizes.empty();
    for (size_t b = 0; b < bindings.size(); ++b) {
      const Geometry& own = bindings[b].repacked ? *bindings[b].repacked : geometry[bindings[b].term];
      strides[b] = own.stride_in(space.sizes, dim);
      merges = merges && strides[b] == loops.strides[b].back() * loops.sizes.back();
    }
    if (merges) {
      loops.sizes.back() *= space.sizes[dim];
      continue;
    }
    loops.sizes.push_back(space.sizes[dim]);
    for (size_t b = 0; b < bindings.size(); ++b) loops.strides[b].push_back(strides[b]);
  }
  if (loops.sizes.empty()) {
    loops.sizes = {1};
    for (c10::DimVector& own : loops.strides) own = {1};
  }
  return loops;
}

// Gathering a vector is slow, so a small strided operand is first copied into the order in which it is read.
bool repack_small_operands(Stage& stage, std::span<const Geometry> geometry) {
  const Geometry& space = geometry[stage.bindings.front().term];
  bool changed = false;
  for (size_t b = 0; b < stage.bindings.size(); ++b) {
    const Geometry& own = geometry[stage.bindings[b].term];
    if (stage.loops.strides[b][0] <= 1 || !is_much_smaller(own, space)) continue;
    const int64_t missing = space.rank() - own.rank();
    DimOrder order;
    for (int64_t dim : memory_order(space)) {
      if (dim >= missing) order.push_back(dim - missing);
    }
    stage.bindings[b].repacked = dense_geometry(own.sizes, order);
    changed = true;
  }
  return changed;
}

void prefer_long_rows(Loops& loops) {
  if (loops.sizes.size() < 2 || loops.sizes[0] >= kShortRow || loops.sizes[1] < 2 * kShortRow) return;
  std::swap(loops.sizes[0], loops.sizes[1]);
  for (c10::DimVector& strides : loops.strides) std::swap(strides[0], strides[1]);
}

Indexing choose_indexing(const Stage& stage, const Lowered& lowered, std::span<const Value> inputs) {
  const Loops& loops = stage.loops;
  int64_t widest = 1;
  for (const Stage::Binding& binding : stage.bindings) {
    widest = std::max(widest, static_cast<int64_t>(c10::elementSize(binding.buffer.dtype)));
  }
  const int64_t lanes = std::min<int64_t>(kCudaVectorBytes / widest, 8);
  bool packs = loops.sizes[0] % lanes == 0;
  bool wide = false;
  for (size_t b = 0; b < stage.bindings.size(); ++b) {
    const c10::DimVector& strides = loops.strides[b];
    int64_t last = 0;
    for (size_t dim = 0; dim < strides.size(); ++dim) last += (loops.sizes[dim] - 1) * strides[dim];
    wide = wide || last >= INT32_MAX;
    if (strides[0] == 0) continue;
    const int32_t input = lowered.terms[stage.bindings[b].term].input;
    packs = packs && strides[0] == 1 && (input < 0 || is_aligned(inputs[input].as_tensor().const_data_ptr())) &&
            std::all_of(strides.begin() + 1, strides.end(), [&](int64_t stride) { return stride % lanes == 0; });
  }
  return {static_cast<int32_t>(loops.sizes.size()), packs ? static_cast<int32_t>(lanes) : 1, wide};
}

}  // namespace

std::vector<int64_t> Stage::variant() const {
  std::vector<int64_t> key = {indexing.rank, indexing.lanes, indexing.wide};
  for (const Binding& binding : bindings) {
    key.push_back(binding.term << 8 | static_cast<int>(binding.buffer.access) << 1 | binding.buffer.is_output);
  }
  return key;
}

Kernel Stage::kernel(const Lowered& lowered) const {
  Kernel kernel{.parameter_count = static_cast<int32_t>(lowered.numbers.size()), .indexing = indexing};
  std::vector<Instruction> code = lowered.code;
  for (const Binding& binding : bindings) {
    const auto index = static_cast<int32_t>(kernel.buffers.size());
    const Register value = lowered.terms[binding.term].value;
    kernel.buffers.push_back(binding.buffer);
    if (binding.buffer.is_output) {
      code.push_back({Op::Store, code[value].element, {value, kNoRegister, kNoRegister}, index});
    } else {
      code[value] = {.op = Op::Load, .element = code[value].element, .index = index};
    }
  }

  // Keep what the stores need, and the checks on any of that.
  std::vector<bool> live(code.size());
  for (size_t i = lowered.code.size(); i < code.size(); ++i) live[i] = true;
  mark_operands(code, live);
  std::vector<Register> renamed(code.size(), kNoRegister);
  for (size_t i = 0; i < code.size(); ++i) {
    if (!live[i] && !(code[i].op == Op::Require && live[code[i].operands[0]])) continue;
    renamed[i] = static_cast<Register>(kernel.body.size());
    for (Register& operand : kernel.body.emplace_back(code[i]).operands) {
      if (operand != kNoRegister) operand = renamed[operand];
    }
  }
  return kernel;
}

std::optional<Schedule> schedule(const Lowered& lowered, std::span<const Value> inputs, Target target) {
  Schedule result;
  result.terms.reserve(lowered.terms.size());
  for (const Term& term : lowered.terms) {
    if (term.input >= 0) {
      const at::Tensor& tensor = inputs[term.input].as_tensor();
      result.terms.push_back({c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides())});
    } else if (std::optional<Geometry> geometry = result_geometry(term, result.terms)) {
      result.terms.push_back(std::move(*geometry));
    } else {
      return std::nullopt;
    }
  }

  const std::vector<bool> stored = choose_stored(lowered, result.terms);
  for (const std::vector<int32_t>& outputs : group_by_shape(lowered, result.terms, stored)) {
    Stage& stage = result.stages.emplace_back();
    stage.bindings = bind(lowered, outputs, stored);
    stage.loops = merge_dimensions(stage.bindings, result.terms);
    if (target == Target::Cpu) {
      if (repack_small_operands(stage, result.terms)) stage.loops = merge_dimensions(stage.bindings, result.terms);
      prefer_long_rows(stage.loops);
    } else {
      stage.indexing = choose_indexing(stage, lowered, inputs);
    }
    for (size_t b = 0; b < stage.bindings.size(); ++b) {
      const int64_t stride = stage.loops.strides[b][0];
      stage.bindings[b].buffer.access = stride == 0   ? Access::Broadcast
                                        : stride == 1 ? Access::Contiguous
                                                      : Access::Strided;
    }
  }
  return result;
}

}  // namespace torchscribe::kernels
