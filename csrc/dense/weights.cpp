#include "dense/weights.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>

#include "dense/narrow.h"
#include "system/forking.h"
#include "system/integers.h"
#include "values/fast_tensors.h"

namespace torchscribe::dense {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = 2 << 20;
// Pages of a region that are never touched cost nothing. A region lives as long as anything in it.
constexpr size_t kRegionBytes = 16 << 20;
// Smaller weights come from the heap, so that a small model does not hold a huge page.
constexpr size_t kMinRegionUse = 128 << 10;

// Starting the threads costs about as much as this many multiply-adds. Reading a weight costs as much as a few rows.
constexpr int64_t kMinWorkForThread = 200'000;
constexpr int64_t kRowsPerRead = 5;
// A block of A stays in the L2 cache while the panels pass by.
constexpr int64_t kBlockDepth = 512;
constexpr int64_t kBlockFloats = 56 << 10;

constexpr int64_t kPieceValues = 1 << 20;

std::shared_ptr<char> map_region(size_t bytes) {
  const size_t length = bytes + kHugePage;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  char* aligned = static_cast<char*>(start) + -reinterpret_cast<uintptr_t>(start) % kHugePage;
#ifdef MADV_HUGEPAGE
  madvise(aligned, bytes, MADV_HUGEPAGE);
#endif
  return {aligned, [=](char*) { munmap(start, length); }};
}

int64_t column_unit(const Product& p) { return p.narrow ? kNarrowColumns : panel_width(); }

// Among how many threads to share the columns; the rest share the rows. A thread reads all of its part of A and of B.
int64_t choose_column_parts(const Product& p, int64_t threads) {
  const int64_t rows = p.rows, columns = p.columns, unit = column_unit(p);
  const int64_t cost_of_reading_a = p.narrow ? 16 : 2;  // with its rounding
  int64_t best = 1, best_cost = INT64_MAX;
  for (int64_t parts = threads; parts >= 1; --parts) {
    if (threads % parts) continue;
    const int64_t width = divide_up(divide_up(columns, unit), parts) * unit;
    const int64_t height = divide_up(rows, threads / parts);
    const int64_t cost = height * width + kRowsPerRead * width + cost_of_reading_a * height;
    if (cost < best_cost) best = parts, best_cost = cost;
  }
  return best;
}

// One thread's share. Products of as many rows and columns are cut alike.
Product share_of(const Product& p, int64_t thread, int64_t threads) {
  if (threads == 1) return p;
  const int64_t across = choose_column_parts(p, threads), down = threads / across, unit = column_unit(p);
  const int64_t row = boundary(p.rows, 1, thread / across, down);
  const int64_t column = boundary(p.columns, unit, thread % across, across);
  return part_of(p, row, boundary(p.rows, 1, thread / across + 1, down) - row, column,
                 boundary(p.columns, unit, thread % across + 1, across) - column);
}

void multiply_shares(std::span<const Product> products, int64_t thread, int64_t threads) {
  c10::SmallVector<Product, 4> waiting;  // narrow ones that round the same rows
  const auto flush = [&] {
    if (!waiting.empty()) multiply_narrow_in_blocks(waiting.data(), waiting.size());
    waiting.clear();
  };
  const auto rows_of = [](const Product& p) { return std::tie(p.a, p.a_stride, p.rows, p.depth, p.precision); };
  for (const Product& whole : products) {
    const Product share = share_of(whole, thread, threads);
    if (share.rows == 0 || share.columns == 0) continue;
    if (!waiting.empty() && rows_of(share) != rows_of(waiting[0])) flush();
    share.narrow ? waiting.push_back(share) : multiply_in_blocks(share);
  }
  flush();
}

}  // namespace

