#include "values/narrow_weight.h"

#include <ATen/ops/cat.h>
#include <c10/util/accumulate.h>

#include "system/integers.h"
#include "values/internal.h"

namespace torchscribe {

std::optional<Precision> find_narrow_precision(std::string_view name) {
  for (const Precision precision : {Precision::Bfloat16, Precision::Int8, Precision::Int4}) {
    if (name == layout_of(precision).name) return precision;
  }
  return std::nullopt;
}

NarrowWeight NarrowWeight::from(Args in) {
  const auto require = [](bool holds) {
    if (holds) return;
    values::fail(ErrorKind::RuntimeError, "a narrow weight has been replaced with a tensor of another dtype or shape. ",
                 "Give new weights to the original, and freeze that again.");
  };
  require(in[0].is_tensor() && in[1].is_str() && in[2].is_sequence() && in[3].is(Kind::Dtype) && in[4].is_bool());
  const std::optional<Precision> precision = find_narrow_precision(in[1].as_str());
  require(precision.has_value());
  NarrowWeight weight{in[0].as_tensor(), *precision, {}, in[3].as_dtype(), in[4].as_bool()};
  double elements = 1;
  for (const Value& size : in[2].as_sequence().items) {
    require(size.is_int() && size.as_int() > 0 && (elements *= size.as_int()) < 1e15);
    weight.sizes.push_back(size.as_int());
  }
  require(weight.sizes.size() == 2 || (weight.sizes.size() > 2 && !weight.transposed));
  require(weight.bytes.scalar_type() == c10::kByte && weight.bytes.sizes() == weight.sizes_of_bytes());
  return weight;
}

std::vector<Value> NarrowWeight::description() const {
  return {Value(std::string(layout_of(precision).name)), values::tuple_of(sizes), dtype, transposed};
}

std::string NarrowWeight::key() const {
  return c10::str(bytes.const_data_ptr(), layout_of(precision).name, c10::IntArrayRef(sizes), dtype, transposed);
}

int64_t NarrowWeight::depth() const { return c10::multiply_integers(sizes.begin() + 1, sizes.end()); }

std::vector<int64_t> NarrowWeight::sizes_of_bytes() const {
  return {divide_up(columns(), kNarrowColumns), divide_up(depth(), kNarrowDepth), layout_of(precision).bytes};
}

at::Tensor NarrowWeight::widen() const {
  const BlockLayout& layout = layout_of(precision);
  const int64_t panels = bytes.size(0), blocks = bytes.size(1);
  // A copy is aligned, wherever a file put the bytes.
  const auto as_floats = [](const at::Tensor& part) {
    return part.clone(at::MemoryFormat::Contiguous).view(c10::kBFloat16).to(c10::kFloat);
  };
  at::Tensor values = bytes.slice(2, layout.scale_bytes)
                          .reshape({panels, blocks, layout.words, kNarrowColumns, 4})
                          .permute({0, 3, 1, 2, 4});
  if (precision == Precision::Bfloat16) {
    values = as_floats(values);
  } else {
    if (precision == Precision::Int4) values = at::cat({values.bitwise_and(15), values.bitwise_right_shift(4)}, -1);
    const at::Tensor scales = as_floats(bytes.slice(2, 0, layout.scale_bytes)).transpose(1, 2).unsqueeze(-1);
    values = values.reshape({panels, kNarrowColumns, blocks, kNarrowDepth}).to(c10::kFloat);
    values.sub_(layout.zero_point).mul_(scales);
  }
  values = values.reshape({panels * kNarrowColumns, -1}).slice(0, 0, columns()).slice(1, 0, depth());
  return (transposed ? values.t() : values.reshape(sizes)).to(dtype).contiguous();
}

namespace values {

Rows narrow_weight_rows() {
  static constexpr Primitive kRows[] = {
      {kWiden, 5, 5, 1, kReadsTensorData | kReadsTensorMetadata | kReadsModes | kFresh | kRaisesShapeError,
       [](Args in) -> Value { return NarrowWeight::from(in).widen(); }}};
  return kRows;
}

}  // namespace values
}  // namespace torchscribe
