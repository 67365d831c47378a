#include "layers/weights.h"

#include "layers/plain.h"

namespace torchscribe::layers {

std::optional<Weights::Source> Weights::Source::of(const Variable& variable, bool by_rows) {
  if (const auto& narrow = variable.narrow) {
    return narrow->sizes.size() == 2 && narrow->transposed != by_rows ? std::optional(Source{.narrow = narrow})
                                                                      : std::nullopt;
  }
  const at::Tensor* matrix = stand_in::plain_tensor(variable.constant);
  if (!matrix || !is_layer_float(matrix->scalar_type()) || matrix->dim() != 2) return std::nullopt;
  return Source{by_rows ? *matrix : matrix->t()};
}

Precision Weights::Source::precision() const {
  return narrow ? narrow->precision : dtype() == c10::kBFloat16 ? Precision::Bfloat16 : Precision::Float32;
}

std::string Weights::Source::key() const {
  std::string key = "linear:" + (narrow ? narrow->key() : c10::toString(dtype()));
  for (const at::Tensor& tensor : {matrix, bias}) {
    if (tensor.defined()) key += c10::str(tensor.const_data_ptr(), tensor.sizes(), tensor.strides());
  }
  return key;
}

const dense::PackedMatrix& Weights::packed(c10::ScalarType dtype) const {
  Packing& packing = packings_[dtype == c10::kFloat ? 0 : dtype == c10::kBFloat16 ? 1 : 2];
  std::call_once(packing.once, [&] { packing.matrix.emplace(pack(dtype)); });
  return *packing.matrix;
}

dense::PackedMatrix Weights::pack(c10::ScalarType dtype) const {
  const auto rounded = [&](const at::Tensor& tensor) { return tensor.to(dtype).to(c10::kFloat); };
  const at::Tensor floats = source_.bias.defined() ? rounded(source_.bias).contiguous() : at::Tensor();
  const float* bias = floats.defined() ? floats.const_data_ptr<float>() : nullptr;
  const int64_t depth = source_.depth(), columns = source_.columns();
  if (source_.narrow) return {source_.narrow->bytes, source_.precision(), depth, columns, bias};
  if (dtype == c10::kBFloat16) {
    const at::Tensor bytes = dense::narrow_matrix(source_.matrix, Precision::Bfloat16);
    if (bytes.defined()) return {bytes, Precision::Bfloat16, depth, columns, bias};
  }
  const at::Tensor matrix = rounded(source_.matrix);
  return {matrix.const_data_ptr<float>(), depth, columns, matrix.stride(1), matrix.stride(0), bias};
}

}  // namespace torchscribe::layers
