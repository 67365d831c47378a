// Vector math for generated C, within 4 ulp and with the NaNs, infinities and signed zeros of libm.
// Each polynomial is a minimax fit, weighted by its share of the final result, with its highest power first.
#include "kernels/c_prelude.h"
#include "kernels/render.h"

namespace torchscribe::kernels {
namespace {

constexpr std::string_view kSingleConstants = R"(
#define FRACTION_BITS_f32 23
#define BIAS_f32 127
#define SMALLEST_NORMAL_f32 0x1p-126f
#define EXP_LOW_f32 -104.0f
#define EXP_HIGH_f32 89.0f
#define SATURATED_f32 20.0f
#define ERF_SATURATED_f32 4.0f
#define REDUCIBLE_f32 0x1p16f
static const float LN2_f32[] = {0x1.62e4p-1f, 1.42860682e-6f};
static const float HALF_PI_f32[] = {0x1.921fb6p0f, -0x1.777a5cp-25f, -0x1.ee59dap-50f};
static const float EXPM1_f32[] = {0.00138827561f, 0.00836652553f, 0.0416671962f, 0.166665436f, 0.499999982f};
static const float LOG_f32[] = {0.298717939f, 0.399775398f, 0.666667764f};
static const float SIN_f32[] = {-0.000195130559f, 0.00833214762f, -0.166666545f};
static const float COS_f32[] = {2.43850657e-5f, -0.00138867076f, 0.0416666216f, -0.5f};
static const float ERF_f32[] = {
    7.88913715e-5f, -0.000802084592f, 0.00518953577f, -0.0268544447f, 0.112836002f, -0.376126271f, 0.128379166f};
static const float LOG_ERFC_f32[] = {
    0.000185570942f, -0.00182615317f, 0.00989088105f, -0.0415006838f, -0.843118337f, -2.63896682f, -1.84960552f};
)";

constexpr std::string_view kDoubleConstants = R"(
#define FRACTION_BITS_f64 52
#define BIAS_f64 1023
#define SMALLEST_NORMAL_f64 0x1p-1022
#define EXP_LOW_f64 -746.0
#define EXP_HIGH_f64 710.0
#define SATURATED_f64 40.0
#define ERF_SATURATED_f64 6.0
#define REDUCIBLE_f64 0x1p30
static const double LN2_f64[] = {0x1.62e42fefa2p-1, 7.371002565167799e-13};
static const double HALF_PI_f64[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
static const double EXPM1_f64[] = {
    2.0875431115986932e-9, 2.5108985796173494e-8, 2.7557402278451927e-7, 2.7557244366120028e-6, 2.48015871730644e-5,
    0.00019841269885960316, 0.0013888888888962004, 0.0083333333333217, 0.04166666666666651, 0.16666666666666677, 0.5};
static const double LOG_f64[] = {
    0.14795996534967976, 0.15314047208082016, 0.1818356439703204, 0.2222219857318221, 0.2857142874237114,
    0.39999999999414854, 0.6666666666666734};
static const double SIN_f64[] = {
    1.589469613604234e-10, -2.5050722886567774e-8, 2.755731347383821e-6, -0.00019841269829201148,
    0.008333333333321686, -0.1666666666666663};
static const double COS_f64[] = {
    -1.1352993919850919e-11, 2.0875578237829496e-9, -2.755731310392345e-7, 2.480158728411985e-5,
    -0.0013888888888862222, 0.04166666666666648, -0.5};
static const double ERF_f64[] = {
    -7.801206828419116e-10, 1.3722984763845902e-8, -1.6209177579375208e-7, 1.64475178510626e-6,
    -1.4924744673218898e-5, 0.00012055295320760416, -0.0008548325989696137, 0.005223977607423227,
    -0.026866170643276156, 0.11283791670945252, -0.3761263890318355, 0.12837916709551256};
static const double LOG_ERFC_f64[] = {
    1.4139844360615375e-11, -3.025318056800426e-10, 2.7066204349810814e-9, -1.1463790812685062e-8,
    3.6166293926075777e-10, 3.1356116179756023e-7, -2.2812494276594902e-6, 9.821171467861629e-6,
    -2.7308273158607407e-5, 2.6353576207322897e-5, 0.0002372953942581217, -0.001977895978128983, 0.01003382434225586,
    -0.04156109794620227, -0.8431072563632128, -2.6389675142347055, -1.8496055099332485};
)";

// {0}: the element; {1}: its C type; {2} and {3}: the signed and unsigned integers of its width; {4}: libm's suffix.
constexpr std::string_view kFunctions = R"(#define POLY_{0}(c, x) horner_{0}(c, sizeof c / sizeof *c, x)
INLINE {0} horner_{0}(const {1}* c, int count, {0} x) {
  {0} sum = splat_{0}(c[0]);
#pragma GCC unroll 16
  for (int i = 1; i < count; ++i) sum = fma_{0}(sum, x, splat_{0}(c[i]));
  return sum;
}

/* Adding WHOLE rounds a small number to an integer, and leaves that in the low bits of the sum. */
#define WHOLE_{0} (({1})(3LL << (FRACTION_BITS_{0} - 1)))
#define ONE_BIT_{0} (({1})1 / (1LL << FRACTION_BITS_{0}))
INLINE {0} from_exponent_{0}({3} biased) { return ({0})(biased << FRACTION_BITS_{0}); }

/* Finds q and k with exp(x) = (1 + q) 2^k. The low bits of `biased` get k + bias. */
INLINE {0} exp_parts_{0}({0} x, int bias, {3}* biased) {
  {0} sum = fma_{0}(x, splat_{0}(1.4426950408889634), splat_{0}(WHOLE_{0} + bias));
  {0} k = sum - (WHOLE_{0} + bias);
  {0} r = fma_{0}(k, splat_{0}(-LN2_{0}[1]), fma_{0}(k, splat_{0}(-LN2_{0}[0]), x));
  *biased = ({3})sum;
  return fma_{0}(POLY_{0}(EXPM1_{0}, r), r * r, r);
}
INLINE {0} exp_{0}({0} x) {
  {3} biased;
  {0} q = exp_parts_{0}(min_{0}(splat_{0}(EXP_HIGH_{0}), max_{0}(splat_{0}(EXP_LOW_{0}), x)), 2 * BIAS_{0}, &biased);
  /* In two factors, since 2^k itself may be out of range. */
  {0} first = from_exponent_{0}(biased >> 1);
  return fma_{0}(q, first, first) * from_exponent_{0}(biased - (biased >> 1));
}
INLINE {0} scaled_exp_{0}({0} x) {
  {3} biased;
  {0} q = exp_parts_{0}(x, BIAS_{0} + 64, &biased);
  {0} scale = from_exponent_{0}(biased);
  return ({0})(({2})fma_{0}(q, scale, scale) & ~({2})(x < EXP_LOW_{0}));
}
INLINE {0} expm1_{0}({0} x) {
  {3} biased;
  {0} q = exp_parts_{0}(min_{0}(splat_{0}(EXP_HIGH_{0}), max_{0}(splat_{0}(-SATURATED_{0}), x)), BIAS_{0} - 1, &biased);
  {0} half_scale = from_exponent_{0}(biased);
  {0} half = fma_{0}(q, half_scale, half_scale - ({1})0.5);
  return blend_{0}(({2})(fabs_{0}(x) < ONE_BIT_{0} / 4), x, half + half);
}
INLINE {0} tanh_{0}({0} x) {
  {3} biased;
  {0} size = min_{0}(splat_{0}(SATURATED_{0} / 2), fabs_{0}(x));
  {0} q = exp_parts_{0}(size + size, BIAS_{0}, &biased);
  {0} scale = from_exponent_{0}(biased);
  {0} grown = fma_{0}(q, scale, scale - 1);
  return ({0})(({2})(grown / (grown + 2)) | sign_bit_{0}(x));
}
INLINE {0} erf_{0}({0} x) {
  {3} biased;
  {0} size = min_{0}(splat_{0}(ERF_SATURATED_{0}), fabs_{0}(x));
  {0} near = fma_{0}(POLY_{0}(ERF_{0}, size * size), size, size);
  {0} q = exp_parts_{0}(POLY_{0}(LOG_ERFC_{0}, size - 1), BIAS_{0}, &biased);
  {0} scale = from_exponent_{0}(biased);
  return ({0})(({2})blend_{0}(({2})(size >= 1), 1 - fma_{0}(q, scale, scale), near) | sign_bit_{0}(x));
}

/* Finds k and returns log(m), where x = m 2^k and m is between sqrt(1/2) and sqrt(2). */
INLINE {0} log_parts_{0}({0} x, {0}* k) {
  {2} subnormal = ({2})(x < SMALLEST_NORMAL_{0});
  {3} low = ({3})splat_{0}(0.7071067811865476), one = ({3})splat_{0}(1);
  {3} shifted = ({3})blend_{0}(subnormal, x * ({1})0x1p60, x) + (one - low);
  {3} biased = shifted >> FRACTION_BITS_{0};
  {0} f = ({0})(shifted - (biased << FRACTION_BITS_{0}) + low) - 1;
  *k = ({0})(biased | ({3})splat_{0}(WHOLE_{0})) - (WHOLE_{0} + BIAS_{0}) - ({0})(subnormal & ({2})splat_{0}(60));
  {0} s = f / (f + 2);  /* log(m) = 2 atanh(s), and 2 s = f - s f */
  return fma_{0}(s, fma_{0}(POLY_{0}(LOG_{0}, s * s), s * s, -f), f);
}
INLINE {0} log_edges_{0}({0} x, {0} ordinary) {
  {0} infinity = splat_{0}(__builtin_inf());
  {0} edge = blend_{0}(({2})(x == 0), -infinity, ({0})(({2})x | ({2})(x < 0)));
  return blend_{0}(({2})(x > 0) & ({2})(x < infinity), ordinary, edge);
}
INLINE {0} add_octaves_{0}({0} k, {0} rest) {
  return fma_{0}(k, splat_{0}(LN2_{0}[0]), fma_{0}(k, splat_{0}(LN2_{0}[1]), rest));
}
INLINE {0} log_{0}({0} x) {
  {0} k, rest = log_parts_{0}(x, &k);
  return log_edges_{0}(x, add_octaves_{0}(k, rest));
}
INLINE {0} log2_{0}({0} x) {
  {0} k, rest = log_parts_{0}(x, &k);
  return log_edges_{0}(x, fma_{0}(rest, splat_{0}(1.4426950408889634), k));
}
INLINE {0} log1p_{0}({0} x) {
  {0} sum = x + 1, k, rest = log_parts_{0}(sum, &k);
  {0} lost = (x - (sum - 1)) / sum;
  return blend_{0}(({2})(x == 0), x, log_edges_{0}(sum, add_octaves_{0}(k, rest + lost)));
}

/* sin(x + quarters pi/2). Large arguments need more digits of pi than three terms hold, and go to libm. */
static __attribute__((noinline)) {0} sine_by_lane_{0}({0} x, int quarters, {0} found, {1} limit) {
  EACH_LANE if (__builtin_fabs{4}(x[lane]) > limit) {
    found[lane] = quarters ? __builtin_cos{4}(x[lane]) : __builtin_sin{4}(x[lane]);
  }
  return found;
}
INLINE {0} sine_{0}({0} x, int quarters) {
#ifdef FMA_ROUNDS_TWICE
  const {1} limit = 0.785;
#else
  const {1} limit = REDUCIBLE_{0};
#endif
  {0} sum = fma_{0}(x, splat_{0}(0.6366197723675814), splat_{0}(WHOLE_{0}));
  {0} n = sum - WHOLE_{0};
  {0} r = fma_{0}(n, splat_{0}(-HALF_PI_{0}[0]), x);
  r = fma_{0}(n, splat_{0}(-HALF_PI_{0}[2]), fma_{0}(n, splat_{0}(-HALF_PI_{0}[1]), r));
  {0} sine = fma_{0}(POLY_{0}(SIN_{0}, r * r), r * r * r, r);
  {0} cosine = fma_{0}(POLY_{0}(COS_{0}, r * r), r * r, splat_{0}(1));
  {3} quadrant = ({3})sum + quarters;
  {0} found = blend_{0}(-({2})(quadrant & 1), cosine, sine);
  found = ({0})(({3})found ^ quadrant >> 1 << (8 * sizeof({1}) - 1));
  if (__builtin_expect(any(convert(fabs_{0}(x) > limit, mask)), 0)) return sine_by_lane_{0}(x, quarters, found, limit);
  return found;
}
INLINE {0} sin_{0}({0} x) { return blend_{0}(({2})(x == 0), x, sine_{0}(x, 0)); }
INLINE {0} cos_{0}({0} x) { return sine_{0}(x, 1); }

static __attribute__((noinline)) {0} fmod_by_lane_{0}({0} a, {0} b) {
  EACH_LANE a[lane] = __builtin_fmod{4}(a[lane], b[lane]);
  return a;
}
INLINE {0} fmod_{0}({0} a, {0} b) {
#ifndef FMA_ROUNDS_TWICE
  /* While the quotient is a small integer, the remainder is exact. The division may have rounded up to it. */
  {0} divisor = fabs_{0}(b), quotient = trunc_{0}(fabs_{0}(a) / divisor);
  {0} rest = fma_{0}(-quotient, divisor, fabs_{0}(a));
  if (!any(convert((quotient * ONE_BIT_{0} >= 1) | (rest != rest), mask))) {
    return copysign_{0}(blend_{0}(({2})(rest < 0), rest + divisor, rest), a);
  }
#endif
  return fmod_by_lane_{0}(a, b);
}
)";

