// Runs the body of a ts::fused node as generated kernels, whenever that is sure to do what eager does.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace torchscribe {

// Thread-safe.
class FusedGroup {
 public:
  explicit FusedGroup(std::shared_ptr<const Function> body);
  FusedGroup(FusedGroup&&) noexcept;
  FusedGroup& operator=(FusedGroup&&) noexcept;
  ~FusedGroup();

  // Returns false, with nothing changed, if the caller has to run the body unfused.
  bool run(std::span<const Value> inputs, std::span<Value> outputs) const;

 private:
  class Cache;
  std::unique_ptr<Cache> cache_;
};

// Watches the groups that run on this thread while it lives.
class FusionObserver {
 public:
  enum class Mode {
    Count,
    // Groups run unfused, and add the source of the kernels that they would launch if autograd did not record.
    ListCpu,
    ListCuda,
  };

  explicit FusionObserver(Mode mode);
  FusionObserver(const FusionObserver&) = delete;
  ~FusionObserver();

  static bool bars_regions();
  static bool is_listing();

  const Mode mode;
  bool enters_regions = mode == Mode::Count;  // or else a region runs its body
  int64_t fused_runs = 0;
  int64_t unfused_runs = 0;
  std::vector<std::string> sources;  // without repeats, in order of first use

 private:
  friend class FusedGroup;
  FusionObserver* outer_;
  int64_t covered_ = 0;  // groups that will run only because the one that was just listed runs unfused
};

}  // namespace torchscribe
