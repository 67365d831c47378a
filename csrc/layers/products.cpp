#include "layers/products.h"

#include <ATen/Parallel.h>
#include <c10/util/DimVector.h>

#include <algorithm>
#include <numeric>

#include "dense/weights.h"
#include "layers/plain.h"

namespace torchscribe::layers {
namespace {

// Longer sums need the library's blocking to stay accurate.
constexpr int64_t kMaxDepth = 8192;
// With fewer rows, packing the right matrix costs more than it saves.
constexpr int64_t kMinRowsToPack = 2 * dense::kTileRows + 1;
constexpr int64_t kMaxRowsOfDots = 3;
// So much of the right matrix is packed at once.
constexpr int64_t kBlockFloats = 96 << 10;
constexpr int64_t kStackFloats = 4 << 10;

// c = a b + bias. The rows of a and c are contiguous.
struct Matrices {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t depth_stride, column_stride;
  const float* bias = nullptr;
  float* c = nullptr;
  int64_t c_stride = 0;

  Matrices part(int64_t row, int64_t row_end, int64_t column, int64_t column_end) const {
    Matrices result = *this;
    result.rows = row_end - row, result.columns = column_end - column;
    result.a += row * a_stride, result.b += column * column_stride, result.c += row * c_stride + column;
    if (bias) result.bias += column;
    return result;
  }
};

void multiply_by_dots(const Matrices& m) {
  for (int64_t row = 0; row < m.rows; ++row) {
    float* c = m.c + row * m.c_stride;
    TORCHSCRIBE_HOST_ISA(dot_rows)(m.a + row * m.a_stride, m.b, m.column_stride, m.columns, m.depth, c);
    for (int64_t column = 0; m.bias && column < m.columns; ++column) c[column] += m.bias[column];
  }
}

void multiply(const Matrices& m) {
  if (m.rows <= kMaxRowsOfDots && m.depth_stride == 1) return multiply_by_dots(m);
  const int64_t width = dense::panel_width();
  dense::Product product{.rows = m.rows,
                         .columns = m.columns,
                         .depth = m.depth,
                         .a = m.a,
                         .a_stride = m.a_stride,
                         .c = m.c,
                         .c_stride = m.c_stride,
                         .epilogue = {.addend = m.bias}};
  if (m.rows < kMinRowsToPack && m.column_stride == 1 && m.depth_stride > 0 && m.columns % dense::vector_lanes() == 0) {
    product.b = m.b, product.b_stride = m.depth_stride, product.panel_stride = width;
    return dense::multiply_in_blocks(product);
  }
  const int64_t panels = std::clamp<int64_t>(kBlockFloats / (m.depth * width), 1, (m.columns + width - 1) / width);
  alignas(64) float on_stack[kStackFloats];
  const at::Tensor on_heap =
      panels * width * m.depth > kStackFloats ? new_floats({panels, width, m.depth}) : at::Tensor();
  float* packed = on_heap.defined() ? static_cast<float*>(on_heap.mutable_data_ptr()) : on_stack;
  for (int64_t column = 0; column < m.columns; column += panels * width) {
    dense::Product block = product;
    block.columns = std::min(panels * width, m.columns - column);
    block.b = packed, block.panel_stride = m.depth * width, block.c += column;
    if (m.bias) block.epilogue.addend += column;
    dense::pack(m.b + column * m.column_stride, m.depth, block.columns, m.depth_stride, m.column_stride, packed);
    dense::multiply_in_blocks(block);
  }
}

// The leading dimensions of both operands, broadcast together.
struct Batch {
  c10::DimVector sizes, a_strides, b_strides;

  bool read(const at::Tensor& a, const at::Tensor& b) {
    for (int64_t back = std::max(a.dim(), b.dim()); back > 2; --back) {
      const int64_t a_size = a.dim() >= back ? a.size(-back) : 1, b_size = b.dim() >= back ? b.size(-back) : 1;
      if (a_size != b_size && a_size != 1 && b_size != 1) return false;
      sizes.push_back(std::max(a_size, b_size));
      a_strides.push_back(a_size > 1 ? a.stride(-back) : 0);
      b_strides.push_back(b_size > 1 ? b.stride(-back) : 0);
    }
    return true;
  }

  Matrices select(Matrices first, int64_t index) const {
    first.c += index * first.rows * first.columns;
    for (size_t dim = sizes.size(); dim-- > 0; index /= sizes[dim]) {
      first.a += index % sizes[dim] * a_strides[dim];
      first.b += index % sizes[dim] * b_strides[dim];
    }
    return first;
  }
};

void multiply_all(const Matrices& first, const Batch& batch) {
  const int64_t count = c10::multiply_integers(batch.sizes);
  const int64_t threads = dense::threads_for(count * dense::work_of(first.rows, first.columns, first.depth));
  // Matrices that do not divide among the threads are cut along their longer side.
  const int64_t cuts = threads / std::gcd(threads, count), lanes = dense::vector_lanes();
  const auto run_tasks = [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const Matrices m = batch.select(first, task / cuts);
      const bool by_rows = m.rows >= m.columns;
      const int64_t size = by_rows ? m.rows : m.columns, unit = by_rows ? 1 : lanes;
      const int64_t from = dense::boundary(size, unit, task % cuts, cuts);
      const int64_t to = dense::boundary(size, unit, task % cuts + 1, cuts);
      if (from < to) multiply(by_rows ? m.part(from, to, 0, m.columns) : m.part(0, m.rows, from, to));
    }
  };
  threads == 1 ? run_tasks(0, count) : at::parallel_for(0, count * cuts, count * cuts / threads, run_tasks);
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
               .b = static_cast<const float*>(b->const_data_ptr()),
               .depth_stride = b->stride(depth_dim),
               .column_stride = b_has_columns ? b->stride(column_dim) : 0,
               .bias = bias ? static_cast<const float*>(bias->const_data_ptr()) : nullptr};
    Batch batch;
    if (b->size(depth_dim) != m.depth || m.depth > kMaxDepth || !batch.read(*a, *b)) return false;
    if (bias && (bias->numel() != m.columns || !bias->is_contiguous())) return false;
    if (call_.right_rank == 3 && a->size(0) != b->size(0)) return false;  // bmm does not broadcast
    // Eager makes this one transposed, which shows in the strides of a side of size 1.
    if (a->dim() == 2 && b->dim() > 2 && (m.rows == 1 || m.columns == 1)) return false;
    c10::DimVector sizes = batch.sizes;
    if (a_has_rows) sizes.push_back(m.rows);
    if (b_has_columns) sizes.push_back(m.columns);

    if (b->dim() <= 2 && a->is_contiguous()) m.rows = a->numel() / m.depth, m.a_stride = m.depth, batch = {};
    if (m.columns == 1 && m.depth_stride == 1 && !bias) {
      // A column of results lies in memory as its transpose does, and a row fills the vectors.
      m = {1, m.rows, m.depth, m.b, 0, m.a, a->stride(-1), m.a_stride};
      std::swap(batch.a_strides, batch.b_strides);
    } else if (a->stride(-1) != 1 && m.depth > 1) {
      return false;
    }
    at::Tensor result = new_floats(sizes);
    m.c = static_cast<float*>(result.mutable_data_ptr()), m.c_stride = m.columns;
    multiply_all(m, batch);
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
