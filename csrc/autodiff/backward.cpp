#include "autodiff/backward.h"

#include <algorithm>
#include <numeric>

#include "autodiff/steps.h"
#include "ir/pointwise.h"

namespace torchscribe::autodiff {
namespace {

// The gradient of a part of a tensor.
struct Patch {
  int64_t dim;
  Size start, length;
  Traced gradient;  // which lacks that dimension, if the part was selected
};

// All that has reached one step so far. Patches wait, so that together they become one concatenation. That takes the
// place of the first of them in the sum, since the order decides the strides.
class Total {
 public:
  void add(Traced gradient) {
    Traced& sum = patches_.empty() ? whole_ : after_patches_;
    if (whole_.defined() && !first_.defined()) first_ = whole_;
    sum = sum.defined() ? sum + gradient : gradient;
  }

  void add(const Patch& patch) {
    for (Patch& other : patches_) {
      const bool is_same = other.dim == patch.dim && other.gradient.rank() == patch.gradient.rank() &&
                           other.start == patch.start && other.length == patch.length;
      if (is_same) return void(other.gradient = other.gradient + patch.gradient);
    }
    patches_.push_back(patch);
  }

  Traced settle(Traced of) {
    std::ranges::stable_sort(patches_, [](const Patch& a, const Patch& b) { return a.start < b.start; });
    std::vector<Traced> terms;
    while (!patches_.empty()) terms.push_back(join_some(of));
    if (after_patches_.defined()) terms.push_back(std::exchange(after_patches_, {}));
    for (Traced term : terms) add(term);
    return whole_;
  }

  // Undefined unless there is a second.
  Traced first_term() const { return first_; }

 private:
  // Takes patches along one dimension that do not overlap, and fills the gaps with zeros.
  Traced join_some(Traced of) {
    const int64_t dim = patches_.front().dim;
    std::vector<Patch> row;
    Size end = 0;
    const auto reach = [&](Size start) {
      if (end < start) row.push_back({dim, end, start - end, {}});
    };
    for (const Patch& patch : std::exchange(patches_, {})) {
      if (patch.dim != dim || patch.start < end) {
        patches_.push_back(patch);
        continue;
      }
      reach(patch.start);
      row.push_back(patch);
      end = patch.start + patch.length;
    }
    reach(of.size(dim));

    const bool stacks = std::ranges::all_of(row, [&](const Patch& patch) {
      return patch.gradient.defined() ? patch.gradient.rank() < of.rank() : patch.length == 1;
    });
    std::vector<Traced> pieces;
    for (const auto& [_, start, length, gradient] : row) {
      Shape shape = of->shape;
      shape[dim] = length;
      if (stacks) shape.erase(shape.begin() + dim);
      pieces.push_back(!gradient.defined()                   ? full(shape, 0, of->dtype)
                       : gradient.rank() < std::ssize(shape) ? unsqueeze(gradient, dim)
                                                             : gradient);
    }
    if (pieces.size() > 1 || stacks) return concatenate(pieces, dim, stacks);
    // Eager's is a new tensor, and never the one that its caller has given.
    const bool is_new = pieces[0]->layout == Layout::Contiguous && !pieces[0]->is_view() && pieces[0]->op;
    return is_new ? pieces[0] : apply("clone", {pieces[0], Value(c10::MemoryFormat::Contiguous)});
  }

