// kernels/cuda_grid.h says what the threads of these kernels do.
#include <algorithm>

#include "kernels/cuda_grid.h"
#include "kernels/cuda_prelude.h"
#include "kernels/render.h"
#include "kernels/sweeps.h"

namespace torchscribe::kernels {
namespace {

using std::to_string;

// {0}: the index type; {1}: rank; {2}: lanes; {3}: steps; {4}: whether the lanes lie across the walk; {5}: buffers;
// {6}: numbers.
constexpr std::string_view kSettings = R"(
typedef {0} index_t;
constexpr int RANK = {1}, LANES = {2}, STEPS = {3};
constexpr bool ACROSS = {4};
struct Arguments {
  i64 phase, parts;
  u64* totals;
  i64 items, groups, span;
  i64 sizes[RANK];
  struct { void* data; i64 strides[RANK]; } buffers[{5}];
  number numbers[{6}];
};
#define STRIDE(b, dim) (index_t)arguments.buffers[b].strides[dim]
#define TOTAL(T, number, part, lane) \
  (*(T*)(arguments.totals + ((number * arguments.parts + part) * arguments.items + item) * (ACROSS ? LANES : 1) + lane))
#define EACH_STEP EACH(step, STEPS) if (const index_t at = start + step * hop; at < end)
)";

// A thread with no item walks nowhere, but stays for the barriers. {0}: the name; {1}: the most threads; {2}: the work.
constexpr std::string_view kFrame = R"(
extern "C" __global__ void __launch_bounds__({1}) {0}(const Arguments arguments) {
  const number* const numbers = arguments.numbers;
  const u32 team = ACROSS ? blockDim.y : blockDim.x, member = ACROSS ? threadIdx.y : threadIdx.x;
  const u32 part = RANK == 1 ? blockIdx.x : blockIdx.x / (u32)arguments.groups;
  const index_t group = blockIdx.x - part * (u32)arguments.groups;
  const index_t item = ACROSS ? group * blockDim.x + threadIdx.x : group * blockDim.y + threadIdx.y;
  const bool has_item = item < (index_t)arguments.items;
  index_t place[RANK], rest = has_item ? item * (ACROSS ? LANES : 1) : 0;
  EACH(dim, RANK) if (dim > 0) {
    place[dim] = dim + 1 < RANK ? rest % (index_t)arguments.sizes[dim] : rest;
    rest /= (index_t)arguments.sizes[dim];
  }
  const index_t begin = part * (index_t)arguments.span, left = (index_t)arguments.sizes[0] - begin;
  const index_t end = !has_item ? 0 : begin + (left < (index_t)arguments.span ? left : (index_t)arguments.span);
  const index_t first = begin + member * (ACROSS ? 1 : LANES), hop = team * (ACROSS ? 1 : LANES);
  take_turn();
{2}}
)";

// All loads of a round come first, so that they are in flight together. {0}: the head; {1}: registers for the loads;
// {2}: the loads; {3}: the work of a step.
constexpr std::string_view kWalk = R"(  {0} {
{1}    EACH_STEP {
{2}    }
    EACH_STEP {
{3}    }
  }
)";
// A pass of a split kernel ends its own phase, and leaves the totals of each part for the later ones to fold.
// {0}: the phase; {1}: the walk; {2}: taking in the totals of part `other`; {3}: the folds; {4}: leaving the totals.
constexpr std::string_view kPhase = R"(  if (arguments.phase == {0}) {
{1}  } else for (u32 other = member; has_item && other < arguments.parts; other += team) {
{2}  }
{3}  if (arguments.phase == {0}) {
    if (!has_item || member != 0) return;
{4}    return;
  }
)";
constexpr std::string_view kOneRound = "if (const index_t start = first; true)";
constexpr std::string_view kRounds =
    "_Pragma(\"unroll 1\") for (index_t start = first; start < end; start += STEPS * hop)";

// Where statements stand: at a step of a walk, or before it.
enum class Scope : bool { Before, Walk };

bool walks_twice(const Kernel& kernel) {
  const auto walks = [](const Sweeps::Pass& pass) { return !pass.inside.empty(); };
  return std::ranges::count_if(Sweeps(kernel).passes, walks) > 1;
}

