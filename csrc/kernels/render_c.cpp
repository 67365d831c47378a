#include <algorithm>

#include "kernels/c_prelude.h"
#include "kernels/render.h"
#include "kernels/sweeps.h"

namespace torchscribe::kernels {
namespace {

using std::to_string;

constexpr int kMaxCopies = 4;
constexpr int64_t kWidestVector = 64;

// {0}: the entry's name; {1}: what all rows share; {2}: the work of a row.
constexpr std::string_view kFrame = R"(
int {0}(char* const* data, const index_t* strides, const number* numbers, index_t rows, index_t columns) {
  const index_t count = columns < LANES ? columns : LANES;
  mask failed = splat_mask(0);
{1}  for (index_t row = 0; row < rows; ++row) {
{2}  }
  return any(failed);
}
)";

// The last vector of a row steps back to end with it, which is safe because no output is also an input.
// {0}: the loop over several vectors at once; {1}: the body for a single vector.
constexpr std::string_view kColumnLoop = R"(    i = 0;
{0}    for (; i < columns; i += LANES) {
      const index_t at = i > columns - count ? columns - count : i;
{1}    }
)";

constexpr std::string_view kUnrolledLoop = R"(    for (; i + {0} * LANES <= columns; i += {0} * LANES) {
{1}    }
)";

// Adding up block by block keeps the rounding error of a long sum small.
// {0}: the counter; {1}: its step; {2}: its limit; {3}, {4} and {5}: the start, the body and the end of a block.
constexpr std::string_view kBlockedLoop = R"(    while ({0} + {1} <= {2}) {
      const index_t end = {0} + 64 * {1} < {2} ? {0} + 64 * {1} : {2};
{3}      for (; {0} + {1} <= end; {0} += {1}) {
{4}      }
{5}    }
)";

// {0}: where these follow the strides; {1}: the place of the totals among the buffers.
constexpr std::string_view kPieceSettings = R"(  const index_t* const cut = strides + {0};
  const index_t pass = cut[0], k = cut[1], pieces = cut[2], start = cut[3], extent = cut[4];
  number* const totals = (number*)data[{1}];
)";

// A call runs one pass over piece k. In place of each earlier pass, it combines the totals of all pieces.
// {0}: the pass; {1}: its code; {2}: what notes its totals; {3}: what reads them.
constexpr std::string_view kPassOverPiece = R"(    if (pass == {0}) {
{1}{2}    return any(failed);
    }
    for (index_t k = 0; k < pieces; ++k) {
{3}    }
)";

// {0}: the element; {1}: the integers of its width; {2}: the result; {3}: `x` and `y`, combined.
constexpr std::string_view kFold = R"(#pragma GCC unroll 4
    for (int step = LANES / 2; step > 0; step /= 2) {
      const {0} x = {2}, y = SWAPPED(x, {1}, step);
      {2} = {3};
    }
    {2} = splat_{0}({2}[0]);
)";

// {0}: the element; {1}: the result; {2}: the fold of any other row.
constexpr std::string_view kSumOfFew = R"(    if (IS_FEW(columns)) {
      {1} = sum_of_few_{0}({1});
    } else {
{2}    }
)";

// {0}: the buffer; {1}: the first of its numbers.
constexpr std::string_view kLookup = R"(  const number* const lookup{0} = numbers + {1};
  const index_t extent{0} = lookup{0}[0].as_i64, pitch{0} = lookup{0}[1].as_i64, wrap{0} = lookup{0}[2].as_i64;
)";

// The offset of a position in buffer b.
constexpr std::string_view kPlace = R"(
#define PLACE(b, given) ({ \
  index_t position = given; \
  if (position < 0) position += wrap##b; \
  if ((unsigned long long)position >= (unsigned long long)extent##b) return 1; \
  position * pitch##b; })
)";

// Threads share a scatter by its targets, so that each sum is taken in one order. {0}: the positions.
constexpr std::string_view kOwnRows =
    "    if (PLACE(0, *p{0}) < lookup0[3].as_i64 || PLACE(0, *p{0}) >= lookup0[4].as_i64) continue;\n";

