// The routines of one element, whose FAMILY and BITS are defined. They do what kernels/render.cpp writes.
struct OF(Routines) {
#if IS_FLOAT
  using Wrapping = VEC;
#else
  using Wrapping = UINTS;
#endif
  INLINE VEC add(VEC a, VEC b) { return (VEC)((Wrapping)a + (Wrapping)b); }
  INLINE VEC subtract(VEC a, VEC b) { return (VEC)((Wrapping)a - (Wrapping)b); }
  INLINE VEC multiply(VEC a, VEC b) { return (VEC)((Wrapping)a * (Wrapping)b); }
  INLINE VEC divide(VEC a, VEC b) { return a / b; }
  INLINE VEC negate(VEC a) { return (VEC)(-(Wrapping)a); }
  INLINE mask equal(VEC a, VEC b) { return convert(a == b, mask); }
  INLINE mask not_equal(VEC a, VEC b) { return convert(a != b, mask); }
  INLINE mask less(VEC a, VEC b) { return convert(a < b, mask); }
  INLINE mask less_or_equal(VEC a, VEC b) { return convert(a <= b, mask); }
  template <typename To>
  INLINE To converted(VEC a) {
    return convert(a, To);
  }
#if !IS_FLOAT
  INLINE VEC remainder(VEC a, VEC b) { return a % b; }
  INLINE VEC both(VEC a, VEC b) { return a & b; }
  INLINE VEC either(VEC a, VEC b) { return a | b; }
  INLINE VEC just_one(VEC a, VEC b) { return a ^ b; }
#endif

  static Routine conversion(Element to) {
#if WIDEST_BITS == 64
    if (to == Element::I64) return Map<converted<i64>>::run;
    if (to == Element::F64) return Map<converted<f64>>::run;
#endif
    return to == Element::I32 ? Map<converted<i32>>::run : Map<converted<f32>>::run;
  }

  static Routine arithmetic(Op op, Element result) {
    switch (op) {
      case Op::Convert: return conversion(result);
      case Op::Select: return Map<OF(select)>::run;
      case Op::Add: return Map<add>::run;
      case Op::Sub: return Map<subtract>::run;
      case Op::Mul: return Map<multiply>::run;
      case Op::Div: return Map<divide>::run;
      case Op::Neg: return Map<negate>::run;
      case Op::Equal: return Map<equal>::run;
      case Op::NotEqual: return Map<not_equal>::run;
      case Op::Less: return Map<less>::run;
      case Op::LessEqual: return Map<less_or_equal>::run;
      case Op::Max: return Map<OF(max)>::run;
      case Op::Min: return Map<OF(min)>::run;
#if IS_FLOAT
      case Op::Rem: return Map<OF(fmod)>::run;
      case Op::Maximum: return Map<OF(maximum)>::run;
      case Op::Minimum: return Map<OF(minimum)>::run;
      case Op::Fma: return Map<OF(fma)>::run;
      case Op::Abs: return Map<OF(fabs)>::run;
      case Op::CopySign: return Map<OF(copysign)>::run;
      case Op::Floor: return Map<OF(floor)>::run;
      case Op::Ceil: return Map<OF(ceil)>::run;
      case Op::Trunc: return Map<OF(trunc)>::run;
      case Op::Round: return Map<OF(rint)>::run;
      case Op::Sqrt: return Map<OF(sqrt)>::run;
      case Op::Exp: return Map<OF(exp)>::run;
      case Op::ScaledExp: return Map<OF(scaled_exp)>::run;
      case Op::Expm1: return Map<OF(expm1)>::run;
      case Op::Log: return Map<OF(log)>::run;
      case Op::Log1p: return Map<OF(log1p)>::run;
      case Op::Log2: return Map<OF(log2)>::run;
      case Op::Sin: return Map<OF(sin)>::run;
      case Op::Cos: return Map<OF(cos)>::run;
      case Op::Tanh: return Map<OF(tanh)>::run;
      case Op::Erf: return Map<OF(erf)>::run;
      case Op::Atan: return Map<OF(atan)>::run;
      case Op::Gelu: return Map<OF(gelu)>::run;
      case Op::GeluTanh: return Map<OF(gelu_tanh)>::run;
#if WIDEST_BITS == 64
      case Op::Pow: return Map<OF(pow)>::run;
#endif
#else
      case Op::Rem: return Map<remainder>::run;
      case Op::And: return Map<both>::run;
      case Op::Or: return Map<either>::run;
      case Op::Xor: return Map<just_one>::run;
#endif
      default: return nullptr;
    }
  }

  static Routine fold(Op combine, Folding folding) {
    switch (combine) {
      case Op::Mul: return Fold<VEC, INTS, multiply>::routine(folding);
      case Op::Max: return Fold<VEC, INTS, OF(max)>::routine(folding);
      case Op::Min: return Fold<VEC, INTS, OF(min)>::routine(folding);
#if IS_FLOAT
      case Op::Add: return Fold<VEC, INTS, add, OF(sum_of_few)>::routine(folding);
      case Op::Maximum: return Fold<VEC, INTS, OF(maximum)>::routine(folding);
      case Op::Minimum: return Fold<VEC, INTS, OF(minimum)>::routine(folding);
#else
      case Op::Add: return Fold<VEC, INTS, add>::routine(folding);
      case Op::And: return Fold<VEC, INTS, both>::routine(folding);
      case Op::Or: return Fold<VEC, INTS, either>::routine(folding);
#endif
      default: return nullptr;
    }
  }

  static void splat(Number number, char* vector) { write(vector, spread<VEC>(number)); }
};