class CudaRenderer {
 public:
  explicit CudaRenderer(const Kernel& kernel)
      : kernel_(kernel),
        across_(kernel.sweep == Sweep::Depth),
        held_(kernel.indexing.held && walks_twice(kernel)),
        sweeps_(kernel, held_ ? Sweeps::Saving::All : Sweeps::Saving::None) {
    for (Register id = 0; id < std::ssize(kernel.body); ++id) {
      const char* subscripts = sweeps_.saved[id] >= 0 ? "[step][lane]" : across_ && !sweeps_.varies[id] ? "[lane]" : "";
      names_.push_back("v" + to_string(id) + subscripts);
    }
  }

  std::string render() const {
    const Indexing& indexing = kernel_.indexing;
    const bool reduces = sweeps_.passes.size() > 1;
    const bool gathers = std::ranges::any_of(kernel_.buffers, [](const Buffer& b) { return b.positions >= 0; });
    std::string work = pointers() + registers();
    if (reduces) work += fill("  __shared__ u64 board[{0}];\n", {to_string(kCudaMaxBlockThreads)});
    for (int p = 0; p < std::ssize(sweeps_.passes); ++p) work += before(p) + walk(p);
    if (gathers) work = "  bool in_range = true;\n" + work + "  assert(in_range && \"index out of bounds\");\n";
    return std::string(kCudaPrelude) +
           fill(kSettings, {indexing.wide ? "u64" : "u32", to_string(indexing.rank), to_string(indexing.lanes),
                            to_string(indexing.steps), across_ ? "true" : "false", to_string(kernel_.buffers.size()),
                            to_string(std::max(kernel_.parameter_count, 1))})
               .append(reduces ? kCudaFold : "")
               .append(gathers ? kCudaLookup : "") +
           fill(kFrame, {kEntryName, to_string(reduces ? kCudaMaxBlockThreads : kCudaBlockThreads), work});
  }

 private:
  // Memory

  // The buffer through which this one is moved.
  int mover_of(int b) const { return kernel_.buffers[b].first_field < 0 ? b : kernel_.buffers[b].first_field; }

  std::string pointers() const {
    std::string text;
    for (int b = 0; b < std::ssize(kernel_.buffers); ++b) {
      if (mover_of(b) != b) continue;
      const Buffer& buffer = kernel_.buffers[b];
      std::string offset;
      for (int dim = 1; dim < kernel_.indexing.rank; ++dim) {
        offset += fill(" + place[{1}] * STRIDE({0}, {1})", {to_string(b), to_string(dim)});
      }
      text += fill("  {0}{1}* const p{2} = ({1}*)arguments.buffers[{2}].data + (0{3});\n",
                   {buffer.is_output ? "" : "const ", storage_type(buffer.dtype), to_string(b), offset});
    }
    return text;
  }

  // Of lane `lane`, or with no `of_lane`, of the first.
  std::string address(int b, bool of_lane) const {
    const Buffer& buffer = kernel_.buffers[b];
    const std::string_view stride = buffer.access == Access::Strided ? " * STRIDE({0}, ACROSS)" : "";
    const bool moves = buffer.access != Access::Broadcast;
    std::string offset = buffer.is_deep ? "at * STRIDE({0}, 0)" : !across_ && moves ? "at" + std::string(stride) : "0";
    if (of_lane && moves) offset.append(" + lane").append(stride);
    std::string text = fill("p{0} + (" + offset + ")", {to_string(b)});
    if (buffer.positions >= 0)
      text += fill(" + look_up(*({0}), numbers, in_range)", {address(buffer.positions, of_lane)});
    return text;
  }

  std::string pack_type(int b) const {
    const Buffer& buffer = kernel_.buffers[b];
    return fill("Pack<{0}, {1}>", {storage_type(buffer.dtype), buffer.is_packed ? "LANES" : to_string(buffer.fields)});
  }

  bool is_lane_by_lane(int b) const {
    return !kernel_.buffers[b].is_packed && kernel_.buffers[b].access != Access::Broadcast;
  }

