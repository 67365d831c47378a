#include "kernels/schedule.h"

#include <ATen/core/Tensor.h>
#include <c10/util/accumulate.h>

#include <algorithm>

#include "kernels/cuda_grid.h"
#include "kernels/loops.h"
#include "kernels/operator_call.h"
#include "kernels/views.h"

namespace torchscribe::kernels {
namespace {

using TermKind = Term::Kind;
using Ids = c10::SmallVector<int32_t, 4>;

// A small tensor is worth a pass of its own if a stage of at least this size...
constexpr int64_t kLargeStage = 8192;
// ...would otherwise compute or gather each of its elements at least this many times.
constexpr int64_t kManyRepeats = 8;

bool is_much_smaller(int64_t part, int64_t whole) { return whole >= kLargeStage && part <= whole / kManyRepeats; }

// An iteration space, and the dimensions of it that are reduced, if any.
struct Frame {
  c10::DimVector sizes;
  uint64_t reduced = 0;

  bool operator==(const Frame&) const = default;
};

// How a term lines up with a frame: as it broadcasts to it, or to what is left once the reduced dimensions are dropped.
enum Alignment : uint8_t { kAligned = 1, kDropped = 2 };

struct Fact {
  TermKind kind = TermKind::Input;
  bool stored = false;    // it is in memory, and is not computed again for each user
  bool costly = false;    // to compute from stored terms
  bool replaced = false;  // a view that only gives its stand-in a geometry
  int32_t original = 0;   // itself, or the term that it is an idle copy or view of
  // Its memory is that of `owner`, from `offset` elements on.
  int32_t owner = 0;
  int64_t offset = 0;
  // Of the reductions that it follows from. A kernel over that frame can compute it in the same sweep.
  Frame frame;
  Alignment alignment = kAligned;
  Ids makers;  // the steps that write its memory
  // For a gather that its users load for themselves, and for what a scatter adds: the part of the owner's memory that
  // position 0 picks.
  std::optional<Window> indirect;
  int32_t positions = 0;
  bool wraps = false;

  bool is_computed() const { return kind == TermKind::Pointwise || kind == TermKind::Reduction; }
};

// A stage whose place in the order is still open.
struct Step {
  Frame frame;
  Ids outputs;                   // in order
  Ids after;                     // steps
  std::optional<Window> source;  // of a gather
  bool scatters = false;
};

class Scheduler {
 public:
  Scheduler(const Lowered& lowered, std::span<const Value> inputs, Target target)
      : lowered_(lowered), inputs_(inputs), target_(target), facts_(lowered.terms.size()), needs_(facts_.size()) {}

  Schedule run() && {
    const auto count = static_cast<int32_t>(facts_.size());
    geometry_.reserve(count);
    find_replaced_views();
    for (int32_t i = 0; i < count; ++i) measure(i);
    for (const ShapeTest& check : lowered_.checks) fuse_only_if(check({inputs_, geometry_}));
    for (int32_t result : lowered_.results) facts_[result].stored = true;
    for (int32_t i = 0; i < count; ++i) assign(i);
    for (int32_t i = 0; i < count; ++i) {
      const bool has_tensor = facts_[i].kind == TermKind::Input || std::ranges::count(lowered_.results, i) > 0;
      const bool owns = facts_[i].stored && facts_[i].owner == i && facts_[i].kind != TermKind::Select;
      places_.push_back(owns && !has_tensor ? reserve(geometry_[i].numel(), i) : Place{i});
    }
    std::vector<bool> emitted(steps_.size());
    for (int32_t step = 0; step < std::ssize(steps_); ++step) emit(step, emitted);
    result_.terms = std::move(geometry_);
    return std::move(result_);
  }

 private:
  // Geometry, and what has to be in memory

  // A view whose users all take its stand-in does not need its source in memory. What leaves the group is no view.
  void find_replaced_views() {
    for (size_t i = 0; i < facts_.size(); ++i) facts_[i].replaced = lowered_.terms[i].stand_in >= 0;
    for (size_t i = facts_.size(); i-- > 0;) {
      for (const Term::Use& use : lowered_.terms[i].uses) {
        if (use.term != Term::kNumber && !facts_[i].replaced) facts_[use.term].replaced = false;
      }
    }
  }

