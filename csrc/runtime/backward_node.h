// The autograd nodes that a region leaves behind.
#pragma once

#include <torch/csrc/autograd/edge.h>

#include <list>

#include "autodiff/plan.h"
#include "runtime/bytecode.h"
#include "system/forking.h"

namespace torchscribe::autograd {

// A function that autodiff has written, ready to run.
struct DerivedCode {
  DerivedCode(autodiff::Emitted emitted, bool is_recorded);

  void add_settings(std::span<const int64_t> sizes, std::span<const Value> numbers,
                    std::vector<Value>& arguments) const;

  autodiff::Arguments settings;
  bytecode::Code code;
};

struct NodePlan;

// It is immutable, but for what its nodes build when they first need it.
struct RegionPlan {
  RegionPlan(autodiff::Trace trace, autodiff::Plan plan);
  ~RegionPlan();

  const autodiff::Trace trace;
  const autodiff::Plan plan;
  const DerivedCode forward;
  std::list<NodePlan> nodes;
};

// One run of a region, which its nodes share.
struct RegionRun {
  std::shared_ptr<const RegionPlan> region;
  autodiff::Integers leaves;
  std::vector<Value> numbers;  // by input
};

// Gives a history to the tensors that have roots, and saves those that the nodes need. Both lists are by step, and
// `edges` has those of the inputs.
void record(const std::shared_ptr<const RegionRun>& run, std::span<const int64_t> sizes,
            std::vector<at::Tensor>& tensors, std::vector<torch::autograd::Edge>& edges);

}  // namespace torchscribe::autograd
