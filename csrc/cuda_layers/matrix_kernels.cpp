#include "cuda_layers/matrix_kernels.h"

#include <bit>

#include "cuda_layers/layer_kernel.h"
#include "system/integers.h"

namespace torchscribe::cuda_layers {
namespace {

constexpr int64_t kWarp = 32;
// With several rows and a larger matrix of plain weights, cuBLAS's tensor cores are ahead.
constexpr size_t kMostBytesForSeveralRows = 8 << 20;

// For the layout in values/narrow_layout.h. A word holds DEEP weights of each column.
constexpr std::string_view kNarrow = R"(
constexpr int DEEP = 32 / WORDS;
INLINE f32 weight_of(u32 word, int k, f32 scale) {
  if (DEEP == 2) return __uint_as_float(k ? word & 0xffff0000 : word << 16);
  const u32 bytes = DEEP == 4 ? word : word >> k / 4 * 4 & 0x0f0f0f0f;
  // One instruction puts a code at the bottom of 2^23. Converting an integer would be slower than memory.
  return (__uint_as_float(__byte_perm(0x4b000000, bytes, 0x3004 + k % 4)) - (0x1p23f + ZERO_POINT)) * scale;
}
)";

// A block finds its matrix, and in the end adds up its threads' sums. A product's own code comes between these two.
// A thread has COLUMNS columns, WIDTH neighbours have different ones, and SPLIT warps share the depth of those.
// All loads of STEPS steps come before their use, and the first are prefetched.
constexpr std::string_view kProductHead = R"(
struct Matrix { const char* weights; const T* bias; T* result; i64 columns, stride, first_block; };
struct Arguments { const T* x; i64 rows, depth, count; Matrix matrices[MATRICES]; };
constexpr int WARPS = THREADS / 32, OF_WARP = WIDTH * COLUMNS, OF_BLOCK = WARPS / SPLIT * OF_WARP;
extern "C" __global__ void __launch_bounds__(THREADS) fused(const Arguments arguments) {
  __shared__ f32 parts[WARPS][ROWS][OF_WARP];
  Matrix matrix = arguments.matrices[0];
  EACH(m, MATRICES) { if (m < arguments.count && blockIdx.x >= arguments.matrices[m].first_block) matrix = arguments.matrices[m]; }
  const i64 block = blockIdx.x - matrix.first_block;
  const u32 depth = arguments.depth, warp = threadIdx.x / 32;
  const T* x[ROWS];
  EACH(row, ROWS) x[row] = arguments.x + (row < arguments.rows ? row : 0) * arguments.depth;
  f32 sums[ROWS][COLUMNS] = {};
)";
constexpr std::string_view kProductTail = R"(
  EACH(bit, 5) EACH(row, ROWS) EACH(c, COLUMNS) {
    if (1 << bit >= WIDTH) sums[row][c] += __shfl_xor_sync(0xffffffff, sums[row][c], 1 << bit);
  }
  if (threadIdx.x % 32 < WIDTH) EACH(row, ROWS) EACH(c, COLUMNS) parts[warp][row][threadIdx.x % 32 * COLUMNS + c] = sums[row][c];
  __syncthreads();
  const u32 row = threadIdx.x / OF_BLOCK, own = threadIdx.x % OF_BLOCK;
  const i64 column = block * OF_BLOCK + own;
  if (row >= arguments.rows || column >= matrix.columns) return;
  f32 sum = 0;
  EACH(part, SPLIT) sum += parts[own / OF_WARP * SPLIT + part][row][own % OF_WARP];
  matrix.result[row * matrix.columns + column] = STORED(matrix.bias ? sum + WIDE(matrix.bias[column]) : sum);
}
)";

// A column is a row in memory.
constexpr std::string_view kPlainProduct = R"(
  const i64 wanted = block * OF_BLOCK + warp / SPLIT;
  const T* const weights = (const T*)matrix.weights + (wanted < matrix.columns ? wanted : 0) * matrix.stride;
  constexpr u32 HOP = SPLIT * 32 * LANES;
  const u32 first = threadIdx.x % (SPLIT * 32) * LANES;
  EACH(step, STEPS) if (first * sizeof(T) % LINE == 0 && first + step * HOP < depth) prefetch(weights + first + step * HOP);
  take_turn();
  _Pragma("unroll 1") for (u32 start = first; start < depth; start += STEPS * HOP) {
    Pack<T, LANES> w[STEPS];
    EACH(step, STEPS) if (start + step * HOP < depth) w[step] = *(const Pack<T, LANES>*)(weights + start + step * HOP);
    EACH(row, ROWS) {
      Pack<T, LANES> values[STEPS];
      EACH(step, STEPS) if (start + step * HOP < depth) values[step] = *(const Pack<T, LANES>*)(x[row] + start + step * HOP);
      EACH(step, STEPS) if (start + step * HOP < depth) {
        EACH(lane, LANES) sums[row][0] = fmaf(WIDE(w[step].part[lane]), WIDE(values[step].part[lane]), sums[row][0]);
      }
    }
  }
)";

