// A network, made ready to run on inputs of given sizes and strides.
#pragma once

#include <span>
#include <vector>

#include "conv/network.h"
#include "conv/stages.h"

namespace torchscribe::conv {

// Any number of threads may run one schedule. The network must outlive it.
class Schedule {
 public:
  // `layouts` is from infer_layouts().
  Schedule(const Network& network, std::span<const Layout> layouts, int64_t threads);

  const std::vector<Layout>& outputs() const { return outputs_; }
  // `tensors` has the addresses of the inputs, which are only read, and then of the outputs.
  void run(std::span<float* const> tensors) const;

 private:
  int64_t threads_;
  int64_t passes_ = 1;  // each takes a part of the batch through all the stages
  std::vector<Layout> outputs_;
  std::vector<int64_t> pass_steps_;  // for each tensor; these are the first buffers
  std::vector<int64_t> offsets_;     // in the workspace, for the other buffers
  std::vector<Stage> stages_;
  int64_t buffer_floats_ = 0;
  int64_t scratch_floats_ = 0;
};

}  // namespace torchscribe::conv
