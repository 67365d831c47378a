// Runs a region while autograd records: as fused kernels, with few nodes in place of one for each operator.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "ir/graph.h"
#include "system/forking.h"

namespace torchscribe {

class CodeCache;

// Thread-safe.
class RecordedRegion {
 public:
  explicit RecordedRegion(std::shared_ptr<const Region> region) : region_(std::move(region)) {}
  ~RecordedRegion();

  // Returns false, with nothing changed, if the caller has to run the body. Otherwise it has emptied the inputs.
  bool run(CodeCache& cache, std::span<Value> inputs, std::span<Value> outputs) const;

 private:
  struct Call;
  struct Entry;

  const Entry* find(Call& call) const;
  const Entry* add(Call& call, std::span<const Value> inputs) const;

  const std::shared_ptr<const Region> region_;
  mutable Mutex mutex_;
  mutable std::atomic<const Entry*> newest_ = nullptr;
};

}  // namespace torchscribe
