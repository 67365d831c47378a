#include "layers/matrices.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <numeric>

#include "dense/weights.h"
#include "layers/plain.h"
#include "system/integers.h"

namespace torchscribe::layers {
namespace {

// A sum is taken in layers this deep, which keeps it accurate and its operands in the cache.
constexpr int64_t kLayerDepth = 512, kDeepestDots = 8192;
// With fewer rows, packing the right matrix costs more than it saves.
constexpr int64_t kMinRowsToPack = 2 * dense::kTileRows + 1;
constexpr int64_t kMaxRowsOfDots = 3;
// So much of the right matrix is packed at once.
constexpr int64_t kBlockFloats = 96 << 10;
constexpr int64_t kStackFloats = 4 << 10;
// Threads share a sum that is this much longer than the result's sides, as that of a weight's gradient often is.
constexpr int64_t kDeepRatio = 4;

Matrices part_of(Matrices m, int64_t row, int64_t row_end, int64_t column, int64_t column_end) {
  m.rows = row_end - row, m.columns = column_end - column;
  m.a += row * m.a_stride, m.b += column * m.column_stride, m.c += row * m.c_stride + column;
  if (m.addend) m.addend += row * m.addend_stride + column;
  return m;
}

Matrices layer_of(Matrices m, int64_t index, int64_t layers) {
  const int64_t first = dense::boundary(m.depth, 16, index, layers);
  m.depth = dense::boundary(m.depth, 16, index + 1, layers) - first;
  m.a += first * m.a_step, m.b += first * m.depth_stride;
  if (index > 0) m.addend = m.c, m.addend_stride = m.c_stride;
  return m;
}

void multiply_by_dots(const Matrices& m) {
  for (int64_t row = 0; row < m.rows; ++row) {
    float* c = m.c + row * m.c_stride;
    TORCHSCRIBE_HOST_ISA(dot_rows)(m.a + row * m.a_stride, m.b, m.column_stride, m.columns, m.depth, c);
    for (int64_t j = 0; m.addend && j < m.columns; ++j) c[j] += m.addend[row * m.addend_stride + j];
  }
}

void multiply_layer(const Matrices& m) {
  const int64_t width = dense::panel_width();
  dense::Product product{.rows = m.rows,
                         .columns = m.columns,
                         .depth = m.depth,
                         .a = m.a,
                         .a_stride = m.a_stride,
                         .a_step = m.a_step,
                         .c = m.c,
                         .c_stride = m.c_stride,
                         .epilogue = {.addend = m.addend, .addend_stride = m.addend_stride}};
  const bool has_rows = m.column_stride == 1 && m.depth_stride > 0 && m.columns % dense::vector_lanes() == 0;
  if (has_rows && (m.rows < kMinRowsToPack || m.depth_stride <= 2 * width)) {
    product.b = m.b, product.b_stride = m.depth_stride, product.panel_stride = width;
    return dense::multiply_in_blocks(product);
  }
  const int64_t panels = std::clamp<int64_t>(kBlockFloats / (m.depth * width), 1, divide_up(m.columns, width));
  alignas(64) float on_stack[kStackFloats];
  // Of one size, so that all products share a block of the pool.
  const int64_t needed = panels * width * m.depth;
  const at::Tensor on_heap = needed > kStackFloats ? new_floats({std::max(needed, kBlockFloats)}) : at::Tensor();
  float* packed = on_heap.defined() ? static_cast<float*>(on_heap.mutable_data_ptr()) : on_stack;
  for (int64_t column = 0; column < m.columns; column += panels * width) {
    dense::Product block = product;
    block.columns = std::min(panels * width, m.columns - column);
    block.b = packed, block.panel_stride = m.depth * width, block.c += column;
    if (m.addend) block.epilogue.addend += column;
    dense::pack(m.b + column * m.column_stride, m.depth, block.columns, m.depth_stride, m.column_stride, packed);
    dense::multiply_in_blocks(block);
  }
}

void multiply(const Matrices& m) {
  if (m.rows <= kMaxRowsOfDots && m.a_step == 1 && m.depth_stride == 1 && m.depth <= kDeepestDots && m.addend != m.c) {
    return multiply_by_dots(m);
  }
  const int64_t layers = divide_up(m.depth, kLayerDepth);
  for (int64_t layer = 0; layer < layers; ++layer) multiply_layer(layer_of(m, layer, layers));
}

// Each thread reads only its own rows of both operands, which it has most likely written too.
void multiply_by_depth(const Matrices& whole, int64_t threads) {
  const int64_t count = whole.rows * whole.columns;
  const at::Tensor others = new_floats({threads - 1, count});
  float* sums = static_cast<float*>(others.mutable_data_ptr());
  at::parallel_for(0, threads, 1, [&](int64_t thread, int64_t end) {
    for (; thread < end; ++thread) {
      Matrices m = layer_of(whole, thread, threads);
      if (thread > 0) m.addend = nullptr, m.c = sums + (thread - 1) * count;
      multiply(m);
    }
  });
  for (int64_t other = 0; other < threads - 1; ++other) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) whole.c[i] += sums[other * count + i];
  }
}

Matrices member_of(const Batch& batch, Matrices first, int64_t index) {
  first.c += index * first.rows * first.columns;
  for (size_t dim = batch.sizes.size(); dim-- > 0; index /= batch.sizes[dim]) {
    first.a += index % batch.sizes[dim] * batch.a_strides[dim];
    first.b += index % batch.sizes[dim] * batch.b_strides[dim];
  }
  return first;
}

}  // namespace

void multiply_all(const Matrices& first, const Batch& batch) {
  const int64_t count = c10::multiply_integers(batch.sizes);
  const int64_t threads = dense::threads_for(count * dense::work_of(first.rows, first.columns, first.depth));
  if (count == 1 && threads > 1 && first.c_stride == first.columns &&
      first.depth >= std::max(kDeepRatio * std::max(first.rows, first.columns), kLayerDepth / 4) * threads / 2) {
    return multiply_by_depth(first, threads);
  }
  // Matrices that do not divide among the threads are cut along their longer side.
  const int64_t cuts = threads / std::gcd(threads, count), lanes = dense::vector_lanes();
  const auto run_tasks = [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const Matrices m = member_of(batch, first, task / cuts);
      const bool by_rows = m.rows >= m.columns;
      const int64_t size = by_rows ? m.rows : m.columns, unit = by_rows ? 1 : lanes;
      const int64_t from = dense::boundary(size, unit, task % cuts, cuts);
      const int64_t to = dense::boundary(size, unit, task % cuts + 1, cuts);
      if (from < to) multiply(by_rows ? part_of(m, from, to, 0, m.columns) : part_of(m, 0, m.rows, from, to));
    }
  };
  threads == 1 ? run_tasks(0, count) : at::parallel_for(0, count * cuts, count * cuts / threads, run_tasks);
}

}  // namespace torchscribe::layers
