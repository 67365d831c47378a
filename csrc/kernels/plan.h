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
#include "system/forking.h"

namespace torchscribe::kernels {

// The lowered group and the kernels built for it so far. Thread-safe.
class Specialization {
 public:
  struct Built {
    const Launcher* launcher = nullptr;  // null if the kernel cannot be built
    std::vector<int32_t> numbers;        // the place in Lowered::numbers of each parameter
    bool is_settled = false;             // a fork may leave a build unfinished
  };

  Specialization(Lowered lowered, c10::Device device) : lowered_(std::move(lowered)), device_(device) {}

  const Lowered& lowered() const { return lowered_; }
  c10::Device device() const { return device_; }
  // For each stage, its kernel, or null if it needs none.
  std::vector<const Built*> build(std::span<const Stage> stages);

 private:
  Lowered lowered_;
  c10::Device device_;
  Mutex mutex_;
  std::map<std::vector<int64_t>, Built> kernels_;  // by variant
};

class Plan {
 public:
  // Null if schedule() declines or a kernel cannot be built.
  static std::shared_ptr<const Plan> create(std::shared_ptr<Specialization> specialization,
                                            std::span<const Value> inputs);

  // The inputs must be like those given to create(), in all that lower() and schedule() read.
  // Returns false, with nothing changed, if eager has to compute the outputs after all.
  bool run(std::span<const Value> inputs, std::span<Value> outputs) const;

 private:
  struct Launch {
    Stage stage;
    const Launcher* launcher = nullptr;
    size_t first_number = 0, number_count = 0;
  };
  // A number among the inputs, and where in numbers_ it goes.
  struct Variable {
    const NumberSource* source = nullptr;
    c10::SmallVector<size_t, 2> places;
  };
  struct Result {
    int32_t term = 0;
    int32_t input = -1;    // if it is one of the inputs
    int32_t earlier = -1;  // if it is an earlier result again
    c10::ScalarType dtype = c10::ScalarType::Undefined;
    Geometry geometry;
    // In eager it is an older tensor that has been written so many times, and that may be an input.
    int32_t writes = 0;
    int32_t written_input = -1;
  };

  bool add_launches(Specialization& specialization, std::vector<Stage> stages, std::span<const Value> inputs);
  void note_overwrites(const Lowered& lowered);
  bool launch_all(char** slots, const Number* numbers) const;

  std::shared_ptr<const Specialization> specialization_;
  std::vector<Launch> launches_;
  std::vector<Number> numbers_;  // of all launches
  std::vector<Variable> variables_;
  std::vector<Result> results_;
  std::vector<int32_t> written_inputs_;
  size_t scratch_slot_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace torchscribe::kernels
