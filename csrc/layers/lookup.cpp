#include "layers/lookup.h"

#include <ATen/Parallel.h>

#include <algorithm>

#include "dense/narrow.h"
#include "layers/plain.h"

namespace torchscribe::layers {
namespace {

constexpr int64_t kMinValuesForThread = 8192;

class LookupKernel final : public NativeKernel {
 public:
  LookupKernel(NarrowWeight table, Operand indices) : table_(std::move(table)), indices_(std::move(indices)) {}

  Layer layer() const override { return {Layer::Kind::Lookup, WeightFormat{table_.precision}}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const Value& given = value_of(indices_, inputs);
    const at::Tensor* found = plain_tensor(given, c10::kLong);
    if ((!found && !(found = plain_tensor(given, c10::kInt))) || stand_in::is_intercepted()) return false;
    const at::Tensor indices = with_dtype(*found, c10::kLong).contiguous();
    const std::span rows(indices.const_data_ptr<int64_t>(), indices.numel());
    if (std::ranges::any_of(rows, [&](int64_t row) { return row < 0 || row >= table_.columns(); })) return false;

    const int64_t depth = table_.depth();
    c10::DimVector sizes(indices.sizes());
    sizes.push_back(depth);
    const at::Tensor result = new_floats(sizes);
    float* values = result.mutable_data_ptr<float>();
    const uint8_t* bytes = table_.bytes.const_data_ptr<uint8_t>();
    at::parallel_for(0, rows.size(), kMinValuesForThread / depth + 1, [&](int64_t index, int64_t end) {
      for (; index < end; ++index)
        dense::widen_column(table_.precision, bytes, depth, rows[index], values + index * depth);
    });
    outputs[0] = with_dtype(result, table_.dtype);
    return true;
  }

 private:
  NarrowWeight table_;
  Operand indices_;
};

}  // namespace

std::shared_ptr<const NativeKernel> make_lookup_kernel(NarrowWeight table, Operand indices) {
  return std::make_shared<LookupKernel>(std::move(table), std::move(indices));
}

}  // namespace torchscribe::layers