// {0}: the element; {1}: the register; {2}: the dtype; {3}: its C type; {4}: the element of column `c`; {5}: the
// column.
constexpr std::string_view kLoadByLanes =
    "{0} {1} = ({ {3} taken[LANES]; for (int l = 0; l < LANES; ++l) { const index_t c = {5} + (l < count ? l : 0); "
    "taken[l] = {4}; } load_{2}(taken); });";
constexpr std::string_view kAddByLanes =
    "for (int l = i - {5}; l < count; ++l) { const index_t c = {5} + l; {4} += {1}[l]; }";

std::string_view bits_of(Element element) {
  if (element == Element::Bool) return "mask";
  return element == Element::I64 || element == Element::F64 ? "i64" : "i32";
}

// Several vectors that go through the code side by side, or the single one that ends a row.
struct Bundle {
  int copies = 1;
  bool whole = true;  // every lane is in use, and none has been seen before
};

class CRenderer {
 public:
  explicit CRenderer(const Kernel& kernel)
      : kernel_(kernel),
        sweeps_(kernel),
        in_depth_(kernel.sweep == Sweep::Depth),
        in_pieces_(kernel.sweep == Sweep::Pieces) {}

  std::string render() const {
    const bool has_positions = std::ranges::any_of(kernel_.buffers, &Buffer::holds_positions);
    return c_prelude(kernel_) + std::string(has_positions ? kPlace : "") +
           fill(kFrame, {kEntryName, shared(), pointers() + (in_depth_ ? depth_sweeps() : column_sweeps())});
  }

 private:
  // Read once, since the compiler cannot know that no store changes them.
  std::string shared() const {
    const size_t buffers = kernel_.buffers.size();
    std::string text;
    for (size_t b = 0, number = kernel_.parameter_count; b < buffers; ++b) {
      if (kernel_.buffers[b].positions >= 0) {
        text += fill(kLookup, {to_string(b), to_string(std::exchange(number, number + kLookupNumbers))});
      }
      if (kernel_.buffers[b].access == Access::Strided) {
        text += fill("  const index_t step{0} = strides[{1}];\n", {to_string(b), to_string(2 * b)});
      }
      if (kernel_.buffers[b].is_deep) {
        text += fill("  const index_t deep{0} = strides[{1}];\n", {to_string(b), to_string(2 * buffers + b)});
      }
    }
    if (in_depth_) text += fill("  const index_t depth = strides[{0}];\n", {to_string(3 * buffers)});
    if (in_pieces_) text += fill(kPieceSettings, {to_string(2 * buffers), to_string(buffers + 1)});
    if (sweeps_.saved_count) text += fill("  char* const scratch = data[{0}];\n", {to_string(buffers)});
    return text;
  }

  std::string pointers() const {
    std::string text = "    index_t i;\n";
    for (size_t b = 0; b < kernel_.buffers.size(); ++b) {
      const Buffer& buffer = kernel_.buffers[b];
      const std::string type = (buffer.is_output ? "" : "const ") + std::string(storage_type(buffer.dtype));
      text +=
          fill("    {0}* p{1} = ({0}*)data[{1}] + row * strides[{2}];\n", {type, to_string(b), to_string(2 * b + 1)});
    }
    const Buffer& first = kernel_.buffers[0];
    return first.positions >= 0 && moves_rows(kernel_, first) ? text + fill(kOwnRows, {to_string(first.positions)})
                                                              : text;
  }

  // One long chain of operations keeps few execution units busy, so several vectors go through it side by side.
  // Returns 0 where that would only cost time to build.
  int choose_copies(int weight) const {
    if (std::ranges::any_of(kernel_.buffers, [&](const Buffer& b) { return is_taken_by_lanes(kernel_, b); })) return 0;
    return weight <= 64 ? kMaxCopies : weight <= 256 ? 2 : 0;
  }

