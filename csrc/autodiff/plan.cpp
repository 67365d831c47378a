#include "autodiff/plan.h"

#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>
#include <set>

#include "autodiff/saving.h"

namespace torchscribe::autodiff {
namespace {

StepIds where_true(const std::vector<bool>& marks) {
  StepIds ids;
  for (StepId id = 0; id < std::ssize(marks); ++id) {
    if (marks[id]) ids.push_back(id);
  }
  return ids;
}

bool has(const StepIds& sorted, StepId id) { return std::ranges::binary_search(sorted, id); }

}  // namespace

Plan::Plan(const Region& region, std::span<const Value> given, std::optional<c10::ScalarType> autocast)
    : traversal(trace_region(region, given, autocast)) {
  const Trace& trace = Trace::current();
  const StepId count = trace.size();
  std::vector<bool> is_input(count), is_root(count);
  outlasts.resize(count);
  for (StepId id = 0; id < count; ++id) is_input[id] = trace.steps[id].nature == Nature::Input;
  for (StepId id : Step{.arguments = traversal.outputs}.operands()) {
    outlasts[id] = true, is_root[id] = !is_input[id] && trace.steps[id].tracked;
  }

  std::vector<bool> runs = is_root, needed(count);
  mark_ancestors(runs, is_input);
  std::vector<std::vector<Need>> needs(count);
  frees.resize(count);
  for (StepId id : where_true(runs)) {
    if (is_input[id]) continue;
    frees[id] = trace.steps[id].spent || is_used_up(id, needs[id] = needs_of(id));
    for (const Need& need : needs[id]) needed[trace.base_of(need.value)] = needed[need.value] = true;
  }
  pieces = partition(where_true(is_root), is_input, needed);

  // A value that is computed again has no edge to the node that made it.
  std::vector<bool> fixed(count);
  for (const Piece& piece : pieces) {
    for (StepId root : piece.roots) fixed[root] = true;
  }
  const std::vector<bool> saved = choose_saved_for_passes(needs, is_root, fixed);
  for (StepId id = 0; id < count; ++id) {
    for (StepId value : reads.emplace_back(saved_for(needs[id], saved))) outlasts[value] = true;
  }
  inputs = where_true(is_input), results = where_true(outlasts);
  std::erase_if(results, [&](StepId id) { return is_input[id]; });
  forward = emit({inputs, results, traversal.checks});
}

StepIds Plan::saved_by(const StepIds& steps) const {
  std::set<StepId> saved;
  for (StepId id : steps) saved.insert(reads[id].begin(), reads[id].end());
  return {saved.begin(), saved.end()};
}

std::vector<Piece> Plan::pieces_within(const Piece& piece) const {
  std::vector<bool> stops(reads.size());
  for (StepId id = 0; id < std::ssize(stops); ++id) stops[id] = !has(piece.steps, id) || has(piece.roots, id);
  StepIds roots = saved_by(piece.steps);
  std::erase_if(roots, [&](StepId id) { return stops[id]; });
  return partition(roots, stops, std::vector<bool>(stops.size()));
}

Backward::Backward(const Plan& plan, const Piece& piece, const std::vector<bool>& has_gradient,
                   const std::vector<bool>& wanted, bool is_recorded) {
  Trace& trace = Trace::current();
  Emission emission{.first = trace.size(), .is_recorded = is_recorded};
  if (is_recorded) trace.recording = Trace::Recording::ByEngine;
  std::vector<Seed> seeds;
  for (size_t i = 0; i < piece.roots.size(); ++i) {
    const Traced root{piece.roots[i]};
    if (!has_gradient[i]) continue;
    seeds.push_back({root.id, append({.dtype = root->dtype, .shape = root->shape, .nature = Nature::Input})});
    emission.given.push_back(seeds.back().gradient.id);
  }
  StepIds inputs;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) inputs.push_back(piece.sources[i]);
  }
  const Gradients gradients = differentiate(seeds, inputs, piece.steps);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients.of_inputs[i].defined()) continue;
    emission.wanted.push_back(gradients.of_inputs[i].id);
    sources.push_back(std::ranges::find(piece.sources, inputs[i]) - piece.sources.begin());
  }

  StepIds others;
  for (StepId id : piece.steps) {
    const bool ran = std::ranges::binary_search(gradients.ran, id, std::greater());
    if (!ran) others.push_back(id);
    if (ran && plan.frees[id]) freed.push_back(id);
  }
  saved = plan.saved_by(gradients.ran), kept = plan.saved_by(others);
  emission.given.insert(emission.given.end(), saved.begin(), saved.end());
  const bool can_run = std::ranges::none_of(freed, [&](StepId id) { return trace.steps[id].spent; });
  TORCH_CHECK(can_run, torch::autograd::ERR_BACKWARD_TWICE);
  emitted = emit(emission);
}

}  // namespace torchscribe::autodiff