  void measure(int32_t i) {
    const Term& term = lowered_.terms[i];
    Fact& fact = facts_[i];
    fact.kind = term.kind;
    fact.owner = fact.original = i;
    if (term.kind == TermKind::Input) {
      const at::Tensor& tensor = inputs_[term.input].as_tensor();
      geometry_.push_back({c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides())});
      fact.stored = true;
    } else if (term.kind == TermKind::Join) {
      measure_join(i);
    } else if (term.kind == TermKind::Scatter) {
      measure_scatter(i);
    } else if (term.shaped_like >= 0) {
      geometry_.push_back(geometry_[term.shaped_like]);
      inherit(i);
    } else if (term.locate || (term.is_idle && term.is_idle({inputs_, geometry_}))) {
      measure_window(i);
    } else {
      std::optional<Geometry> geometry = result_geometry(term, geometry_);
      fuse_only_if(geometry.has_value());
      if (term.kind == TermKind::Reduction) {
        fact.frame = {geometry->sizes, term.axes.dims};
        fact.alignment = term.axes.kept ? kAligned : kDropped;
        geometry = row_major_geometry(term.axes.apply(geometry->sizes));
      }
      geometry_.push_back(std::move(*geometry));
      inherit(i);
    }
    fuse_only_if(geometry_[i].rank() == term.rank);
  }

  void measure_window(int32_t i) {
    const Term& term = lowered_.terms[i];
    Fact& fact = facts_[i];
    const int32_t source = facts_[term.uses[0].term].original;
    Window window{geometry_[source]};
    if (term.locate) term.locate(window, {inputs_, geometry_});
    const bool copies = term.kind == TermKind::Gather || term.kind == TermKind::Index;
    geometry_.push_back(copies ? row_major_geometry(window.geometry.sizes) : window.geometry);

    if (term.uses.size() == 1 && facts_[source].is_computed() && window.offset == 0 &&
        geometry_[i].sizes == geometry_[source].sizes && geometry_[i].strides == geometry_[source].strides) {
      fact.kind = TermKind::Pointwise;
      fact.original = source;
      return inherit(i);
    }
    if (fact.replaced) return;
    fact.stored = facts_[source].stored = true;
    if (term.uses.size() == 1) {
      fact.kind = TermKind::View;
      fact.owner = facts_[source].owner;
      fact.offset = facts_[source].offset + window.offset;
      return;
    }
    facts_[facts_[term.uses[1].term].original].stored = true;
    if (copies && is_only_computed_from(i)) {
      fact.owner = facts_[source].owner;
      fact.offset = facts_[source].offset + window.offset;
      fact.positions = facts_[term.uses[1].term].original;
      fact.wraps = term.kind == TermKind::Index;
      fact.indirect = std::move(window);
      return;
    }
    fact.makers = {static_cast<int32_t>(steps_.size())};
    steps_.push_back({.outputs = {i}, .source = std::move(window)});
  }

  // One that is not read is still copied, which checks its positions.
  bool is_only_computed_from(int32_t i) const {
    const auto needs_memory = [&](const Term& user) {
      const bool computes = (user.kind == TermKind::Pointwise || user.kind == TermKind::Reduction) && !user.is_idle;
      return !computes && std::ranges::count(user.uses, i, &Term::Use::term) > 0;
    };
    return target_ == Target::Cpu && lowered_.terms[i].is_read && std::ranges::count(lowered_.results, i) == 0 &&
           std::ranges::none_of(lowered_.terms, needs_memory);
  }

  void measure_scatter(int32_t i) {
    const Term& term = lowered_.terms[i];
    const int32_t start = term.uses[0].term, added = term.uses[1].term;
    fuse_only_if(is_row_major(geometry_[start]));
    geometry_.push_back(geometry_[start] = row_major_geometry(geometry_[start].sizes));
    Window window{geometry_[i]};
    term.locate(window, {inputs_, geometry_});
    fuse_only_if(window.geometry.sizes == geometry_[added].sizes);
    Fact& addend = facts_[added];
    addend.positions = facts_[term.uses[2].term].original;
    for (int32_t stored : {i, start, added, addend.positions}) facts_[stored].stored = true;
    facts_[start].owner = addend.owner = i;
    addend.wraps = term.wraps;
    addend.indirect = std::move(window);
    // Its kernel reduces nothing.
    if (addend.frame.reduced) facts_[lowered_.terms[added].uses[0].term].stored = true;
    addend.frame = {}, addend.alignment = kAligned;
  }