  // Each pass is a loop along the row.
  std::string column_sweeps() const {
    std::string text;
    for (int p = 0; p < std::ssize(sweeps_.passes); ++p) {
      const Sweeps::Pass& pass = sweeps_.passes[p];
      text += statements(pass.before, p, {1, false}, "    ");
      if (pass.inside.empty()) continue;
      const std::vector<Register> reductions = reductions_of(pass);
      const Bundle bundle{std::max(choose_copies(pass.weight), reductions.empty() ? 0 : 1)};
      std::string several, single = statements(pass.inside, p, {1, false}, "      ");
      if (!reductions.empty()) {
        text += start_totals(reductions, 1);
        several = blocked_loop("i", to_string(bundle.copies) + " * LANES", "columns", p, bundle);
        single =
            "      const mask fresh = (NUMBERED(mask) >= (int)(i - at)) & (NUMBERED(mask) < (int)count);\n" + single;
      } else if (bundle.copies) {
        several = fill(kUnrolledLoop, {to_string(bundle.copies), statements(pass.inside, p, bundle, "      ")});
      }
      std::string pass_text = fill(kColumnLoop, {several, single}), to_totals, from_totals;
      for (Register id : reductions) {
        const Element element = kernel_.body[id].element;
        pass_text += fold_lanes(id);
        const std::string total = fill("totals[{0} * pieces + k].as_{1}",
                                       {to_string(id), element == Element::Bool ? "i32" : element_name(element)});
        const std::string spread = fill("splat_{0}({1})", {element_name(element), total});
        to_totals += fill("    {0} = {1}[0];\n", {total, name(id, 0)});
        from_totals += fill("      {0} = {1};\n", {name(id, 0), combine(id, name(id, 0), spread)});
      }
      text += in_pieces_ ? fill(kPassOverPiece, {to_string(p), pass_text, to_totals, from_totals}) : pass_text;
    }
    return text;
  }

  // One loop along the row, with all the passes inside it.
  std::string depth_sweeps() const {
    const auto all_passes = [&](Bundle bundle) {
      std::string text = "    index_t d;\n";
      for (int p = 0; p < std::ssize(sweeps_.passes); ++p) {
        const Sweeps::Pass& pass = sweeps_.passes[p];
        text += statements(pass.before, p, bundle, "    ");
        if (pass.inside.empty()) continue;
        text += start_totals(reductions_of(pass), bundle.copies) + "    d = 0;\n" +
                blocked_loop("d", "1", "depth", p, bundle);
      }
      return text;
    };
    int weight = 0;
    for (const Sweeps::Pass& pass : sweeps_.passes) weight += pass.weight + static_cast<int>(pass.before.size());
    const int copies = choose_copies(weight);
    const std::string several = copies ? fill(kUnrolledLoop, {to_string(copies), all_passes({copies})}) : "";
    return fill(kColumnLoop, {several, all_passes({1, false})});
  }

  std::vector<Register> reductions_of(const Sweeps::Pass& pass) const {
    std::vector<Register> reductions = pass.inside;
    std::erase_if(reductions, [&](Register id) { return kernel_.body[id].op != Op::Reduce; });
    return reductions;
  }

  std::string combine(Register id, const std::string& a, const std::string& b) const {
    return render_operation(kernel_.body[id].combine, kernel_.body[id].element, a, b);
  }

  std::string fold_lanes(Register id) const {
    const Element element = kernel_.body[id].element;
    const std::string fold = fill(kFold, {element_name(element), bits_of(element), name(id, 0), combine(id, "x", "y")});
    const bool is_rounded_sum = kernel_.body[id].combine == Op::Add && is_float(element);
    return is_rounded_sum ? fill(kSumOfFew, {element_name(element), name(id, 0), fold}) : fold;
  }

  std::string start(Register id, const std::string& variable) const {
    return fill("{0} {1} = {2};\n", {element_name(kernel_.body[id].element), variable,
                                     render_identity(kernel_.body[id], "__builtin_inf()")});
  }

