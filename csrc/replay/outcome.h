// What one call of a node was seen to do, so that the next with like operands can be answered before it runs.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>

#include "replay/device_use.h"

namespace torchscribe::replay {

// A node, as far as replay needs it.
struct Work {
  const Operator* op = nullptr;
  DeviceUse use = DeviceUse::None;
  // Returns false, with nothing changed, if it is a group whose kernels decline.
  std::function<bool(std::span<Value> operands, std::span<Value> results)> run;
  std::function<void(std::span<Value> operands, std::span<Value> results)> run_body;  // of a group
};

struct Layout {
  Layout() = default;
  explicit Layout(const at::Tensor& tensor);

  bool operator==(const Layout&) const = default;
  int64_t bytes() const;  // from the first element to the end of the last
  at::Tensor on(c10::Storage storage, int64_t offset = 0) const;

  c10::ScalarType dtype = c10::kByte;
  c10::DimVector sizes, strides;
};

using Key = c10::SmallVector<int64_t, 64>;
using Tensors = c10::SmallVector<const at::Tensor*, 8>;

// Adds all that the outcome depends on to `key`, and lists the tensors. False if an operand is of another kind.
bool describe(std::span<const Value> operands, Key& key, Tensors& tensors);
// The modes and settings that decide which kernels PyTorch launches.
int64_t describe_settings();

struct Outcome {
  enum class Kind : uint8_t {
    Launches,  // each result is None, a new tensor, or the operand that it overwrites
    Views,
    Declines,
    Other,
  };
  struct Result {
    enum class Kind : uint8_t { None, Operand, New };

    Kind kind = Kind::None;
    Layout layout;
    uint32_t version = 0;
  };

  // Runs the work, and notes what it does.
  Outcome(const Work& work, std::span<Value> operands, std::span<Value> results, c10::Device device);

  // The operands again, with these tensors.
  std::vector<Value> operands_with(std::span<at::Tensor> tensors) const;

  const Work& work;
  const int64_t number;  // no other has it
  Kind kind = Kind::Other;
  std::vector<Layout> layouts;  // of the tensors among the operands
  std::vector<Result> results;

 private:
  Kind classify(std::span<const Value> results, std::span<const c10::StorageImpl* const> given, c10::Device device);

  std::vector<Value> blanks_;  // the operands, with a hole for each tensor
};

}  // namespace torchscribe::replay