  // The registers that a buffer is moved through. Those of an input are kept for each step of a round.
  std::string staged(int b, Scope scope, std::string_view step = "[step]", std::string_view lane = "[lane]") const {
    const bool per_step = scope == Scope::Walk && !kernel_.buffers[b].is_output;
    return fill("b{0}{1}{2}", {to_string(b), per_step ? step : "", is_lane_by_lane(b) ? lane : ""});
  }

  std::string element(int b, Scope scope) const {
    const Buffer& buffer = kernel_.buffers[b];
    return fill("{0}.part[{1}]", {staged(mover_of(b), scope), buffer.is_packed ? "lane" : to_string(buffer.field)});
  }

  std::string each_lane(Scope scope) const {
    if (scope == Scope::Before) return across_ ? "EACH(lane, LANES) " : "";
    return kernel_.indexing.ragged ? "EACH(lane, LANES) if (at + lane < end) " : "EACH(lane, LANES) ";
  }

  std::string move(int b, Scope scope) const {
    const Buffer& buffer = kernel_.buffers[b];
    const std::string_view assignment = buffer.is_output ? "{1} = {0};" : "{0} = {1};";
    const bool by_lane = is_lane_by_lane(b);
    const std::string memory = fill("*({0}*)({1})", {pack_type(b), address(b, by_lane)});
    const std::string whole = fill(assignment, {staged(b, scope), memory});
    if (by_lane) return each_lane(scope) + whole;
    if (!buffer.is_packed || !kernel_.indexing.ragged) return whole;
    return fill("if (at + LANES <= end) {0} else {1}{2}",
                {whole, each_lane(scope), fill(assignment, {element(b, scope), "*(" + address(b, true) + ")"})});
  }

  // Statements

  struct Transfers {
    std::string declarations, moves;
  };

  Transfers transfers(const std::vector<Register>& ids, Op op, Scope scope, std::string_view indent) const {
    Transfers result;
    std::vector<int> seen;
    for (Register id : ids) {
      if (kernel_.body[id].op != op) continue;
      const int b = mover_of(kernel_.body[id].index);
      if (std::ranges::count(seen, b) > 0) continue;
      seen.push_back(b);
      result.declarations += fill("    {0} {1};\n", {pack_type(b), staged(b, scope, "[STEPS]", "[LANES]")});
      result.moves += fill("{0}{1}\n", {indent, move(b, scope)});
    }
    return result;
  }

  // Whether a value outlives the block that computes it.
  bool is_lasting(Register id) const { return !sweeps_.varies[id] || sweeps_.saved[id] >= 0; }

  std::string registers() const {
    std::string text;
    for (Register id = 0; id < std::ssize(kernel_.body); ++id) {
      if (!is_lasting(id) || kernel_.body[id].op == Op::Store) continue;
      const char* extents = sweeps_.varies[id] ? "[STEPS][LANES]" : across_ ? "[LANES]" : "";
      text += fill("  {0} v{1}{2};\n", {element_name(kernel_.body[id].element), to_string(id), extents});
    }
    return text;
  }

  std::string value_of(Register id, Scope scope) const {
    const Instruction& instruction = kernel_.body[id];
    const auto operand = [&](int i) { return names_[instruction.operands[i]]; };
    switch (instruction.op) {
      case Op::Load:
        return fill("widen_{0}({1})",
                    {storage_name(kernel_.buffers[instruction.index].dtype), element(instruction.index, scope)});
      case Op::Extent: return "arguments.sizes[0]";
      case Op::Position: return across_ ? "at" : "at + lane";
      case Op::Reduce: return render_operation(instruction.combine, instruction.element, names_[id], operand(0));
      default: break;
    }
    if (instruction.element == Element::F32 && instruction.operands[0] != kNoRegister) {
      const Op first = kernel_.body[instruction.operands[0]].op;
      if (instruction.op == Op::Div && first != Op::Literal)
        return fill("divide_f32({0}, {1})", {operand(0), operand(1)});
      // One instruction instead of two, and the one that eager uses for a bound.
      if ((instruction.op == Op::Max || instruction.op == Op::Min) &&
          (first == Op::Literal || first == Op::Parameter)) {
        return render_operation(instruction.op == Op::Max ? Op::Maximum : Op::Minimum, Element::F32, operand(0),
                                operand(1));
      }
    }
    return render_expression(kernel_, id, names_);
  }