  Traced whole_, after_patches_, first_;
  std::vector<Patch> patches_;
};

struct Operand {
  StepId id;
  size_t argument, item;
};

std::vector<Operand> tracked_operands(const Step& step) {
  std::vector<Operand> operands;
  step.for_each_operand([&](StepId id, size_t argument, size_t item) {
    if (step.tracked && Traced{id}->tracked) operands.push_back({id, argument, item});
  });
  return operands;
}

bool passes_strides_on(const Step& step) {
  if (!step.op || step.nature == Nature::Gather) return false;
  const std::string& name = step.op->name;
  return name != "aten::narrow" && name != "aten::select.int" && name != "aten::matmul" && name != "aten::linear";
}

}  // namespace

Gradients differentiate(std::span<const Seed> seeds, const StepIds& inputs, const StepIds& within) {
  Trace& trace = Trace::current();
  std::vector<bool> leads(trace.size()), runs(trace.size());  // to an input
  for (StepId input : inputs) leads[input] = true;
  std::vector<bool> shows_strides = leads;  // those of its gradient have a say in those of an input's
  for (StepId id : within) {
    const auto shows = [&](StepId operand) -> bool { return shows_strides[operand]; };
    shows_strides[id] =
        shows(id) || (passes_strides_on(trace.steps[id]) && std::ranges::any_of(trace.steps[id].operands(), shows));
    runs[id] = std::ranges::any_of(tracked_operands(trace.steps[id]), [&](Operand x) { return leads[x.id]; });
    leads[id] = leads[id] || runs[id];
  }

  std::vector<Total> totals(trace.size());
  Gradients result{.reached = std::vector<bool>(trace.size())};
  for (const auto& [output, gradient] : seeds) {
    result.reached[output] = true;
    if (gradient.defined()) totals[output].add(gradient);
  }
  for (StepId id : within | std::views::reverse) {
    const Step& step = trace.steps[id];
    if (!runs[id] || !result.reached[id]) continue;
    result.ran.push_back(id);
    fuse_only_if(step.derivative);
    std::vector<Operand> operands = tracked_operands(step);
    std::erase_if(operands, [&](Operand x) { return !leads[x.id]; });
    Slope::Places asked;
    for (Operand x : operands) result.reached[x.id] = true, asked.set(x.argument);
    const Traced g = totals[id].settle({id});
    if (!g.defined()) continue;
    if (const bool selects = step.op->name == "aten::select.int"; selects || step.op->name == "aten::narrow") {
      // All of a tensor differs from the tensor only in the strides of its gradient.
      if (!selects && !shows_strides[operands[0].id] && step.shape == Traced{operands[0].id}->shape) {
        totals[operands[0].id].add(g);
        continue;
      }
      const Size length = selects ? Size(1) : step.arguments[3].size();
      totals[operands[0].id].add({step.arguments[1].integer(), step.arguments[2].size(), length, g});
      continue;
    }
    // Eager goes by the arguments' names, which decides the order of the sums in a second pass. It also puts the sum
    // for a bias right after the gradient that it sums, where the two fuse. But a layer's weight goes before its input,
    // whose gradient can then take the memory of the saved input.
    std::vector<size_t> turns(operands.size());
    std::iota(turns.begin(), turns.end(), 0);
    const bool keeps_order = step.op->row && step.op->row->has_joint_derivative;
    std::ranges::stable_sort(turns, {}, [&](size_t i) {
      const std::string name = keeps_order ? "" : step.op->arguments[operands[i].argument].name;
      return std::pair(step.nature == Nature::Opaque && name == "input", name);
    });
    std::vector<Traced> shares(operands.size());
    for (size_t i : turns) {
      const auto [x, argument, item] = operands[i];
      shares[i] =
          cast(sum_to(step.derivative(Slope({id}, g, argument, item, asked)), Traced{x}->shape), Traced{x}->dtype);
    }
    for (size_t i = 0; i < operands.size(); ++i) totals[operands[i].id].add(shares[i]);
  }
  for (StepId input : inputs) {
    result.of_inputs.push_back(totals[input].settle({input}));
    result.first_terms.push_back(totals[input].first_term());
  }
  return result;
}

Needs needs_of(StepId id) {
  Trace& trace = Trace::current();
  const Step& step = trace.steps[id];
  const StepId first = trace.size();
  fuse_only_if(step.derivative);
  const Traced g = append({.dtype = step.dtype, .shape = step.shape, .nature = Nature::Input});
  std::vector<Need> needs;
  trace.watched.clear();
  std::map<StepId, bool> read;  // and whether it has to be in memory
  for (const auto& [_, argument, item] : tracked_operands(step))
    read[step.derivative(Slope({id}, g, argument, item)).id];
  for (; !read.empty(); read.erase(std::prev(read.end()))) {
    const auto [value, in_memory] = *read.rbegin();
    const Step& reader = trace.steps[value];
    if (value < first) {
      // Eager would find that it had changed.
      fuse_only_if(reader.overwritten_by < 0 || reader.overwritten_by == id);
      needs.push_back({value, in_memory});
      continue;
    }
    for (StepId operand : reader.operands()) {
      read[operand] |= reader.nature == Nature::Opaque || (reader.is_view() && in_memory);
    }
  }
  for (StepId value : trace.watched) {
    fuse_only_if(trace.steps[value].overwritten_by < 0 || trace.steps[value].overwritten_by == id);
    if (trace.is_exposed(value)) needs.push_back({value, false});
  }
  trace.steps.resize(first);
  return {needs, !needs.empty() || !trace.watched.empty() || saves_its_factor(step)};
}

void mark_ancestors(std::vector<bool>& marked, const std::vector<bool>& stops) {
  for (auto id = static_cast<StepId>(marked.size()); id-- > 0;) {
    if (!marked[id] || stops[id]) continue;
    for (Operand operand : tracked_operands(Trace::current().steps[id])) marked[operand.id] = true;
  }
}

}  // namespace torchscribe::autodiff