std::shared_ptr<float> allocate_weights(int64_t count) {
  const size_t bytes = divide_up(std::max<int64_t>(count, 1) * sizeof(float), kCacheLine) * kCacheLine;
  if (bytes < kMinRegionUse) {
    constexpr std::align_val_t kAlignment{kCacheLine};
    return {static_cast<float*>(operator new(bytes, kAlignment)),
            [](float* data) { operator delete(data, kAlignment); }};
  }
  static Mutex mutex;
  static std::weak_ptr<char> current;
  static size_t used = 0, capacity = 0;
  std::lock_guard lock(mutex);
  std::shared_ptr<char> region = current.lock();
  if (!region || used + bytes > capacity) {
    const size_t size = std::max(4 * bytes < 8 * kRegionBytes ? 4 * bytes : bytes, kRegionBytes);
    current = region = map_region(size);
    used = 0, capacity = size;
  }
  used += bytes;
  return {region, reinterpret_cast<float*>(region.get() + used - bytes)};
}

at::Tensor narrow_matrix(const at::Tensor& matrix, Precision precision) {
  const int64_t columns = matrix.size(0), depth = matrix.size(1), panel_bytes = narrow_panel_bytes(precision, depth);
  const int64_t panels = divide_up(columns, kNarrowColumns), blocks = divide_up(depth, kNarrowDepth);
  const std::shared_ptr<float> memory = allocate_weights(panels * panel_bytes / sizeof(float));
  // A piece at a time, since a matrix of another dtype or device has to be copied.
  const int64_t piece = divide_up(kPieceValues, depth * kNarrowColumns) * kNarrowColumns;
  // A tensor for each piece would leave the heap full of holes, since it is aligned.
  std::vector<float> copy(matrix.is_cpu() && matrix.scalar_type() == c10::kFloat ? 0
                                                                                 : std::min(piece, columns) * depth);
  std::atomic<bool> is_finite = true;
  for (int64_t first = 0; first < columns && is_finite; first += piece) {
    at::Tensor floats = matrix.slice(0, first, first + piece);
    if (!copy.empty()) floats = at::from_blob(copy.data(), floats.sizes(), c10::kFloat).copy_(floats);
    uint8_t* bytes = reinterpret_cast<uint8_t*>(memory.get()) + first / kNarrowColumns * panel_bytes;
    at::parallel_for(0, divide_up(floats.size(0), kNarrowColumns), 4, [&](int64_t panel, int64_t end) {
      for (; panel < end; ++panel) {
        const int64_t column = panel * kNarrowColumns;
        if (!TORCHSCRIBE_HOST_ISA(narrow_panel)(precision, floats.const_data_ptr<float>() + column * floats.stride(0),
                                                depth, floats.size(0) - column, floats.stride(1), floats.stride(0),
                                                bytes + panel * panel_bytes)) {
          is_finite = false;
        }
      }
    });
  }
  if (!is_finite) return {};
  return empty_cpu({0}, c10::kByte)
      .set_(borrowed_storage(memory, panels * panel_bytes), 0, {panels, blocks, panel_bytes / blocks});
}

PackedMatrix::PackedMatrix(at::Tensor bytes, Precision precision, int64_t depth, int64_t columns, const float* bias)
    : depth_(depth), columns_(columns), precision_(precision), narrow_(std::move(bytes)) {
  if (!bias) return;
  const int64_t padded = round_up(columns, std::max<int64_t>(panel_width(), kNarrowColumns));
  panels_ = allocate_weights(padded);
  std::fill(std::copy_n(bias, columns, panels_.get()), panels_.get() + padded, 0.0f);
  bias_ = panels_.get();
}

PackedMatrix::PackedMatrix(const float* source, int64_t depth, int64_t columns, int64_t depth_stride,
                           int64_t column_stride, const float* bias)
    : depth_(depth), columns_(columns) {
  const int64_t width = panel_width(), panels = divide_up(columns, width);
  panels_ = allocate_weights(panels * width * (depth + 1));
  at::parallel_for(0, panels, divide_up(1 << 17, width * (depth + 1)), [&](int64_t first, int64_t last) {
    pack(source + first * width * column_stride, depth, std::min(columns, last * width) - first * width, depth_stride,
         column_stride, panels_.get() + first * width * depth);
  });
  if (!bias) return;
  float* padded = panels_.get() + panels * width * depth;
  std::fill(std::copy_n(bias, columns, padded), padded + panels * width, 0.0f);
  bias_ = padded;
}

