// The CUDA graphs of the batches that a program keeps launching.
#pragma once

#include <map>
#include <thread>

#include "kernels/cuda_graph.h"
#include "replay/batch.h"

namespace torchscribe::replay {

class Graphs {
 public:
  // Launches the batch as a graph, and gives `memory` as Batch::run does. Returns false, with nothing done, if it has
  // no graph, as yet or for these addresses.
  bool replay(Batch& batch, std::vector<c10::Storage>& memory);

 private:
  struct Known {
    std::unique_ptr<kernels::CudaGraph> graph;
    // By input. One whose address has changed is copied to a place of the graph's, if it is small and only read.
    std::vector<const char*> addresses;
    std::vector<bool> is_copied;
    std::vector<at::Tensor> staging, results;  // bytes in the graphs' pool, which these do not own
    std::thread::id last_thread;
    int64_t steady_runs = 0, replays = 0, last_use = 0;
    int wasted_captures = 0;
    bool has_failed = false;
  };

  Known& find(const std::vector<int64_t>& key);
  static void note_addresses(Known& known, std::span<const Batch::Input> inputs);
  static void capture(Known& known, const Batch& batch);
  static bool launch(Known& known, const Batch& batch, std::vector<c10::Storage>& memory);

  std::map<std::vector<int64_t>, Known> known_;
  int64_t clock_ = 0;
};

}  // namespace torchscribe::replay
