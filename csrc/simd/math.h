// The costly functions of one floating-point element: see vectors.h. Those of libm are within 4 ulp, with its NaNs,
// infinities and signed zeros. Each polynomial is a near-minimax fit, with its highest power first.
#if BITS == 32
static const float SMALLEST_NORMAL_f32 = 0x1p-126f, EXP_LOW_f32 = -104, EXP_HIGH_f32 = 89;
static const float SATURATED_f32 = 20, ERF_SATURATED_f32 = 4, REDUCIBLE_f32 = 0x1p16f;
static const float LN2_f32[] = {0x1.62e4p-1f, 1.42860682e-6f};
static const float HALF_PI_f32[] = {0x1.921fb6p0f, -0x1.777a5cp-25f, -0x1.ee59dap-50f};
static const float EXPM1_f32[] = {0.00138827561f, 0.00836652553f, 0.0416671962f, 0.166665436f, 0.499999982f};
static const float LOG_f32[] = {0.298717939f, 0.399775398f, 0.666667764f};
static const float SIN_f32[] = {-0.000195130559f, 0.00833214762f, -0.166666545f};
static const float COS_f32[] = {2.43850657e-5f, -0.00138867076f, 0.0416666216f, -0.5f};
static const float COTH_f32[] = {-0.000188460774f, 0.00210729036f, -0.0222207928f, 0.333333263f};
static const float ERF_f32[] = {7.88913715e-5f, -0.000802084592f, 0.00518953577f, -0.0268544447f,
                                0.112836002f,   -0.376126271f,    0.128379166f};
static const float LOG_ERFC_f32[] = {0.000185570942f, -0.00182615317f, 0.00989088105f, -0.0415006838f,
                                     -0.843118337f,   -2.63896682f,    -1.84960552f};
static const float ATAN_f32[] = {-0.0645159726f, 0.107436316f, -0.142639464f, 0.199995402f, -0.333333318f};
static const float LOG_TAIL_f32[] = {-1.6376439e-6f,  2.61803093e-5f, -0.000129663269f,
                                     -0.00025711067f, 0.00719772675f, -0.0525727774f,
                                     -0.45918849f,    -1.15110683f,   -1};