  void measure_join(int32_t i) {
    const Term& term = lowered_.terms[i];
    std::optional<Geometry> joined = joined_geometry(term, geometry_);
    fuse_only_if(joined.has_value());
    if (term.shaped_like >= 0) {
      fuse_only_if(joined->sizes == geometry_[term.shaped_like].sizes);
      joined = geometry_[term.shaped_like];
    }
    if (term.is_dissolved) return geometry_.push_back(std::move(*joined));
    int64_t start = 0;
    for (const Term::Use& use : term.uses) {
      Fact& piece = facts_[use.term];
      piece.stored = true;
      piece.owner = i;
      piece.offset = start * joined->strides[term.dim];
      geometry_[use.term].strides = joined->strides;
      start += geometry_[use.term].sizes[term.dim];
    }
    facts_[i].stored = true;
    geometry_.push_back(std::move(*joined));
  }

  // Takes over the frame of the operands. One that does not fit it, or would be computed many times over, is stored.
  void inherit(int32_t i) {
    Fact& fact = facts_[i];
    const bool reduces = fact.kind == TermKind::Reduction;
    const c10::DimVector& sizes = reduces ? fact.frame.sizes : geometry_[i].sizes;
    fact.costly = lowered_.terms[i].costly;
    for (const Term::Use& use : lowered_.terms[i].uses) {
      if (use.term == Term::kNumber) continue;
      Fact& operand = facts_[use.term];
      if (operand.frame.reduced) {
        const bool fits =
            sizes == geometry_[use.term].sizes || (operand.alignment == kAligned && sizes == operand.frame.sizes);
        if (fits && !fact.frame.reduced) fact.frame = operand.frame, fact.alignment = operand.alignment;
        operand.stored |=
            !fits || operand.frame != fact.frame || operand.alignment != (reduces ? kAligned : fact.alignment);
      } else if (operand.costly && !operand.stored) {
        const int64_t count = geometry_[use.term].numel();
        operand.stored = count > 1 && is_much_smaller(count, c10::multiply_integers(sizes));
        fact.costly |= !operand.stored;
      }
    }
  }

  // Sharing terms out among steps

  // Fills needs_ with the alignments in which `outputs` need each term. Returns whether that takes a reduction.
  bool trace(const Ids& outputs) {
    std::ranges::fill(needs_, 0);
    for (int32_t output : outputs) needs_[output] = facts_[output].alignment;
    bool reduces = false;
    for (int32_t i = outputs.back(); i >= 0; --i) {
      if (!needs_[i] || is_loaded(i, outputs)) continue;
      const bool reduction = facts_[i].kind == TermKind::Reduction;
      reduces |= reduction;
      for (const Term::Use& use : lowered_.terms[i].uses) {
        if (use.term != Term::kNumber) needs_[use.term] |= reduction ? uint8_t{kAligned} : needs_[i];
      }
    }
    return reduces;
  }

  bool is_loaded(int32_t i, const Ids& outputs) const {
    return needs_[i] && facts_[i].stored && !std::ranges::binary_search(outputs, i);
  }

  bool waits_for(int32_t step, int32_t other) const {
    std::vector<bool> seen(steps_.size());
    for (Ids pending = {step}; !pending.empty();) {
      const int32_t next = pending.pop_back_val();
      if (next == other) return true;
      if (!seen[next]) pending.append(steps_[next].after);
      seen[next] = true;
    }
    return false;
  }

  void assign(int32_t i) {
    Fact& fact = facts_[i];
    if (!fact.stored) return;
    if (fact.is_computed()) return assign_computed(i);
    Ids before;
    for (const Term::Use& use : lowered_.terms[i].uses) before.append(facts_[facts_[use.term].original].makers);
    (fact.makers.empty() ? fact.makers : steps_[fact.makers[0]].after) = before;
  }