Product PackedMatrix::product() const {
  return {.columns = columns_,
          .depth = depth_,
          .b = panels_.get(),
          .panel_stride = depth_ * panel_width(),
          .prefetch = true,
          .precision = precision_,
          .narrow = narrow_.defined() ? static_cast<const uint8_t*>(narrow_.const_data_ptr()) : nullptr,
          .epilogue = {.bias = bias_}};
}

Product part_of(const Product& product, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  Product part = product;
  part.rows = rows;
  part.columns = columns;
  if (part.a_pointers) {
    part.a_pointers += row * part.taps;
  } else if (part.row_offsets) {
    part.row_offsets += row;
  } else {
    part.a += row * part.a_stride;
  }
  if (part.narrow) {
    part.narrow += column / kNarrowColumns * narrow_panel_bytes(part.precision, part.depth);
  } else if (column) {
    part.b += column / panel_width() * part.panel_stride;
  }
  part.c += row * part.c_stride + column;
  Epilogue& epilogue = part.epilogue;
  if (epilogue.bias) epilogue.bias += column;
  if (epilogue.addend) epilogue.addend += row * epilogue.addend_stride + column;
  if (epilogue.factor) epilogue.factor += row * epilogue.factor_stride + column;
  return part;
}

int64_t boundary(int64_t size, int64_t unit, int64_t index, int64_t parts) {
  return std::min(size, divide_up(size, unit) * index / parts * unit);
}

void multiply_in_blocks(const Product& whole) {
  if (whole.narrow) return multiply_narrow_in_blocks(&whole, 1);
  if (whole.rows <= kTileRows) return multiply(whole);
  const bool splits_depth = whole.taps == 1 && !whole.a_pointers && whole.depth > kBlockDepth;
  const int64_t layers = splits_depth ? divide_up(whole.depth, kBlockDepth) : 1;
  const int64_t row_floats = std::max<int64_t>(1, whole.taps * whole.depth / layers);
  const int64_t blocks = divide_up(whole.rows, std::max<int64_t>(8 * kTileRows, kBlockFloats / row_floats));
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t row = boundary(whole.rows, kTileRows, block, blocks);
    const Product rows =
        part_of(whole, row, boundary(whole.rows, kTileRows, block + 1, blocks) - row, 0, whole.columns);
    for (int64_t layer = 0; layer < layers; ++layer) {
      Product part = rows;
      const int64_t k = boundary(whole.depth, 16, layer, layers);
      part.depth = boundary(whole.depth, 16, layer + 1, layers) - k;
      if (layer > 0) {
        part.a += k * part.a_step;
        part.b += k * (part.b_stride ? part.b_stride : panel_width());
        part.epilogue.bias = nullptr;
        part.epilogue.addend = part.c;
        part.epilogue.addend_stride = part.c_stride;
      }
      if (layer + 1 < layers) part.epilogue.activation = Activation::None, part.epilogue.factor = nullptr;
      multiply(part);
    }
  }
}

int64_t work_of(int64_t rows, int64_t columns, int64_t depth) { return (rows + kRowsPerRead) * columns * depth; }

int64_t threads_for(int64_t work) {
  return work < 2 * kMinWorkForThread ? 1 : std::min<int64_t>(at::get_num_threads(), work / kMinWorkForThread);
}

void multiply_in_parallel(std::span<const Product> products) {
  int64_t work = 0;
  for (const Product& p : products) work += work_of(p.rows, p.columns, p.taps * p.depth);
  const int64_t threads = threads_for(work);
  if (threads == 1) return multiply_shares(products, 0, 1);
  at::parallel_for(0, threads, 1, [&](int64_t thread, int64_t end) {
    for (; thread < end; ++thread) multiply_shares(products, thread, threads);
  });
}

}  // namespace torchscribe::dense