static const float EXP2_f32[] = {0.00132647498f, 0.00967152061f, 0.0555073376f, 0.24022242f, 0.693146978f, 1};
#else
static const double SMALLEST_NORMAL_f64 = 0x1p-1022, EXP_LOW_f64 = -746, EXP_HIGH_f64 = 710;
static const double SATURATED_f64 = 40, ERF_SATURATED_f64 = 6, REDUCIBLE_f64 = 0x1p30;
static const double LN2_f64[] = {0x1.62e42fefa2p-1, 7.371002565167799e-13};
static const double HALF_PI_f64[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
static const double EXPM1_f64[] = {2.0875431115986932e-9,
                                   2.5108985796173494e-8,
                                   2.7557402278451927e-7,
                                   2.7557244366120028e-6,
                                   2.48015871730644e-5,
                                   0.00019841269885960316,
                                   0.0013888888888962004,
                                   0.0083333333333217,
                                   0.04166666666666651,
                                   0.16666666666666677,
                                   0.5};
static const double LOG_f64[] = {0.14795996534967976, 0.15314047208082016, 0.1818356439703204, 0.2222219857318221,
                                 0.2857142874237114,  0.39999999999414854, 0.6666666666666734};
static const double SIN_f64[] = {1.589469613604234e-10,   -2.5050722886567774e-8, 2.755731347383821e-6,
                                 -0.00019841269829201148, 0.008333333333321686,   -0.1666666666666663};
static const double COS_f64[] = {-1.1352993919850919e-11,
                                 2.0875578237829496e-9,
                                 -2.755731310392345e-7,
                                 2.480158728411985e-5,
                                 -0.0013888888888862222,
                                 0.04166666666666648,
                                 -0.5};
static const double COTH_f64[] = {1.7748859929344807e-9,  -2.175432844848157e-8, 2.190077453220605e-7,
                                  -2.1643205599822168e-6, 2.1377781925897676e-5, -0.0002116402094934518,
                                  0.002116402116250592,   -0.022222222222216974, 0.33333333333333326};
static const double ERF_f64[] = {-7.801206828419116e-10, 1.3722984763845902e-8,  -1.6209177579375208e-7,
                                 1.64475178510626e-6,    -1.4924744673218898e-5, 0.00012055295320760416,
                                 -0.0008548325989696137, 0.005223977607423227,   -0.026866170643276156,
                                 0.11283791670945252,    -0.3761263890318355,    0.12837916709551256};
static const double LOG_ERFC_f64[] = {1.4139844360615375e-11, -3.025318056800426e-10, 2.7066204349810814e-9,
                                      -1.1463790812685062e-8, 3.6166293926075777e-10, 3.1356116179756023e-7,
                                      -2.2812494276594902e-6, 9.821171467861629e-6,   -2.7308273158607407e-5,
                                      2.6353576207322897e-5,  0.0002372953942581217,  -0.001977895978128983,
                                      0.01003382434225586,    -0.04156109794620227,   -0.8431072563632128,
                                      -2.6389675142347055,    -1.8496055099332485};
static const double ATAN_f64[] = {-0.019174543572021332, 0.03922974453661223,  -0.05085383488842831,
                                  0.058581362519061465,  -0.06664509989818045, 0.07692183087342026,
                                  -0.0909090457366906,   0.11111111015146714,  -0.1428571428466518,
                                  0.19999999999995513,   -0.3333333333333333};
#endif

#define FRACTION_BITS (BITS == 32 ? 23 : 52)
#define BIAS (BITS == 32 ? 127 : 1023)
#define POLY(c, x) OF(horner)(c, sizeof c / sizeof *c, x)
INLINE VEC OF(horner)(const NUM* c, int count, VEC x) {
  VEC sum = OF(splat)(c[0]);
#pragma GCC unroll 16
  for (int i = 1; i < count; ++i) sum = OF(fma)(sum, x, OF(splat)(c[i]));
  return sum;
}

// Adding WHOLE rounds a small number to an integer, and leaves that in the low bits of the sum.
#define WHOLE ((NUM)(3LL << (FRACTION_BITS - 1)))
#define ONE_BIT ((NUM)1 / (1LL << FRACTION_BITS))
INLINE VEC OF(from_exponent)(UINTS biased) { return (VEC)(biased << FRACTION_BITS); }

// Finds q and k with exp(x) = (1 + q) 2^k. The low bits of `biased` get k + bias.
INLINE VEC OF(exp_parts)(VEC x, int bias, UINTS* biased) {
  VEC sum = OF(fma)(x, OF(splat)(1.4426950408889634), OF(splat)(WHOLE + bias));
  VEC k = sum - (WHOLE + bias);
  VEC r = OF(fma)(k, OF(splat)(-OF(LN2)[1]), OF(fma)(k, OF(splat)(-OF(LN2)[0]), x));
  *biased = (UINTS)sum;
  return OF(fma)(POLY(OF(EXPM1), r), r * r, r);
}
INLINE VEC OF(exp)(VEC x) {
  UINTS biased;
  VEC q = OF(exp_parts)(OF(min)(OF(splat)(OF(EXP_HIGH)), OF(max)(OF(splat)(OF(EXP_LOW)), x)), 2 * BIAS, &biased);
  // In two factors, since 2^k itself may be out of range.
  VEC first = OF(from_exponent)(biased >> 1);
  return OF(fma)(q, first, first) * OF(from_exponent)(biased - (biased >> 1));
}
INLINE VEC OF(scaled_exp)(VEC x) {
  UINTS biased;
  VEC q = OF(exp_parts)(x, BIAS + 64, &biased);
  VEC scale = OF(from_exponent)(biased);
  return (VEC)((INTS)OF(fma)(q, scale, scale) & ~(INTS)(x < OF(EXP_LOW)));
}
INLINE VEC OF(expm1)(VEC x) {
  UINTS biased;
  VEC q = OF(exp_parts)(OF(min)(OF(splat)(OF(EXP_HIGH)), OF(max)(OF(splat)(-OF(SATURATED)), x)), BIAS - 1, &biased);
  VEC half_scale = OF(from_exponent)(biased);
  VEC half = OF(fma)(q, half_scale, half_scale - (NUM)0.5);
  return OF(blend)((INTS)(OF(fabs)(x) < ONE_BIT / 4), x, half + half);
}
// With |x| = h + k ln 4 and h coth h = 1 + c, exp(2 |x|) is 16^k (1 + c + h) / (1 + c - h). The result is a small step
// down from |x| where k is 0, and from 1 elsewhere, so that x - tanh(x) and 1 - tanh(x) keep their digits.
INLINE VEC OF(tanh)(VEC x) {
  VEC size = OF(min)(OF(splat)(OF(SATURATED) / 2), OF(fabs)(x)), one = OF(splat)(1);
  VEC sum = OF(fma)(size, OF(splat)(0.7213475204444817), OF(splat)(WHOLE)), k = sum - WHOLE;
  VEC h = OF(fma)(k, OF(splat)(-1.3862943611198906), size);
  VEC c = POLY(OF(COTH), h * h) * (h * h), below = c + 1 - h;
  VEC both = OF(fma)((VEC)(((UINTS)sum << (FRACTION_BITS + 2)) + (UINTS)one), c + 1 + h, below);
  VEC half_step = OF(blend)((INTS)(k == 0), h * c, below) / both;
  return (VEC)((INTS)OF(fma)(half_step, OF(splat)(-2), OF(blend)((INTS)(k == 0), h, one)) | OF(sign_bit)(x));
}
INLINE VEC OF(erf)(VEC x) {
  UINTS biased;
  VEC size = OF(min)(OF(splat)(OF(ERF_SATURATED)), OF(fabs)(x));
  VEC near = OF(fma)(POLY(OF(ERF), size * size), size, size);
  VEC q = OF(exp_parts)(POLY(OF(LOG_ERFC), size - 1), BIAS, &biased);
  VEC scale = OF(from_exponent)(biased);
  return (VEC)((INTS)OF(blend)((INTS)(size >= 1), 1 - OF(fma)(q, scale, scale), near) | OF(sign_bit)(x));
}

// For x <= 0, and quicker than exp. Results below the normal range become zero.
INLINE VEC OF(exp_of_negative)(VEC x) {
  UINTS biased;
  VEC q = OF(exp_parts)(OF(max)(OF(splat)(BITS == 32 ? -88 : -709), x), BIAS, &biased);
  VEC scale = OF(from_exponent)(biased);
  return OF(fma)(q, scale, scale);
}
INLINE VEC OF(sigmoid)(VEC x) {
  VEC small = OF(exp_of_negative)(-OF(fabs)(x));
  return OF(blend)((INTS)(x < 0), small, OF(splat)(1)) / (small + 1);
}
INLINE VEC OF(gelu_tanh)(VEC x) {
  VEC twice = x * OF(fma)(x * x, OF(splat)(0.07135481627260025), OF(splat)(1.5957691216057308));
  INTS is_cut = (INTS)(twice < OF(splat)(BITS == 32 ? -17.32868 : -37.42995));  // past that, eager's tanh rounds to -1
  return x * (VEC)((INTS)OF(sigmoid)(twice) & ~is_cut);
}
INLINE VEC OF(gelu)(VEC x) {
#if BITS == 32
  // From log2 of the normal distribution's tail, with one polynomial where erf takes two.
  VEC size = OF(fabs)(x), exponent = POLY(LOG_TAIL_f32, size), rounded = exponent + (WHOLE + BIAS);
  VEC tail = POLY(EXP2_f32, exponent - (rounded - (WHOLE + BIAS))) * OF(from_exponent)((UINTS)rounded);
  VEC cut = (VEC)((INTS)tail & (INTS)(size < 5.5426f));  // past that, eager's erf rounds to 1
  return x * OF(blend)((INTS)(x < 0), cut, 1 - cut);
#else
  return x * 0.5 * (OF(erf)(x * 0.7071067811865476) + 1);
#endif
}

// Past tan(pi/8) and tan(3 pi/8), the angle is measured from pi/4 and from pi/2.
INLINE VEC OF(atan)(VEC x) {
  VEC size = OF(fabs)(x), one = OF(splat)(1);
  INTS is_middle = (INTS)(size > (NUM)0.41421356237309503), is_steep = (INTS)(size > (NUM)2.414213562373095);
  VEC t = OF(blend)(is_steep, -one, OF(blend)(is_middle, size - 1, size)) /
          OF(blend)(is_steep, size, OF(blend)(is_middle, size + 1, one));
  VEC eighths = (VEC)(is_middle & (INTS)one) + (VEC)(is_steep & (INTS)one);
  VEC rest = OF(fma)(POLY(OF(ATAN), t * t), t * t * t, t);
  return OF(copysign)(OF(fma)(eighths, OF(splat)(0.7853981633974483), rest), x);
}

// Finds k and returns log(m), where x = m 2^k and m is between sqrt(1/2) and sqrt(2).
INLINE VEC OF(log_parts)(VEC x, VEC* k) {
  INTS subnormal = (INTS)(x < OF(SMALLEST_NORMAL));
  UINTS low = (UINTS)OF(splat)(0.7071067811865476), one = (UINTS)OF(splat)(1);
  UINTS shifted = (UINTS)OF(blend)(subnormal, x * (NUM)0x1p60, x) + (one - low);
  UINTS biased = shifted >> FRACTION_BITS;
  VEC f = (VEC)(shifted - (biased << FRACTION_BITS) + low) - 1;
  *k = (VEC)(biased | (UINTS)OF(splat)(WHOLE)) - (WHOLE + BIAS) - (VEC)(subnormal & (INTS)OF(splat)(60));
  VEC s = f / (f + 2);  // log(m) = 2 atanh(s), and 2 s = f - s f
  return OF(fma)(s, OF(fma)(POLY(OF(LOG), s * s), s * s, -f), f);
}
INLINE VEC OF(log_edges)(VEC x, VEC ordinary) {
  VEC infinity = OF(splat)(__builtin_inf());
  VEC edge = OF(blend)((INTS)(x == 0), -infinity, (VEC)((INTS)x | (INTS)(x < 0)));
  return OF(blend)((INTS)(x > 0) & (INTS)(x < infinity), ordinary, edge);
}
INLINE VEC OF(add_octaves)(VEC k, VEC rest) {
  return OF(fma)(k, OF(splat)(OF(LN2)[0]), OF(fma)(k, OF(splat)(OF(LN2)[1]), rest));
}
INLINE VEC OF(log)(VEC x) {
  VEC k, rest = OF(log_parts)(x, &k);
  return OF(log_edges)(x, OF(add_octaves)(k, rest));
}
INLINE VEC OF(log2)(VEC x) {
  VEC k, rest = OF(log_parts)(x, &k);
  return OF(log_edges)(x, OF(fma)(rest, OF(splat)(1.4426950408889634), k));
}
INLINE VEC OF(log1p)(VEC x) {
  VEC sum = x + 1, k, rest = OF(log_parts)(sum, &k);
  VEC lost = (x - (sum - 1)) / sum;
  return OF(blend)((INTS)(x == 0), x, OF(log_edges)(sum, OF(add_octaves)(k, rest + lost)));
}

// sin(x + quarters pi/2). Large arguments need more digits of pi than three terms hold, and go to libm. Its
// double functions, rounded, give eager's floats more often than its float ones do.
static __attribute__((noinline, unused)) VEC OF(sine_by_lane)(VEC x, int quarters, VEC found, NUM limit) {
  EACH_LANE if (LIBM(fabs)(x[lane]) > limit) {
    found[lane] = (NUM)(quarters ? LIBM_64(cos)(x[lane]) : LIBM_64(sin)(x[lane]));
  }
  return found;
}
INLINE VEC OF(sine)(VEC x, int quarters) {
#ifdef FMA_ROUNDS_TWICE
  const NUM limit = 0.785;
#else
  const NUM limit = OF(REDUCIBLE);
#endif
  VEC sum = OF(fma)(x, OF(splat)(0.6366197723675814), OF(splat)(WHOLE));
  VEC n = sum - WHOLE;
  VEC r = OF(fma)(n, OF(splat)(-OF(HALF_PI)[0]), x);
  r = OF(fma)(n, OF(splat)(-OF(HALF_PI)[2]), OF(fma)(n, OF(splat)(-OF(HALF_PI)[1]), r));
  VEC sine = OF(fma)(POLY(OF(SIN), r * r), r * r * r, r);
  VEC cosine = OF(fma)(POLY(OF(COS), r * r), r * r, OF(splat)(1));
  UINTS quadrant = (UINTS)sum + quarters;
  VEC found = OF(blend)(-(INTS)(quadrant & 1), cosine, sine);
  found = (VEC)((UINTS)found ^ quadrant >> 1 << (8 * sizeof(NUM) - 1));
  if (__builtin_expect(any(convert(OF(fabs)(x) > limit, mask)), 0)) return OF(sine_by_lane)(x, quarters, found, limit);
  return found;
}
INLINE VEC OF(sin)(VEC x) { return OF(blend)((INTS)(x == 0), x, OF(sine)(x, 0)); }
INLINE VEC OF(cos)(VEC x) { return OF(sine)(x, 1); }

static __attribute__((noinline, unused)) VEC OF(fmod_by_lane)(VEC a, VEC b) {
  EACH_LANE a[lane] = LIBM(fmod)(a[lane], b[lane]);
  return a;
}
INLINE VEC OF(fmod)(VEC a, VEC b) {
#ifndef FMA_ROUNDS_TWICE
  // While the quotient is a small integer, the remainder is exact. The division may have rounded up to it.
  VEC divisor = OF(fabs)(b), quotient = OF(trunc)(OF(fabs)(a) / divisor);
  VEC rest = OF(fma)(-quotient, divisor, OF(fabs)(a));
  if (!any(convert((quotient * ONE_BIT >= 1) | (rest != rest), mask))) {
    return OF(copysign)(OF(blend)((INTS)(rest < 0), rest + divisor, rest), a);
  }
#endif
  return OF(fmod_by_lane)(a, b);
}

#if BITS == 64
INLINE f64 pow_f64(f64 x, f64 y) {
  EACH_LANE x[lane] = __builtin_pow(x[lane], y[lane]);
  return x;
}
#endif
#if BITS == 64 && defined(SINGLE_POWER)
static __attribute__((noinline)) f32 pow_by_lane_f32(f32 x, f32 y) {
  EACH_LANE x[lane] = __builtin_powf(x[lane], y[lane]);
  return x;
}
INLINE f32 pow_f32(f32 x, f32 y) {
  // Doubles have digits to spare for what exp magnifies.
  f64 exponent = convert(y, f64) * log_f64(convert(fabs_f32(x), f64));
  f32 size = convert(exp_f64(exponent), f32);
  if (any((mask)(exponent - exponent != 0))) return pow_by_lane_f32(x, y);
  i32 whole = trunc_f32(y) == y, odd = whole & (trunc_f32(y * 0.5f) * 2 != y);
  return (f32)((i32)size | (odd & sign_bit_f32(x)) | ((x < 0) & ~whole));
}
#endif
