#include "cuda_layers/matrix_kernels.h"

#include <bit>
#include <map>
#include <mutex>

#include "kernels/cuda_driver.h"
#include "kernels/cuda_prelude.h"
#include "system/forking.h"
#include "system/integers.h"

namespace torchscribe::cuda_layers {
namespace {

using kernels::CudaKernel;

constexpr uint32_t kThreads = 256;

// For the layout in values/narrow_layout.h. A word holds DEEP weights of each column.
constexpr std::string_view kNarrow = R"(
constexpr int DEEP = 32 / WORDS;
INLINE f32 weight_of(u32 word, int k, f32 scale) {
  if (DEEP == 2) return __uint_as_float(k ? word & 0xffff0000 : word << 16);
  const u32 code = DEEP == 4 ? word >> 8 * k & 255 : word >> (8 * (k % 4) + 4 * (k / 4)) & 15;
  // Converting an integer would be slower than memory.
  return (__uint_as_float(0x4b000000 | code) - (0x1p23f + ZERO_POINT)) * scale;
}
)";

// A block finds its matrix, and in the end adds up its threads' sums. A product's own code comes between these two.
constexpr std::string_view kProductHead = R"(
struct Matrix { const char* weights; const T* bias; T* result; i64 columns, stride, first_block; };
struct Arguments { const T* x; i64 rows, depth, count; Matrix matrices[6]; };
extern "C" __global__ void __launch_bounds__(256) fused(const Arguments arguments) {
  __shared__ u64 board[256];
  Matrix matrix = arguments.matrices[0];
  EACH(m, 6) { if (m < arguments.count && blockIdx.x >= arguments.matrices[m].first_block) matrix = arguments.matrices[m]; }
  const i64 block = blockIdx.x - matrix.first_block;
  const u32 depth = arguments.depth;
  const T* x[ROWS];
  EACH(row, ROWS) x[row] = arguments.x + (row < arguments.rows ? row : 0) * arguments.depth;
)";
constexpr std::string_view kProductTail = R"(
  EACH(row, ROWS) EACH(c, COLUMNS) {
    const f32 sum = fold(sums[row][c], board, [](f32 a, f32 b) { return a + b; });
    if ((ACROSS ? threadIdx.y : threadIdx.x) != 0 || row >= arguments.rows || column + c >= matrix.columns) continue;
    matrix.result[row * matrix.columns + column + c] = STORED(matrix.bias ? sum + WIDE(matrix.bias[column + c]) : sum);
  }
}
)";

// A warp takes one column, which is a row in memory.
constexpr std::string_view kPlainProduct = R"(
  constexpr int COLUMNS = 1, LANES = 16 / sizeof(T);
  const i64 column = block * 8 + threadIdx.y;
  const T* const weights = (const T*)matrix.weights + (column < matrix.columns ? column : 0) * matrix.stride;
  f32 sums[ROWS][COLUMNS] = {};
  _Pragma("unroll 4") for (u32 k = threadIdx.x * LANES; k < depth; k += 32 * LANES) {
    const Pack<T, LANES> w = *(const Pack<T, LANES>*)(weights + k);
    EACH(row, ROWS) {
      const Pack<T, LANES> values = *(const Pack<T, LANES>*)(x[row] + k);
      EACH(lane, LANES) sums[row][0] = fmaf(WIDE(w.part[lane]), WIDE(values.part[lane]), sums[row][0]);
    }
  }
)";

// A block takes one panel. A thread takes four of its columns, and every 64th word of them.
constexpr std::string_view kNarrowProduct = R"(
  constexpr int COLUMNS = 4;
  const i64 column = block * 16 + threadIdx.x * COLUMNS;
  const char* const panel = matrix.weights + block * matrix.stride;
  f32 sums[ROWS][COLUMNS] = {};
  _Pragma("unroll 4") for (u32 word = threadIdx.y; word * DEEP < depth; word += 64) {
    const char* const start = panel + word / WORDS * (SCALE_BYTES + 64 * WORDS);
    const Pack<u32, COLUMNS> codes = ((const Pack<u32, COLUMNS>*)(start + SCALE_BYTES + word % WORDS * 64))[threadIdx.x];
    Pack<unsigned short, COLUMNS> scales = {};
    if (SCALE_BYTES) scales = ((const Pack<unsigned short, COLUMNS>*)start)[threadIdx.x];
    EACH(k, DEEP) {
      const u32 at = word * DEEP + k;
      EACH(row, ROWS) {
        const f32 value = at < depth ? WIDE(x[row][at]) : 0.0f;
        EACH(c, COLUMNS) sums[row][c] = fmaf(weight_of(codes.part[c], k, widen_bf16(scales.part[c])), value, sums[row][c]);
      }
    }
  }
)";

