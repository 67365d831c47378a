// A fusion group made ready to run, in two steps: for its inputs' dtypes, then for their sizes and strides.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/lowering.h"
#include "kernels/schedule.h"

namespace torchscribe::kernels {

// The lowered group and the kernels built for it so far. Thread-safe.
class Specialization {
 public:
  Specialization(Lowered lowered, c10::Device device) : lowered_(std::move(lowered)), device_(device) {}

  const Lowered& lowered() const { return lowered_; }
  c10::Device device() const { return device_; }
  // Null if the stage's kernel cannot be built.
  const Launcher* launcher(const Stage& stage);

 private:
  Lowered lowered_;
  c10::Device device_;
  std::mutex mutex_;
  std::map<std::vector<int64_t>, const Launcher*> launchers_;  // by variant
};

class Plan {
 public:
  // Null if the shapes do not broadcast or a kernel cannot be built.
  static std::shared_ptr<const Plan> create(std::shared_ptr<Specialization> specialization,
                                            std::span<const Value> inputs);

  // The inputs must be like those given to create(), in all that lower() and schedule() read.
  // Returns false, with nothing changed, if eager has to compute the outputs after all.
  bool run(std::span<const Value> inputs, std::span<Value> outputs) const;

 private:
  std::shared_ptr<const Specialization> specialization_;
  Schedule schedule_;
  std::vector<const Launcher*> launchers_;  // for each stage
};

inline Target target_of(c10::Device device) { return device.is_cuda() ? Target::Cuda : Target::Cpu; }

}  // namespace torchscribe::kernels
