// The vector types of the layers and of generated kernels. The headers of this folder are both C and C++, and include
// nothing: kernels get them as text, in this order: vectors.h; element.h and math.h for each element; storage.h.
//
// Every vector has as many lanes as a register holds of the widest element, of WIDEST_BITS. GCC would split a
// comparison of wider vectors into scalars.
#ifndef VECTOR_BYTES
#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512BW__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#endif
#define X86 (VECTOR_BYTES > 16)
#define LANES (VECTOR_BYTES * 8 / WIDEST_BITS)
#define VECTOR(type) type __attribute__((vector_size(LANES * sizeof(type))))
#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int lane = 0; lane < LANES; ++lane)
#if defined(__clang__) || __GNUC__ >= 9
#define convert __builtin_convertvector
#else
#define convert(x, type)               \
  ({                                   \
    __auto_type from_ = (x);           \
    type to_;                          \
    EACH_LANE to_[lane] = from_[lane]; \
    to_;                               \
  })
#endif
#define NUMBERED(type)                                 \
  ({                                                   \
    type r;                                            \
    _Pragma("GCC unroll 16") EACH_LANE r[lane] = lane; \
    r;                                                 \
  })
#ifdef __clang__
#define SWAPPED(x, bits, step)          \
  ({                                    \
    __typeof__(+x) r;                   \
    EACH_LANE r[lane] = x[lane ^ step]; \
    r;                                  \
  })
#else
#define SWAPPED(x, bits, step) __builtin_shuffle(x, NUMBERED(bits) ^ step)
#endif

// The names in element.h and math.h, for the element whose FAMILY (f or i) and BITS are defined.
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define VEC JOIN(FAMILY, BITS)
#define INTS JOIN(i, BITS)
#define UINTS JOIN(u, BITS)
#define NUM JOIN(VEC, _lane)
#define OF(name) JOIN(name##_, VEC)
#define IS_FLOAT JOIN(IS_FLOAT_, FAMILY)
#define IS_FLOAT_f 1
#define IS_FLOAT_i 0
#define LIBM(name) JOIN(LIBM_, BITS)(name)
#define LIBM_32(name) __builtin_##name##f
#define LIBM_64(name) __builtin_##name

// Assembly, unlike the builtins, has one spelling for every width and compiler.
#define X86_TYPE JOIN(X86_TYPE_, BITS)
#define X86_TYPE_32 "ps"
#define X86_TYPE_64 "pd"
#if X86
#define UNARY(libm, name, mode, x)                               \
  ({                                                             \
    VEC r;                                                       \
    __asm__(name X86_TYPE " " mode "%1, %0" : "=v"(r) : "v"(x)); \
    r;                                                           \
  })
#else
#define UNARY(libm, name, mode, x)           \
  ({                                         \
    EACH_LANE x[lane] = LIBM(libm)(x[lane]); \
    x;                                       \
  })
#endif
#define X86_BINARY(name, a, b)                                        \
  ({                                                                  \
    VEC r;                                                            \
    __asm__(name X86_TYPE " %2, %1, %0" : "=v"(r) : "v"(a), "vm"(b)); \
    r;                                                                \
  })
#define NEON_TYPE JOIN(NEON_TYPE_, BITS)
#define NEON_TYPE_32 ".4s"
#define NEON_TYPE_64 ".2d"
#define NEON_BINARY(name, a, b)                                                                 \
  ({                                                                                            \
    VEC r;                                                                                      \
    __asm__(name " %0" NEON_TYPE ", %1" NEON_TYPE ", %2" NEON_TYPE : "=w"(r) : "w"(a), "w"(b)); \
    r;                                                                                          \
  })
#if VECTOR_BYTES == 64
#define X86_ROUND "vrndscale"
#else
#define X86_ROUND "vround"
#endif

typedef long long index_t;
typedef union {
  long long as_i64;
  int as_i32;
  float as_f32;
  double as_f64;
} number;
typedef float f32_lane;
typedef double f64_lane;
typedef int i32_lane;
typedef long long i64_lane;
typedef VECTOR(float) f32;
typedef VECTOR(double) f64;
typedef VECTOR(int) i32;
typedef VECTOR(unsigned) u32;
typedef VECTOR(long long) i64;
typedef VECTOR(unsigned long long) u64;
typedef VECTOR(short) i16;
typedef VECTOR(unsigned short) u16;
#if WIDEST_BITS == 64
typedef i64 mask;
#else
typedef i32 mask;
#endif

INLINE mask splat_mask(int x) { return (mask){} - (x != 0); }
INLINE mask select_mask(mask m, mask a, mask b) { return (m & a) | (~m & b); }
INLINE int any(mask m) {
  unsigned long long found = 0;
  for (int word = 0; word < VECTOR_BYTES / 8; ++word) {
    found |= ((unsigned long long __attribute__((vector_size(VECTOR_BYTES))))m)[word];
  }
  return found != 0;
}
