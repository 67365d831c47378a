// Moves vectors to and from memory, for each dtype whose USES_ macro is defined: see vectors.h. For a narrow dtype,
// round_ brings a register into its range, and what is stored has been through that.

#define RAW(name, type)            \
  typedef VECTOR(type) raw_##name; \
  typedef raw_##name __attribute__((aligned(1), may_alias)) unaligned_##name;

// Lanes past `count` repeat the first, so that they fail a check only if it does.
#define ACCESS(name, type, element)                                                               \
  INLINE element load_##name(const type* p) { return widen_##name(*(const unaligned_##name*)p); } \
  INLINE element spread_##name(const type* p) { return widen_##name(*p - (raw_##name){}); }       \
  INLINE element gather_##name(const type* p, index_t step, index_t count) {                      \
    raw_##name raw = *p - (raw_##name){};                                                         \
    _Pragma("GCC unroll 16") for (int lane = 1; lane < LANES; ++lane) {                           \
      if (lane >= count) break;                                                                   \
      raw[lane] = p[lane * step];                                                                 \
    }                                                                                             \
    return widen_##name(raw);                                                                     \
  }                                                                                               \
  INLINE void store_##name(type* p, element x) { *(unaligned_##name*)p = narrow_##name(x); }      \
  INLINE void scatter_##name(type* p, index_t step, index_t count, element x) {                   \
    raw_##name raw = narrow_##name(x);                                                            \
    for (index_t lane = 0; lane < count; ++lane) p[lane * step] = raw[lane];                      \
  }

#define SAME_WIDTH(name, type)                    \
  RAW(name, type)                                 \
  INLINE name widen_##name(name x) { return x; }  \
  INLINE name narrow_##name(name x) { return x; } \
  ACCESS(name, type, name)

// Compilers make poor code of a conversion by more than one size at a time.
#if X86 && !defined(__clang__)
#define EXTENDED(x, instruction)                        \
  ({                                                    \
    i32 r;                                              \
    __asm__(instruction " %1, %0" : "=v"(r) : "vm"(x)); \
    r;                                                  \
  })
#else
#define EXTENDED(x, instruction) convert(convert(x, i16), i32)
#endif
#define SMALL_INTEGER(name, type, instruction, wrapped)                                   \
  RAW(name, type)                                                                         \
  INLINE i32 widen_##name(raw_##name x) { return EXTENDED(x, instruction); }              \
  INLINE i32 round_##name(i32 x) { return wrapped; }                                      \
  INLINE raw_##name narrow_##name(i32 x) { return convert(convert(x, i16), raw_##name); } \
  ACCESS(name, type, i32)

#ifdef USES_f32
SAME_WIDTH(f32, float)
#endif
#ifdef USES_f64
SAME_WIDTH(f64, double)
#endif
#ifdef USES_i32
SAME_WIDTH(i32, int)
#endif
#ifdef USES_i64
SAME_WIDTH(i64, long long)
#endif
#ifdef USES_u8
SMALL_INTEGER(u8, unsigned char, "vpmovzxbd", x & 0xff)
#endif
#ifdef USES_i8
SMALL_INTEGER(i8, signed char, "vpmovsxbd", (i32)((u32)x << 24) >> 24)
#endif
#ifdef USES_i16
SMALL_INTEGER(i16, short, "vpmovsxwd", (i32)((u32)x << 16) >> 16)
#endif

#ifdef USES_mask
RAW(mask, unsigned char)
INLINE mask widen_mask(raw_mask x) { return convert(widen_u8(x) > 0, mask); }
INLINE raw_mask narrow_mask(mask x) { return narrow_u8(-convert(x, i32)); }
ACCESS(mask, unsigned char, mask)
#endif

#ifdef USES_bf16
RAW(bf16, unsigned short)
INLINE f32 widen_bf16(raw_bf16 x) { return (f32)(convert(x, u32) << 16); }
INLINE raw_bf16 narrow_bf16(f32 x) { return convert((u32)x >> 16, u16); }
INLINE f32 round_bf16(f32 x) {
  u32 rounded = (u32)x + 0x7fff + ((u32)x >> 16 & 1);
  return (f32)((rounded | (u32)(x != x)) & 0xffff0000);
}
ACCESS(bf16, unsigned short, f32)
#endif

#ifdef USES_f16
RAW(f16, unsigned short)
#if X86 && LANES >= 8
INLINE f32 widen_f16(raw_f16 x) {
  f32 r;
  __asm__("vcvtph2ps %1, %0" : "=v"(r) : "vm"(x));
  return r;
}
INLINE raw_f16 narrow_f16(f32 x) {
  raw_f16 r;
  __asm__("vcvtps2ph $0, %1, %0" : "=v"(r) : "v"(x));
  return r;
}
#else
INLINE f32 widen_f16(raw_f16 x) {
  i32 bits = convert(x, i32), size = bits & 0x7fff;
  i32 normal = (size << 13) + (112 << 23);
  f32 value = blend_f32(size < 0x400, convert(size, f32) * 0x1p-24f, (f32)(normal | ((size >= 0x7c00) & 0x7f800000)));
  return (f32)((u32)value | (u32)(bits & 0x8000) << 16);
}
INLINE raw_f16 narrow_f16(f32 x) {
  f32 size = min_f32(fabs_f32(x), splat_f32(65536));
  u32 normal = ((u32)size - (112 << 23) + 0xfff + ((u32)size >> 13 & 1)) >> 13;
  // The last bit of 0.5 is worth as much as that of a subnormal half.
  u32 bits = (u32)blend_f32(size < 0x1p-14f, (f32)((u32)(size + 0.5f) & 0x7ff), (f32)normal);
  return convert(bits | (u32)((x != x) & 0x200) | (u32)sign_bit_f32(x) >> 16, u16);
}
#endif
INLINE f32 round_f16(f32 x) { return widen_f16(narrow_f16(x)); }
ACCESS(f16, unsigned short, f32)
#endif
