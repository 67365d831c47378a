// Runs a network in place of the operators that it was made from.
#pragma once

#include <deque>
#include <mutex>

#include "conv/network.h"
#include "ir/graph.h"
#include "system/forking.h"

namespace torchscribe::conv {

class Schedule;

class NetworkKernel final : public NativeKernel {
 public:
  struct Ports {
    std::vector<size_t> inputs;   // for each input of the network, which of the node's it is
    std::vector<size_t> outputs;  // for each output of the node, which of the network's it is
    std::vector<int> writes;      // for each output of the network, how often eager writes it in place
  };

  NetworkKernel(Network network, Ports ports) : network_(std::move(network)), ports_(std::move(ports)) {}

  Layer layer() const override {
    return {Layer::Kind::Convolutions, WeightFormat{Precision::Float32, WeightFormat::Layout::Filters}};
  }
  bool run(std::span<Value> inputs, std::span<Value> outputs) const override;

 private:
  struct Entry {
    std::vector<Layout> inputs;
    int64_t threads;
    std::shared_ptr<const Schedule> schedule;  // null if the operators have to run
  };

  std::shared_ptr<const Schedule> find_schedule(std::vector<Layout> inputs) const;

  Network network_;
  Ports ports_;
  mutable Mutex mutex_;
  mutable std::deque<Entry> entries_;  // newest first
};

}  // namespace torchscribe::conv