// A block takes one panel. A step is one word of each of a thread's columns. If x is PACKED, its rows are whole
// vectors.
constexpr std::string_view kNarrowProduct = R"(
  const char* const panel = matrix.weights + block * matrix.stride;
  constexpr u32 HOP = THREADS / WIDTH, RUN = !PACKED ? 1 : DEEP < LANES ? DEEP : LANES;
  const u32 side = threadIdx.x % WIDTH;
  if (threadIdx.x * LINE < matrix.stride) prefetch(panel + threadIdx.x * LINE);
  take_turn();
  _Pragma("unroll 1") for (u32 first = threadIdx.x / WIDTH; first * DEEP < depth; first += STEPS * HOP) {
    Pack<u32, COLUMNS> codes[STEPS];
    Pack<unsigned short, COLUMNS> scales[STEPS] = {};
    Pack<T, RUN> values[STEPS][ROWS][DEEP / RUN] = {};
    EACH(step, STEPS) if (const u32 word = first + step * HOP; word * DEEP < depth) {
      const char* const start = panel + word / WORDS * (SCALE_BYTES + 64 * WORDS);
      codes[step] = ((const Pack<u32, COLUMNS>*)(start + SCALE_BYTES + word % WORDS * 64))[side];
      if (SCALE_BYTES) scales[step] = ((const Pack<unsigned short, COLUMNS>*)start)[side];
      EACH(row, ROWS) EACH(run, DEEP / RUN) {
        if (const u32 at = word * DEEP + run * RUN; at < depth) values[step][row][run] = *(const Pack<T, RUN>*)(x[row] + at);
      }
    }
    EACH(step, STEPS) if ((first + step * HOP) * DEEP < depth) EACH(k, DEEP) EACH(c, COLUMNS) {
      const f32 weight = weight_of(codes[step].part[c], k, widen_bf16(scales[step].part[c]));
      EACH(row, ROWS) sums[row][c] = fmaf(weight, WIDE(values[step][row][k / RUN].part[k % RUN]), sums[row][c]);
    }
  }
)";

constexpr std::string_view kLookUp = R"(
struct Arguments { const char* table; const i64* positions; T* result; i64 columns, depth, stride; };
extern "C" __global__ void __launch_bounds__(THREADS) fused(const Arguments arguments) {
  take_turn();
  const i64 column = arguments.positions[blockIdx.x];
  const bool in_range = (u64)column < (u64)arguments.columns;
  assert(in_range && "index out of bounds");
  for (u32 at = threadIdx.x; in_range && at < arguments.depth; at += THREADS) {
    const char* const start = arguments.table + column / 16 * arguments.stride + at / 32 * (SCALE_BYTES + 64 * WORDS);
    const u32 word = ((const u32*)(start + SCALE_BYTES + at % 32 / DEEP * 64))[column % 16];
    const f32 scale = SCALE_BYTES ? widen_bf16(((const unsigned short*)start)[column % 16]) : 1.0f;
    arguments.result[blockIdx.x * arguments.depth + at] = STORED(weight_of(word, at % DEEP, scale));
  }
}
)";

}  // namespace

bool multiply_vectors(const at::Tensor& x, Precision precision, std::span<const Matrix> matrices) {
  const bool is_narrow = precision != Precision::Float32;
  const int64_t depth = x.size(-1), rows = x.numel() / depth;
  const bool is_packed =
      kernels::is_aligned(x.const_data_ptr()) && depth * x.element_size() % kernels::kCudaVectorBytes == 0;
  if (depth > INT32_MAX / 4 || !(is_narrow || is_packed)) return false;
  const int64_t steps = is_narrow && rows == 1 ? 4 : 2;
  const int64_t rounds = divide_up(depth * x.element_size(), kWarp * kernels::kCudaVectorBytes * steps);
  const int64_t warps = kThreads / kWarp,
                split = is_narrow ? warps : std::min<int64_t>(std::bit_ceil<uint64_t>(rounds), warps);
  c10::SmallVector<int64_t, 64> words = {address_of(x), rows, depth, std::ssize(matrices)};
  kernels::Grid grid{0, kThreads, 1};
  for (const auto& [weights, bias, result] : matrices) {
    if (!has_aligned_rows(weights) || (bias.defined() && !bias.is_contiguous())) return false;
    if (!is_narrow && rows > 1 && weights.nbytes() > kMostBytesForSeveralRows) return false;
    words.append(
        {address_of(weights), address_of(bias), address_of(result), result.size(-1), weights.stride(0), grid.blocks});
    grid.blocks += divide_up(result.size(-1), is_narrow ? kNarrowColumns : warps / split);
  }
  words.resize(4 + 6 * kMaxMatrices);
  const BlockLayout& layout = layout_of(precision);
  const int64_t side = is_narrow ? 4 : 1;
  const kernels::CudaKernel* kernel =
      find_kernel(matrices[0].result,
                  {{"WORDS", layout.words},
                   {"SCALE_BYTES", layout.scale_bytes},
                   {"ZERO_POINT", layout.zero_point},
                   {"MATRICES", kMaxMatrices},
                   {"ROWS", static_cast<int64_t>(std::bit_ceil<uint64_t>(rows))},
                   {"PACKED", is_packed},
                   {"WIDTH", side},
                   {"COLUMNS", side},
                   {"SPLIT", split},
                   {"STEPS", steps}},
                  {is_narrow ? kNarrow : "", kProductHead, is_narrow ? kNarrowProduct : kPlainProduct, kProductTail});
  return kernel && kernel->launch(grid, {words.data(), words.size()});
}

bool look_up(const NarrowWeight& table, const at::Tensor& positions, const at::Tensor& result) {
  if (positions.numel() > INT32_MAX || table.depth() > INT32_MAX / 4 || !has_aligned_rows(table.bytes)) return false;
  int64_t words[] = {address_of(table.bytes), address_of(positions), address_of(result),
                     table.columns(),         table.depth(),         table.bytes.stride(0)};
  const BlockLayout& layout = layout_of(table.precision);
  const kernels::CudaKernel* kernel = find_kernel(
      result, {{"WORDS", layout.words}, {"SCALE_BYTES", layout.scale_bytes}, {"ZERO_POINT", layout.zero_point}},
      {kNarrow, kLookUp});
  return kernel && kernel->launch({static_cast<uint32_t>(positions.numel()), kThreads, 1}, words);
}

}  // namespace torchscribe::cuda_layers
