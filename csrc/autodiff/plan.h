// A region made ready for autograd: what it computes and saves, and the nodes that it leaves behind.
#pragma once

#include "autodiff/emit.h"
#include "autodiff/pieces.h"
#include "autodiff/tracer.h"

namespace torchscribe::autodiff {

struct Plan {
  // It writes the present trace, which is empty. Throws Unfusable.
  Plan(const Region& region, std::span<const Value> inputs, std::optional<c10::ScalarType> autocast);

  // The saved steps that the derivatives of these steps read, in ascending order.
  StepIds saved_by(const StepIds& steps) const;
  // Pieces that give a history to what a piece has saved of its own steps, for a backward pass that is recorded.
  std::vector<Piece> pieces_within(const Piece& piece) const;

  Traversal traversal;
  StepIds inputs;   // the first parameters of `forward`
  StepIds results;  // of `forward`: the outputs, and what is saved
  Emitted forward;
  std::vector<Piece> pieces;
  std::vector<StepIds> reads;  // by step, the saved ones
  std::vector<bool> outlasts;  // by step, whether it is an output or is saved
  std::vector<bool> frees;     // by step, whether eager has saved anything for it
};

// The backward pass of a piece. Its parameters are the gradients of the roots that have one, and then `saved`.
struct Backward {
  // It appends to the present trace, which is a copy of the plan's. `wanted` is by source.
  Backward(const Plan& plan, const Piece& piece, const std::vector<bool>& has_gradient, const std::vector<bool>& wanted,
           bool is_recorded);

  Emitted emitted;
  StepIds saved;
  StepIds freed;                // the steps that eager could not pass through again
  StepIds kept;                 // what the piece's other steps still need
  std::vector<size_t> sources;  // the place of each result among the piece's
};

}  // namespace torchscribe::autodiff
