#include <algorithm>

#include "kernels/render.h"

namespace torchscribe::kernels {
namespace {

constexpr std::string_view kPrelude = R"(typedef float f32;
typedef double f64;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef bool mask;
union number { i64 as_i64; i32 as_i32; f32 as_f32; f64 as_f64; };
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T lane[N]; };

#define INLINE static __device__ __forceinline__
#define convert(x, type) ((type)(x))
#define FOR_ANY(T) \
  INLINE T splat_##T(T x) { return x; } \
  INLINE T widen_##T(T x) { return x; } \
  INLINE T narrow_##T(T x) { return x; } \
  INLINE T select_##T(mask m, T a, T b) { return m ? a : b; } \
  INLINE T max_##T(T a, T b) { return a > b ? a : b; } \
  INLINE T min_##T(T a, T b) { return a < b ? a : b; }
FOR_ANY(mask) FOR_ANY(i32) FOR_ANY(i64) FOR_ANY(f32) FOR_ANY(f64)
#define FOR_FLOAT(T) \
  INLINE T maximum_##T(T a, T b) { return a > b || a != a ? a : b; } \
  INLINE T minimum_##T(T a, T b) { return a < b || a != a ? a : b; }
FOR_FLOAT(f32) FOR_FLOAT(f64)
#define FROM_LIBRARY(name) \
  template <class... T> INLINE f32 name##_f32(T... x) { return name##f(x...); } \
  template <class... T> INLINE f64 name##_f64(T... x) { return name(x...); }
FROM_LIBRARY(fma) FROM_LIBRARY(fabs) FROM_LIBRARY(copysign) FROM_LIBRARY(fmod) FROM_LIBRARY(sqrt) FROM_LIBRARY(pow)
FROM_LIBRARY(floor) FROM_LIBRARY(ceil) FROM_LIBRARY(trunc) FROM_LIBRARY(rint)
FROM_LIBRARY(exp) FROM_LIBRARY(expm1) FROM_LIBRARY(log) FROM_LIBRARY(log1p) FROM_LIBRARY(log2)
FROM_LIBRARY(sin) FROM_LIBRARY(cos) FROM_LIBRARY(tanh) FROM_LIBRARY(erf)
#define FOR_SMALL(name, T) \
  INLINE i32 widen_##name(T x) { return x; } \
  INLINE i32 round_##name(i32 x) { return (T)x; } \
  INLINE T narrow_##name(i32 x) { return (T)x; }
FOR_SMALL(i16, short) FOR_SMALL(i8, signed char) FOR_SMALL(u8, unsigned char)
INLINE f32 widen_bf16(unsigned short x) { return __uint_as_float((u32)x << 16); }
INLINE unsigned short narrow_bf16(f32 x) {
  u32 bits = __float_as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
INLINE f32 round_bf16(f32 x) { return widen_bf16(narrow_bf16(x)); }
#ifdef __CUDA_ARCH__
INLINE f32 widen_f16(unsigned short x) { f32 r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x)); return r; }
INLINE unsigned short narrow_f16(f32 x) { unsigned short r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }
INLINE f32 round_f16(f32 x) { return widen_f16(narrow_f16(x)); }
#endif
)";

// {0}: the entry's name; {1}: threads in a block; {2}: the index type; {3}: rank; {4}: lanes; {5}: buffers;
// {6}: the numbers; {7}: addresses and loads; {8}: the body; {9}: stores. Fewer than 2^31 threads are launched.
constexpr std::string_view kFrame = R"(
typedef {2} index_t;
constexpr int RANK = {3}, LANES = {4};
struct Arguments {
  i64 items;
  i64 sizes[RANK];
  struct { void* data; i64 strides[RANK]; } buffers[{5}];
  number numbers[{6}];
};

extern "C" __global__ void __launch_bounds__({1}) {0}(const Arguments arguments) {
  const number* numbers = arguments.numbers;
  const index_t threads = gridDim.x * blockDim.x;
  for (index_t item = blockIdx.x * blockDim.x + threadIdx.x; item < (index_t)arguments.items; item += threads) {
    index_t at[RANK];
    at[0] = item * LANES;
#pragma unroll
    for (int dim = 0; dim + 1 < RANK; ++dim) {
      at[dim + 1] = at[dim] / (index_t)arguments.sizes[dim];
      at[dim] -= at[dim + 1] * (index_t)arguments.sizes[dim];
    }
{7}#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
{8}    }
{9}  }
}
)";

std::string offset(const Kernel& kernel, size_t b) {
  const Access access = kernel.buffers[b].access;
  std::string text = access == Access::Contiguous ? "at[0]" : "";
  for (int32_t dim = access == Access::Strided ? 0 : 1; dim < kernel.indexing.rank; ++dim) {
    if (!text.empty()) text += " + ";
    text += fill("at[{0}] * (index_t)arguments.buffers[{1}].strides[{0}]", {std::to_string(dim), std::to_string(b)});
  }
  return text.empty() ? "0" : text;
}

std::string statement(const Kernel& kernel, Register id, const std::vector<std::string>& names) {
  const Instruction& instruction = kernel.body[id];
  TORCH_INTERNAL_ASSERT(instruction.op != Op::Require, "a CUDA kernel cannot report a failure");
  const std::string_view element = element_name(instruction.element);
  if (instruction.op != Op::Load && instruction.op != Op::Store) {
    return fill("{0} {1} = {2};", {element, names[id], render_expression(kernel, id, names)});
  }
  const Buffer& buffer = kernel.buffers[instruction.index];
  const std::string slot =
      fill("b{0}.lane[{1}]", {std::to_string(instruction.index), buffer.access == Access::Broadcast ? "0" : "lane"});
  if (buffer.is_output)
    return fill("{0} = narrow_{1}({2});", {slot, storage_name(buffer.dtype), names[instruction.operands[0]]});
  return fill("{0} {1} = widen_{2}({3});", {element, names[id], storage_name(buffer.dtype), slot});
}

}  // namespace

std::string render_cuda(const Kernel& kernel) {
  std::string loads, body, stores;
  for (size_t b = 0; b < kernel.buffers.size(); ++b) {
    const Buffer& buffer = kernel.buffers[b];
    const std::string_view type = storage_type(buffer.dtype);
    const std::string index = std::to_string(b);
    const std::string pack = fill("Pack<{0}, {1}>", {type, buffer.access == Access::Broadcast ? "1" : "LANES"});
    const std::string place =
        fill("*({0}*)(({1}*)arguments.buffers[{2}].data + ({3}))", {pack, type, index, offset(kernel, b)});
    loads += fill(buffer.is_output ? "    {0} b{1};\n" : "    const {0} b{1} = {2};\n", {pack, index, place});
    if (buffer.is_output) stores += fill("    {0} = b{1};\n", {place, index});
  }
  std::vector<std::string> names;
  for (Register id = 0; id < std::ssize(kernel.body); ++id) {
    names.push_back("v" + std::to_string(id));
    body += "      " + statement(kernel, id, names) + "\n";
  }
  const Indexing& indexing = kernel.indexing;
  return std::string(kPrelude) +
         fill(kFrame,
              {kEntryName, std::to_string(kCudaBlockThreads), indexing.wide ? "u64" : "u32",
               std::to_string(indexing.rank), std::to_string(indexing.lanes), std::to_string(kernel.buffers.size()),
               std::to_string(std::max(kernel.parameter_count, 1)), loads, body, stores});
}

}  // namespace torchscribe::kernels
