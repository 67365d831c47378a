// What generated CUDA source needs in order to build, unchanged, as host C++. It includes nothing, so it builds fast.
#pragma once

extern "C" {
struct Dim {
  unsigned x, y;
};
extern Dim threadIdx, blockIdx, blockDim;
void machine_take_turn();
void machine_barrier();
unsigned long long machine_shuffle(unsigned members, unsigned long long bits, int lane_mask);
void machine_fault(const char* cause);
}

#ifdef SHIM_FOR_KERNELS
#define __global__
#define __device__
#define __forceinline__ inline
// It stands between `void` and the kernel's name.
#define __launch_bounds__(threads)           \
  unused();                                  \
  constexpr unsigned most_threads = threads; \
  void
#define __shared__ static  // blocks run one after another
#define take_turn machine_take_turn
#define prefetch(line) void(line)
#define __syncthreads machine_barrier
#define assert(condition) ((condition) ? void() : machine_fault("device-side assert: " #condition))

template <class T>
T __shfl_xor_sync(unsigned members, T value, int lane_mask) {
  union {
    unsigned long long bits;
    T value;
  } word = {};
  word.value = value;
  word.bits = machine_shuffle(members, word.bits, lane_mask);
  return word.value;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int place = 0; place < 4; ++place) result |= (bytes >> (choices >> 4 * place & 7) * 8 & 255) << 8 * place;
  return result;
}

#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))

// On a GPU these two are one instruction each.
inline float widen_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short narrow_f16(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }

#define FROM_LIBM(name, PARAMETERS)            \
  extern "C" float name##f(PARAMETERS(float)); \
  extern "C" double name(PARAMETERS(double));
#define ONE(T) T
#define TWO(T) T, T
#define THREE(T) T, T, T
// clang-format off
FROM_LIBM(fabs, ONE) FROM_LIBM(sqrt, ONE) FROM_LIBM(floor, ONE) FROM_LIBM(ceil, ONE) FROM_LIBM(trunc, ONE)
FROM_LIBM(rint, ONE) FROM_LIBM(exp, ONE) FROM_LIBM(expm1, ONE) FROM_LIBM(log, ONE) FROM_LIBM(log1p, ONE)
FROM_LIBM(log2, ONE) FROM_LIBM(sin, ONE) FROM_LIBM(cos, ONE) FROM_LIBM(tanh, ONE) FROM_LIBM(erf, ONE)
FROM_LIBM(atan, ONE)
FROM_LIBM(copysign, TWO) FROM_LIBM(fmod, TWO) FROM_LIBM(pow, TWO) FROM_LIBM(fma, THREE)
// clang-format on
#endif
