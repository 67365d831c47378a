// The basic operations on vectors of one element: see vectors.h.
INLINE VEC OF(splat)(NUM x) { return x - (VEC){}; }
INLINE VEC OF(blend)(INTS m, VEC a, VEC b) { return (VEC)((m & (INTS)a) | (~m & (INTS)b)); }
INLINE VEC OF(select)(mask m, VEC a, VEC b) { return OF(blend)(convert(m, INTS), a, b); }

#if IS_FLOAT && X86
INLINE VEC OF(max)(VEC a, VEC b) { return X86_BINARY("vmax", a, b); }
INLINE VEC OF(min)(VEC a, VEC b) { return X86_BINARY("vmin", a, b); }
#else
INLINE VEC OF(max)(VEC a, VEC b) { return OF(blend)((INTS)(a > b), a, b); }
INLINE VEC OF(min)(VEC a, VEC b) { return OF(blend)((INTS)(a < b), a, b); }
#endif

#if IS_FLOAT
INLINE VEC OF(fma)(VEC a, VEC b, VEC c) {
#if X86 && defined(CONTRACTS)  // the compiler then picks the best of three instructions
  a = a * b + c;
#elif X86
  __asm__("vfmadd213" X86_TYPE " %2, %1, %0" : "+v"(a) : "v"(b), "vm"(c));
#elif defined(__FP_FAST_FMA) || defined(__ARM_FEATURE_FMA)
  EACH_LANE a[lane] = LIBM(fma)(a[lane], b[lane], c[lane]);
#else
#define FMA_ROUNDS_TWICE
  a = a * b + c;
#endif
  return a;
}
// A row of a few terms, such as the coordinates of a point, is added in eager's order. The other lanes hold zeros.
#define IS_FEW(terms) ((terms) < 8 && (terms) <= LANES)
INLINE VEC OF(sum_of_few)(VEC x) {
  NUM sum = x[0];
#pragma GCC unroll 3
  for (int lane = 4; lane < (LANES < 7 ? LANES : 7); ++lane) sum += x[lane];
#pragma GCC unroll 3
  for (int lane = 1; lane < (LANES < 4 ? LANES : 4); ++lane) sum += x[lane];
  return OF(splat)(sum);
}
INLINE VEC OF(sqrt)(VEC x) { return UNARY(sqrt, "vsqrt", "", x); }
INLINE VEC OF(rint)(VEC x) { return UNARY(rint, X86_ROUND, "$8, ", x); }
INLINE VEC OF(floor)(VEC x) { return UNARY(floor, X86_ROUND, "$9, ", x); }
INLINE VEC OF(ceil)(VEC x) { return UNARY(ceil, X86_ROUND, "$10, ", x); }
INLINE VEC OF(trunc)(VEC x) { return UNARY(trunc, X86_ROUND, "$11, ", x); }
INLINE INTS OF(sign_bit)(VEC x) { return (INTS)x & (INTS)OF(splat)(-0.0); }
INLINE VEC OF(fabs)(VEC x) { return (VEC)((INTS)x & ~(INTS)OF(splat)(-0.0)); }
INLINE VEC OF(copysign)(VEC x, VEC sign) { return (VEC)((INTS)OF(fabs)(x) | OF(sign_bit)(sign)); }
#ifdef __aarch64__
INLINE VEC OF(maximum)(VEC a, VEC b) { return NEON_BINARY("fmax", a, b); }
INLINE VEC OF(minimum)(VEC a, VEC b) { return NEON_BINARY("fmin", a, b); }
#else
INLINE VEC OF(maximum)(VEC a, VEC b) { return (VEC)((INTS)OF(max)(a, b) | (INTS)(a != a)); }
INLINE VEC OF(minimum)(VEC a, VEC b) { return (VEC)((INTS)OF(min)(a, b) | (INTS)(a != a)); }
#endif
#endif