constexpr std::string_view kDoublePower = R"(
INLINE f64 pow_f64(f64 x, f64 y) { EACH_LANE x[lane] = __builtin_pow(x[lane], y[lane]); return x; }
)";

constexpr std::string_view kSinglePower = R"(
static __attribute__((noinline)) f32 pow_by_lane_f32(f32 x, f32 y) {
  EACH_LANE x[lane] = __builtin_powf(x[lane], y[lane]);
  return x;
}
INLINE f32 pow_f32(f32 x, f32 y) {
  /* Doubles have digits to spare for what exp magnifies. */
  f64 exponent = convert(y, f64) * log_f64(convert(fabs_f32(x), f64));
  f32 size = convert(exp_f64(exponent), f32);
  if (any((mask)(exponent - exponent != 0))) return pow_by_lane_f32(x, y);
  i32 whole = trunc_f32(y) == y, odd = whole & (trunc_f32(y * 0.5f) * 2 != y);
  return (f32)((i32)size | (odd & sign_bit_f32(x)) | ((x < 0) & ~whole));
}
)";

}  // namespace

std::string c_math(Element element) {
  if (element == Element::F32) {
    return std::string(kSingleConstants) + fill(kFunctions, {"f32", "float", "i32", "u32", "f"});
  }
  return std::string(kDoubleConstants) + fill(kFunctions, {"f64", "double", "i64", "u64", ""}).append(kDoublePower);
}

std::string c_single_power() { return std::string(kSinglePower); }

}  // namespace torchscribe::kernels