  void assign_computed(int32_t i) {
    Fact& fact = facts_[i];
    const bool reduces = trace({i});
    const Frame own = reduces ? fact.frame : Frame{geometry_[i].sizes};
    auto s = fact.indirect ? 0 : static_cast<int32_t>(steps_.size());
    while (--s >= 0) {
      const Frame& frame = steps_[s].frame;
      const bool fits = frame.sizes == own.sizes && (!reduces || !frame.reduced);
      if (steps_[s].source || steps_[s].scatters || !(fits || (frame.reduced && frame == fact.frame))) continue;
      if (can_join(i, s, reduces || frame == fact.frame)) break;
    }
    if (s < 0) {
      s = static_cast<int32_t>(steps_.size());
      steps_.push_back({own});
    }
    Step& step = steps_[s];
    if (reduces) step.frame = own;
    if (fact.indirect) {
      step.scatters = true;
      step.after = facts_[lowered_.terms[fact.owner].uses[0].term].makers;
      step.after.append(facts_[fact.positions].makers);
    }
    if (step.frame != fact.frame) fact.alignment = kAligned;
    step.outputs.push_back(i);
    fact.makers = {s};
    for (int32_t k = 0; k < i; ++k) {
      if (!is_loaded(k, step.outputs)) continue;
      for (int32_t maker : facts_[k].makers) {
        if (std::ranges::count(step.after, maker) == 0) step.after.push_back(maker);
      }
    }
  }

  // What term `i` needs must be in the step's registers, lined up as it is needed, or be written before the step.
  bool can_join(int32_t i, int32_t s, bool in_frame) const {
    for (int32_t k = 0; k < i; ++k) {
      if (!needs_[k] || !facts_[k].stored) continue;
      if (std::ranges::binary_search(steps_[s].outputs, k)) {
        if (facts_[k].alignment != (in_frame ? needs_[k] : uint8_t{kAligned})) return false;
      } else if (std::ranges::any_of(facts_[k].makers, [&](int32_t maker) { return waits_for(maker, s); })) {
        return false;
      }
    }
    return true;
  }

  // Stages

  int64_t element_size(int32_t i) const { return static_cast<int64_t>(c10::elementSize(lowered_.terms[i].dtype)); }