  std::string statements(const std::vector<Register>& ids, Scope scope, std::string_view indent) const {
    std::string text = fill("{0}{1}{\n", {indent, each_lane(scope)});
    for (Register id : ids) {
      const Instruction& instruction = kernel_.body[id];
      if (instruction.op == Op::Store) {
        text += fill("{0}  {1} = narrow_{2}({3});\n",
                     {indent, element(instruction.index, scope), storage_name(kernel_.buffers[instruction.index].dtype),
                      names_[instruction.operands[0]]});
        continue;
      }
      const std::string type = is_lasting(id) ? "" : fill("const {0} ", {element_name(instruction.element)});
      text += fill("{0}  {1}{2} = {3};\n", {indent, type, names_[id], value_of(id, scope)});
    }
    return text.append(indent).append("}\n");
  }

  // Passes

  // Every thread of a team computes what is the same all along its walk, and the first stores it.
  std::string before(int p) const {
    const std::vector<Register>& ids = sweeps_.passes[p].before;
    if (ids.empty()) return "";
    const Transfers loads = transfers(ids, Op::Load, Scope::Before, "    ");
    const Transfers stores = transfers(ids, Op::Store, Scope::Before, "      ");
    return fill(stores.moves.empty() ? "  {\n{0}{1}{2}{3}  }\n"
                                     : "  {\n{0}{1}{2}{3}    if (has_item && member == 0{5}) {\n{4}    }\n  }\n",
                {loads.declarations, stores.declarations, loads.moves, statements(ids, Scope::Before, "    "),
                 stores.moves, kernel_.indexing.split ? " && part == 0 && arguments.phase == " + to_string(p) : ""});
  }

  std::string walk(int p) const {
    std::vector<Register> ids = sweeps_.passes[p].inside;
    std::erase_if(ids, [&](Register id) { return sweeps_.saved[id] >= 0 && sweeps_.first_pass[id] < p; });
    if (ids.empty()) return "";
    std::string starts, folds, takes, leaves;
    for (Register id : ids) {
      const Instruction& instruction = kernel_.body[id];
      if (instruction.op != Op::Reduce) continue;
      const std::string lanes = each_lane(Scope::Before);
      starts +=
          fill("  {0}{1} = {2};\n", {lanes, names_[id], render_identity(instruction, "__uint_as_float(0x7f800000)")});
      folds += fill("  {0}{1} = fold({1}, board, []({2} x, {2} y) -> {2} { return {3}; });\n",
                    {lanes, names_[id], element_name(instruction.element),
                     render_operation(instruction.combine, instruction.element, "x", "y")});
      const auto total = [&](const char* part) {
        const auto number =
            std::ranges::count(kernel_.body.begin(), kernel_.body.begin() + id, Op::Reduce, &Instruction::op);
        return fill("TOTAL({0}, {1}, {2}, {3})",
                    {element_name(instruction.element), to_string(number), part, across_ ? "lane" : "0"});
      };
      takes += fill(
          "    {0}{1} = {2};\n",
          {lanes, names_[id], render_operation(instruction.combine, instruction.element, names_[id], total("other"))});
      leaves += fill("    {0}{1} = {2};\n", {lanes, total("part"), names_[id]});
    }
    const Transfers loads = transfers(ids, Op::Load, Scope::Walk, "      ");
    const Transfers stores = transfers(ids, Op::Store, Scope::Walk, "      ");
    const std::string rounds = fill(kWalk, {held_ ? kOneRound : kRounds, loads.declarations + stores.declarations,
                                            loads.moves, statements(ids, Scope::Walk, "      ") + stores.moves});
    if (!kernel_.indexing.split || folds.empty()) return starts + rounds + folds;
    return starts + fill(kPhase, {to_string(p), rounds, takes, folds, leaves});
  }

  const Kernel& kernel_;
  const bool across_;
  const bool held_;  // the values of one pass stay in registers for the next
  const Sweeps sweeps_;
  std::vector<std::string> names_;
};

}  // namespace

std::string render_cuda(const Kernel& kernel) { return CudaRenderer(kernel).render(); }

}  // namespace torchscribe::kernels
