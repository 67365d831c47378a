#include "layers/products.h"

#include <algorithm>

#include "layers/matrices.h"
#include "layers/plain.h"

namespace torchscribe::layers {
namespace {

bool read_batch(const at::Tensor& a, const at::Tensor& b, Batch& batch) {
  for (int64_t back = std::max(a.dim(), b.dim()); back > 2; --back) {
    const int64_t a_size = a.dim() >= back ? a.size(-back) : 1, b_size = b.dim() >= back ? b.size(-back) : 1;
    if (a_size != b_size && a_size != 1 && b_size != 1) return false;
    batch.sizes.push_back(std::max(a_size, b_size));
    batch.a_strides.push_back(a_size > 1 ? a.stride(-back) : 0);
    batch.b_strides.push_back(b_size > 1 ? b.stride(-back) : 0);
  }
  return true;
}

class ProductKernel final : public NativeKernel {
 public:
  explicit ProductKernel(ProductCall call) : call_(std::move(call)) {}

  Layer layer() const override { return {Layer::Kind::Product}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const at::Tensor *a = operand(call_.left, call_.left_rank, inputs),
                     *b = operand(call_.right, call_.right_rank, inputs), *bias = operand(call_.bias, 1, inputs);
    if (!a || !b || (!bias && !value_of(call_.bias, inputs).is_none()) || !modes_are_plain()) return false;
    const bool a_has_rows = a->dim() > 1, b_has_columns = b->dim() > 1;
    const int64_t depth_dim = b_has_columns && !call_.transposed ? -2 : -1, column_dim = -3 - depth_dim;
    Matrices m{.rows = a_has_rows ? a->size(-2) : 1,
               .columns = b_has_columns ? b->size(column_dim) : 1,
               .depth = a->size(-1),
               .a = static_cast<const float*>(a->const_data_ptr()),
               .a_stride = a_has_rows ? a->stride(-2) : 0,
               .a_step = a->size(-1) > 1 ? a->stride(-1) : 1,
               .b = static_cast<const float*>(b->const_data_ptr()),
               .depth_stride = b->stride(depth_dim),
               .column_stride = b_has_columns ? b->stride(column_dim) : 0,
               .addend = bias ? static_cast<const float*>(bias->const_data_ptr()) : nullptr};
    Batch batch;
    if (b->size(depth_dim) != m.depth || !read_batch(*a, *b, batch)) return false;
    if (bias && (bias->numel() != m.columns || !bias->is_contiguous())) return false;
    if (call_.right_rank == 3 && a->size(0) != b->size(0)) return false;  // bmm does not broadcast
    // Eager makes this one transposed, which shows in the strides of a side of size 1.
    if (a->dim() == 2 && b->dim() > 2 && (m.rows == 1 || m.columns == 1)) return false;
    c10::DimVector sizes = batch.sizes;
    if (a_has_rows) sizes.push_back(m.rows);
    if (b_has_columns) sizes.push_back(m.columns);

    if (b->dim() <= 2 && a->is_contiguous()) m.rows = a->numel() / m.depth, m.a_stride = m.depth, batch = {};
    const float* sole_bias = m.columns == 1 ? m.addend : nullptr;
    if (m.columns == 1) m = m.transposed(), std::swap(batch.a_strides, batch.b_strides);
    at::Tensor result = new_floats(sizes);
    m.c = static_cast<float*>(result.mutable_data_ptr()), m.c_stride = m.columns;
    multiply_all(m, batch);
    if (sole_bias) std::for_each_n(m.c, result.numel(), [bias = *sole_bias](float& sum) { sum += bias; });
    outputs[0] = std::move(result);
    return true;
  }

 private:
  static const at::Tensor* operand(const Operand& which, int64_t rank, std::span<const Value> inputs) {
    const at::Tensor* tensor = plain_tensor(value_of(which, inputs));
    return tensor && (rank == ProductCall::kAnyRank ? tensor->dim() > 0 : tensor->dim() == rank) ? tensor : nullptr;
  }

  ProductCall call_;
};

}  // namespace

std::shared_ptr<const NativeKernel> make_product_kernel(ProductCall call) {
  return std::make_shared<ProductKernel>(std::move(call));
}

}  // namespace torchscribe::layers