constexpr std::string_view kLookUp = R"(
struct Arguments { const char* table; const i64* positions; T* result; i64 columns, depth, stride; };
extern "C" __global__ void __launch_bounds__(256) fused(const Arguments arguments) {
  const i64 column = arguments.positions[blockIdx.x];
  const bool in_range = (u64)column < (u64)arguments.columns;
  assert(in_range && "index out of bounds");
  for (u32 at = threadIdx.x; in_range && at < arguments.depth; at += 256) {
    const char* const start = arguments.table + column / 16 * arguments.stride + at / 32 * (SCALE_BYTES + 64 * WORDS);
    const u32 word = ((const u32*)(start + SCALE_BYTES + at % 32 / DEEP * 64))[column % 16];
    const f32 scale = SCALE_BYTES ? widen_bf16(((const unsigned short*)start)[column % 16]) : 1.0f;
    arguments.result[blockIdx.x * arguments.depth + at] = STORED(weight_of(word, at % DEEP, scale));
  }
}
)";

// With no rows, it is the look-up.
std::string source_for(c10::ScalarType dtype, Precision precision, int64_t rows) {
  const BlockLayout& layout = layout_of(precision);
  const bool is_narrow = precision != Precision::Float32;
  const std::string name = dtype == c10::kHalf ? "f16" : "bf16";
  std::string source(kernels::kCudaPrelude);
  source += dtype == c10::kFloat ? "typedef f32 T;\n#define WIDE(x) (x)\n#define STORED(x) (x)\n"
                                 : c10::str("typedef unsigned short T;\n#define WIDE widen_", name,
                                            "\n#define STORED(x) narrow_", name, "(round_", name, "(x))\n");
  if (is_narrow) {
    source += c10::str("constexpr int WORDS = ", layout.words, ", SCALE_BYTES = ", layout.scale_bytes,
                       ", ZERO_POINT = ", layout.zero_point, ";", kNarrow);
  }
  if (rows == 0) return source.append(kLookUp);
  return source + c10::str("constexpr int ROWS = ", rows, ";\nconstexpr bool ACROSS = ", is_narrow, ";",
                           kernels::kCudaFold, kProductHead, is_narrow ? kNarrowProduct : kPlainProduct, kProductTail);
}

// Null if it cannot be built.
const CudaKernel* find_kernel(const at::Tensor& result, Precision precision, int64_t rows) {
  using Key = std::tuple<c10::DeviceIndex, c10::ScalarType, Precision, int64_t>;
  static auto& known = *new std::map<Key, std::optional<CudaKernel>>();
  static Mutex mutex;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known.try_emplace({result.device().index(), result.scalar_type(), precision, rows});
  try {
    if (is_new) entry->second.emplace(source_for(result.scalar_type(), precision, rows), result.device().index());
  } catch (const kernels::BuildError& error) {
    kernels::warn_unbuilt(kernels::Target::Cuda, error.what());
  }
  return entry->second ? &*entry->second : nullptr;
}

int64_t address_of(const at::Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<intptr_t>(tensor.const_data_ptr()) : 0;
}

bool has_aligned_rows(const at::Tensor& matrix) {
  const auto is_whole = [&](int64_t count) { return count * matrix.element_size() % kernels::kCudaVectorBytes == 0; };
  return kernels::is_aligned(matrix.const_data_ptr()) && matrix.stride(-1) == 1 && is_whole(matrix.size(-1)) &&
         is_whole(matrix.stride(0));
}

}  // namespace

bool multiply_vectors(const at::Tensor& x, Precision precision, std::span<const Matrix> matrices) {
  const bool is_narrow = precision != Precision::Float32;
  const int64_t depth = x.size(-1), rows = x.numel() / depth;
  if (depth > INT32_MAX / 4 || (!is_narrow && !kernels::is_aligned(x.const_data_ptr()))) return false;
  c10::SmallVector<int64_t, 64> words = {address_of(x), rows, depth, std::ssize(matrices)};
  kernels::Grid grid{.width = is_narrow ? 4u : 32u};
  grid.height = kThreads / grid.width;
  for (const auto& [weights, bias, result] : matrices) {
    if (!has_aligned_rows(weights) || (bias.defined() && !bias.is_contiguous())) return false;
    words.append(
        {address_of(weights), address_of(bias), address_of(result), result.size(-1), weights.stride(0), grid.blocks});
    grid.blocks += divide_up(result.size(-1), is_narrow ? kNarrowColumns : grid.height);
  }
  words.resize(4 + 6 * kMaxMatrices);
  const CudaKernel* kernel = find_kernel(matrices[0].result, precision, std::bit_ceil<uint64_t>(rows));
  return kernel && kernel->launch(grid, {words.data(), words.size()});
}

bool look_up(const NarrowWeight& table, const at::Tensor& positions, const at::Tensor& result) {
  if (positions.numel() > INT32_MAX || table.depth() > INT32_MAX / 4 || !has_aligned_rows(table.bytes)) return false;
  int64_t words[] = {address_of(table.bytes), address_of(positions), address_of(result),
                     table.columns(),         table.depth(),         table.bytes.stride(0)};
  const CudaKernel* kernel = find_kernel(result, table.precision, 0);
  return kernel && kernel->launch({static_cast<uint32_t>(positions.numel()), kThreads, 1}, words);
}

}  // namespace torchscribe::cuda_layers