  Place reserve(int64_t count, int32_t like) {
    const Place place{static_cast<int32_t>(facts_.size()), result_.scratch_bytes};
    const int64_t bytes = (count * element_size(like) + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
    fuse_only_if(!__builtin_add_overflow(place.offset, bytes, &result_.scratch_bytes));
    return place;
  }

  Stage::Binding bind(int32_t i, bool is_output, bool dropped = false) const {
    Place place = places_[facts_[i].owner];
    place.offset += facts_[i].offset * element_size(i);
    return {i, dropped, {.dtype = lowered_.terms[i].dtype, .is_output = is_output}, place};
  }

  static c10::DimVector strides_in(const Frame& frame, const Geometry& geometry, bool dropped) {
    const Axes skipped{dropped ? frame.reduced : 0};
    const c10::DimVector shape = skipped.apply(frame.sizes);
    c10::DimVector strides(frame.sizes.size());
    for (int64_t dim = 0, own = 0; dim < std::ssize(strides); ++dim) {
      if (!skipped.has(dim)) strides[dim] = geometry.stride_in(shape, own++);
    }
    return strides;
  }

  void emit(int32_t s, std::vector<bool>& emitted) {
    if (emitted[s]) return;
    emitted[s] = true;
    for (int32_t before : steps_[s].after) emit(before, emitted);
    result_.stages.push_back(steps_[s].source ? gather_stage(steps_[s]) : kernel_stage(steps_[s]));
  }

  Stage gather_stage(const Step& step) const {
    const int32_t i = step.outputs[0];
    const Term& term = lowered_.terms[i];
    const Window& source = *step.source;
    Stage stage{.kind = term.kind == TermKind::Select ? Stage::Kind::Select : Stage::Kind::Gather,
                .bindings = {bind(i, true)},
                .lookups = {{source.extent, source.step, term.kind == TermKind::Gather ? 0 : source.extent}}};
    for (const Term::Use& use : term.uses) stage.bindings.push_back(bind(facts_[use.term].original, false));
    stage.bindings[1].place.offset += source.offset * element_size(i);
    if (stage.kind == Stage::Kind::Select) return stage;
    choose_loops(stage, geometry_[i].sizes, {}, {geometry_[i].strides, source.geometry.strides, source.index_strides},
                 target_);
    if (target_ == Target::Cuda) choose_grid(stage, {.numbers = 3, .aligned = alignments(stage)});
    return stage;
  }

  Stage kernel_stage(const Step& step) {
    Stage stage;
    trace(step.outputs);
    for (int32_t output : step.outputs)
      stage.bindings.push_back(bind(output, true, facts_[output].alignment == kDropped));
    for (int32_t i = 0; i < step.outputs.back(); ++i) {
      for (Alignment alignment : {kAligned, kDropped}) {
        if (is_loaded(i, step.outputs) && (needs_[i] & alignment))
          stage.bindings.push_back(bind(i, false, alignment == kDropped));
      }
    }
    SpaceStrides strides;
    for (const Stage::Binding& b : stage.bindings) {
      const std::optional<Window>& window = facts_[b.term].indirect;
      strides.push_back(strides_in(step.frame, window ? window->geometry : geometry_[b.term], b.dropped));
    }
    bind_positions(stage, step.frame, strides);
    if (target_ == Target::Cpu && !step.frame.reduced && !step.scatters)
      repack_small_operands(stage, step.frame, strides);
    choose_loops(stage, step.frame.sizes, {step.frame.reduced}, strides, target_);
    if (target_ == Target::Cpu) return stage;
    StageTraits traits{.reduces = step.frame.reduced != 0,
                       .numbers = std::ranges::count(lowered_.code, Op::Parameter, &Instruction::op),
                       .aligned = alignments(stage)};
    for (int32_t i = 0; i <= step.outputs.back(); ++i) traits.operators += needs_[i] && !is_loaded(i, step.outputs);
    choose_grid(stage, traits);
    return stage;
  }

  void bind_positions(Stage& stage, const Frame& frame, SpaceStrides& strides) const {
    for (size_t b = 0, count = stage.bindings.size(); b < count; ++b) {
      const Fact& fact = facts_[stage.bindings[b].term];
      if (!fact.indirect) continue;
      const auto& [geometry, offset, index_strides, extent, step] = *fact.indirect;
      stage.lookups.push_back({extent, step, fact.wraps ? extent : 0});
      stage.bindings[b].buffer.positions = static_cast<int16_t>(stage.bindings.size());
      strides.push_back(strides_in(frame, {geometry.sizes, index_strides}, stage.bindings[b].dropped));
      stage.bindings.emplace_back(bind(fact.positions, false)).buffer.holds_positions = true;
    }
  }

  // PyTorch's allocator aligns results and scratch memory. A select's address is known only when it runs.
  std::vector<bool> alignments(const Stage& stage) const {
    std::vector<bool> aligned;
    for (const Stage::Binding& binding : stage.bindings) {
      const Term& owner = lowered_.terms[facts_[binding.term].owner];
      aligned.push_back(owner.input < 0 ? owner.kind != TermKind::Select
                                        : is_aligned(inputs_[owner.input].as_tensor().const_data_ptr()));
    }
    return aligned;
  }

  // Gathering a vector is slow, so a small strided operand is first copied into the order in which it is read.
  void repack_small_operands(Stage& stage, const Frame& frame, SpaceStrides& strides) {
    const Geometry& space = geometry_[stage.bindings.front().term];
    if (space.numel() < kLargeStage) return;
    const Loops loops = pointwise_loops(frame.sizes, strides);
    for (size_t b = 0; b < stage.bindings.size(); ++b) {
      Stage::Binding& binding = stage.bindings[b];
      const Geometry& own = geometry_[binding.term];
      if (binding.buffer.positions >= 0 || binding.buffer.holds_positions) continue;
      if (loops.strides[b][0] <= 1 || !is_much_smaller(own.numel(), space.numel())) continue;
      const int64_t missing = space.rank() - own.rank();
      DimOrder order;
      for (int64_t dim : memory_order(space)) {
        if (dim >= missing) order.push_back(dim - missing);
      }
      const Geometry packed = dense_geometry(own.sizes, order);
      Stage& copy = result_.stages.emplace_back(Stage{.kind = Stage::Kind::Copy, .bindings = {binding, binding}});
      copy.bindings[0].place = binding.place = reserve(own.numel(), binding.term);
      choose_loops(copy, own.sizes, {}, {packed.strides, own.strides}, target_);
      strides[b] = strides_in(frame, packed, false);
    }
  }

  const Lowered& lowered_;
  const std::span<const Value> inputs_;
  const Target target_;
  // For each term:
  std::vector<Fact> facts_;
  std::vector<uint8_t> needs_;
  std::vector<Geometry> geometry_;
  std::vector<Place> places_;

  std::vector<Step> steps_;
  Schedule result_;
};

}  // namespace

std::optional<Schedule> schedule(const Lowered& lowered, std::span<const Value> inputs, Target target) {
  try {
    return Scheduler(lowered, inputs, target).run();
  } catch (const Unfusable&) {
    return std::nullopt;
  }
}

}  // namespace torchscribe::kernels