  std::string start_totals(const std::vector<Register>& reductions, int copies) const {
    std::string text;
    for (Register id : reductions) {
      for (int copy = 0; copy < copies; ++copy) text += "    " + start(id, name(id, copy));
    }
    return text;
  }

  std::string blocked_loop(std::string_view counter, std::string_view step, std::string_view limit, int p,
                           Bundle bundle) const {
    std::string begin, end;
    for (Register id : reductions_of(sweeps_.passes[p])) {
      for (int copy = 0; copy < bundle.copies; ++copy) {
        begin += "      " + start(id, partial(id, copy));
        end += fill("      {0} = {1};\n", {name(id, copy), combine(id, name(id, copy), partial(id, copy))});
      }
    }
    return fill(kBlockedLoop,
                {counter, step, limit, begin, statements(sweeps_.passes[p].inside, p, bundle, "        "), end});
  }

  static std::string partial(Register id, int copy) { return "part" + to_string(id) + static_cast<char>('a' + copy); }

  std::string name(Register id, int copy) const {
    const bool has_copies = in_depth_ || sweeps_.varies[id];
    return "v" + to_string(id) + (has_copies ? std::string(1, static_cast<char>('a' + copy)) : "");
  }

  std::string statements(const std::vector<Register>& ids, int p, Bundle bundle, std::string_view indent) const {
    std::vector<std::vector<std::string>> names(bundle.copies);
    for (int copy = 0; copy < bundle.copies; ++copy) {
      for (Register id = 0; id < std::ssize(kernel_.body); ++id) names[copy].push_back(name(id, copy));
    }
    std::string text;
    for (Register id : ids) {
      for (int copy = 0; copy < bundle.copies; ++copy) {
        const std::string_view element = element_name(kernel_.body[id].element);
        text += indent;
        if (sweeps_.saved[id] >= 0 && sweeps_.first_pass[id] < p) {
          text += fill("{0} {1} = {2};\n", {element, names[copy][id], saved_place(id, copy)});
          continue;
        }
        text += statement(id, names[copy], copy, bundle.whole);
        text += sweeps_.saved[id] >= 0 ? fill(" {0} = {1};\n", {saved_place(id, copy), names[copy][id]}) : "\n";
      }
    }
    return text;
  }

  std::string saved_place(Register id, int copy) const {
    const std::string first =
        in_depth_ ? fill("d * {0} * VECTOR_BYTES", {to_string(kMaxCopies)}) : "i * (VECTOR_BYTES / LANES)";
    return fill("*({0} __attribute__((may_alias))*)(scratch + {1} * {2} + {3} * VECTOR_BYTES)",
                {element_name(kernel_.body[id].element), first, to_string(sweeps_.saved_count),
                 to_string(copy * sweeps_.saved_count + sweeps_.saved[id])});
  }

  std::string statement(Register id, const std::vector<std::string>& names, int copy, bool whole) const {
    const Instruction& instruction = kernel_.body[id];
    const std::string_view element = element_name(instruction.element);
    const std::string column = !whole ? "at" : copy ? fill("(i + {0} * LANES)", {to_string(copy)}) : "i";
    const auto define = [&](std::string_view value) { return fill("{0} {1} = {2};", {element, names[id], value}); };
    switch (instruction.op) {
      case Op::Require: return "failed |= ~" + names[instruction.operands[0]] + ";";
      case Op::Extent:
        return define(fill("splat_{0}({1})", {element, in_depth_ ? "depth" : in_pieces_ ? "extent" : "columns"}));
      case Op::Position:
        return define(in_depth_ ? "splat_i32(d)"
                                : "NUMBERED(i32) + (int)" + column + (in_pieces_ ? " + (int)start" : ""));
      case Op::Reduce: {
        const std::string& value = names[instruction.operands[0]];
        if (whole || in_depth_) return fill("{0} = {1};", {partial(id, copy), combine(id, partial(id, copy), value)});
        return fill("{0} = select_{1}(fresh, {2}, {0});", {names[id], element, combine(id, names[id], value)});
      }
      case Op::Load:
      case Op::Store:
        return access(instruction, names[instruction.op == Op::Store ? instruction.operands[0] : id], column, whole);
      default: return define(render_expression(kernel_, id, names));
    }
  }

  std::string row_of(int32_t b) const {
    return fill(kernel_.buffers[b].is_deep ? "(p{0} + d * deep{0})" : "p{0}", {to_string(b)});
  }

  // The offset of column `c`.
  std::string offset_in(int32_t b) const {
    const Access access = kernel_.buffers[b].access;
    return access == Access::Strided ? "c * step" + to_string(b) : access == Access::Contiguous ? "c" : "0";
  }

  std::string access(const Instruction& instruction, const std::string& value, const std::string& column,
                     bool whole) const {
    const Buffer& buffer = kernel_.buffers[instruction.index];
    const std::string index = to_string(instruction.index);
    const std::string_view element = element_name(instruction.element), dtype = storage_name(buffer.dtype);
    std::string row = row_of(instruction.index);
    const auto move = [&](const Buffer& as, std::string_view name) {
      return fill(access_pattern(as, whole), {element, name, dtype, row, column, index});
    };
    if (buffer.positions < 0) return move(buffer, value);

    row = fill("({0} + PLACE({1}, {2}[{3}]))", {row, index, row_of(buffer.positions), offset_in(buffer.positions)});
    if (!buffer.is_output && kernel_.buffers[buffer.positions].access == Access::Broadcast) return move(buffer, value);
    if (!moves_rows(kernel_, buffer)) {
      return fill(
          buffer.is_output ? kAddByLanes : kLoadByLanes,
          {element, value, dtype, storage_type(buffer.dtype), row + "[" + offset_in(instruction.index) + "]", column});
    }
    // The last vector of a row must not add again what it shares with the one before.
    const std::string_view add =
        whole ? "total += {1};" : "total = select_{0}(NUMBERED(mask) >= (int)(i - at), total + {1}, total);";
    return "{ " + move({.access = buffer.access}, "total") + fill(add, {element, value}) + move(buffer, "total") + " }";
  }

  // {0}: the element; {1}: the register; {2}: the dtype; {3}: the start of the row; {4}: the column; {5}: the buffer.
  static std::string_view access_pattern(const Buffer& buffer, bool whole) {
    if (buffer.access == Access::Broadcast) {
      return buffer.is_output ? "scatter_{2}({3}, 0, 1, {1});" : "{0} {1} = spread_{2}({3});";
    }
    if (buffer.access == Access::Strided) {
      return buffer.is_output ? "scatter_{2}({3} + {4} * step{5}, step{5}, count, {1});"
                              : "{0} {1} = gather_{2}({3} + {4} * step{5}, step{5}, count);";
    }
    if (whole) return buffer.is_output ? "store_{2}({3} + {4}, {1});" : "{0} {1} = load_{2}({3} + {4});";
    return buffer.is_output ? "if (count == LANES) store_{2}({3} + {4}, {1}); else scatter_{2}({3}, 1, count, {1});"
                            : "{0} {1} = count == LANES ? load_{2}({3} + {4}) : gather_{2}({3}, 1, count);";
  }

  const Kernel& kernel_;
  const Sweeps sweeps_;
  const bool in_depth_, in_pieces_;
};

}  // namespace

std::string render_c(const Kernel& kernel) { return CRenderer(kernel).render(); }

int count_saved(const Kernel& kernel) { return Sweeps(kernel).saved_count; }

int64_t scratch_bytes(Sweep sweep, int saved, int64_t extent) {
  // A vector has at most 8 bytes for a column, and the last one of a row has a place of its own.
  return saved * (sweep == Sweep::Depth ? extent * kMaxCopies * kWidestVector : extent * 8 + kWidestVector);
}

}  // namespace torchscribe::kernels
