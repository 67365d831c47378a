// Python numbers into tensors, and back out.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>

#include <limits>

#include "values/cuda_library.h"
#include "values/host.h"
#include "values/internal.h"

namespace torchscribe::values {
namespace {

using Complex = c10::complex<double>;

// Elements pass through the widest dtype of their category, which holds each Python number as it is.
c10::ScalarType widest_like(c10::ScalarType dtype) {
  if (dtype == at::kBool) return at::kBool;
  if (c10::isIntegralType(dtype, /*includeBool=*/false)) return at::kLong;
  return c10::isComplexType(dtype) ? at::kComplexDouble : at::kDouble;
}

// The sizes are those of the first item at each level; filling checks the others.
std::vector<int64_t> sizes_of(const Value& data) {
  constexpr size_t kMostDimensions = 128;
  std::vector<int64_t> sizes;
  for (const Value* level = &data; level->is_sequence(); level = &level->as_sequence().items[0]) {
    sizes.push_back(std::ssize(level->as_sequence().items));
    if (sizes.size() > kMostDimensions) fail(ValueError, "too many dimensions '", type_name(*level), "'");
    if (sizes.back() == 0) break;
  }
  return sizes;
}

int64_t integer_element(const Value& item, c10::ScalarType dtype) {
  if (dtype == at::kUInt64) {
    if (!item.is_integral()) fail(TypeError, "an integer is required");
    if (item.as_int() < 0) fail(OverflowError, "can't convert negative int to unsigned");
    return item.as_int();
  }
  int bits = 8 * static_cast<int>(c10::elementSize(dtype));
  bool is_signed = c10::isSignedType(dtype);
  int64_t largest = std::numeric_limits<int64_t>::max() >> (64 - bits - !is_signed);
  if (item.is_float()) {
    double number = item.as_float();
    double smallest = is_signed ? static_cast<double>(-largest - 1) : 0;
    if (number >= smallest && number <= static_cast<double>(largest) && number < 0x1p63) {
      return static_cast<int64_t>(number);
    }
  } else {
    // A negative int wraps around in an unsigned dtype.
    int64_t number = to_index(item);
    if (number >= -largest - is_signed && number <= largest) return number;
  }
  fail(RuntimeError, "value cannot be converted to type ", torch_name(dtype), " without overflow");
}

Complex complex_element(const Value& item) {
  Value number = item.is_tensor() ? sole_element(item.as_tensor()) : item;
  return number.is_number() ? Complex(number.as_complex()) : Complex(to_real(number));
}

bool bool_element(const Value& item) { return item.is_number() ? truth(item) : to_index(item) != 0; }

std::vector<Value> rows_of(const Value& level) {
  if (level.is_sequence()) return level.as_sequence().items;
  if (!level.is_tensor() || level.as_tensor().dim() == 0) fail(TypeError, "not a sequence");
  std::vector<at::Tensor> rows = level.as_tensor().unbind(0);
  return {rows.begin(), rows.end()};
}

template <class T, class Convert>
T* fill(T* out, const Value& level, at::IntArrayRef sizes, size_t dim, Convert convert) {
  if (dim == sizes.size()) {
    *out = convert(unwrap_enum(level));
    return out + 1;
  }
  std::vector<Value> rows = rows_of(level);
  if (std::ssize(rows) != sizes[dim]) {
    fail(ValueError, "expected sequence of length ", sizes[dim], " at dim ", dim, " (got ", rows.size(), ")");
  }
  for (const Value& row : rows) out = fill(out, row, sizes, dim + 1, convert);
  return out;
}

// Takes the data, dtype, device, and whether a tensor must be copied.
Value from_data(Args args) {
  const Value& data = args[0];
  c10::ScalarType dtype = args[1].is_none() ? infer_dtype(data) : to_dtype(args[1]);
  bool copy = args[3].as_bool() && data.is_tensor();
  at::Tensor source = data.is_tensor() ? data.as_tensor() : tensor_from_items(data, dtype);
  if (copy) source = source.detach();
  const c10::Device device = args[2].is_none() ? source.device() : to_device(args[2]);
  start_cuda(device);
  return source.to(device, dtype, /*non_blocking=*/false, copy);
}

Value element_value(bool element) { return element; }
Value element_value(int64_t element) { return element; }
Value element_value(double element) { return element; }
Value element_value(Complex element) { return static_cast<std::complex<double>>(element); }
Value element_value(uint64_t element) {
  if (element > std::numeric_limits<int64_t>::max()) fail_int_overflow();
  return static_cast<int64_t>(element);
}

template <class T>
Value nest(const T*& next, at::IntArrayRef sizes) {
  if (sizes.empty()) return element_value(*next++);
  DepthGuard guard("in tolist");
  std::vector<Value> rows;
  rows.reserve(sizes[0]);
  for (int64_t i = 0; i < sizes[0]; ++i) rows.push_back(nest(next, sizes.slice(1)));
  return Value::list(std::move(rows));
}

template <class T>
Value to_list_of(const at::Tensor& tensor) {
  at::Tensor dense =
      tensor.detach().to(at::kCPU).to(c10::CppTypeToScalarType<T>::value).resolve_conj().resolve_neg().contiguous();
  const T* next = static_cast<const T*>(dense.const_data_ptr());
  return nest(next, dense.sizes());
}

Value to_list(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized()) {
    fail(RuntimeError, "tolist() needs a plain, dense tensor");
  }
  if (tensor.scalar_type() == at::kUInt64) return to_list_of<uint64_t>(tensor);
  switch (widest_like(tensor.scalar_type())) {
    case at::kBool: return to_list_of<bool>(tensor);
    case at::kLong: return to_list_of<int64_t>(tensor);
    case at::kDouble: return to_list_of<double>(tensor);
    default: return to_list_of<Complex>(tensor);
  }
}

std::string element_text(const Value& element) {
  constexpr double kLargestPositional = 1e8;
  constexpr double kSmallestPositional = 1e-4;
  if (element.is_integral()) return repr(element);
  double size = std::abs(element.as_complex());
  if (size > kLargestPositional || (size < kSmallestPositional && size != 0)) return format_value(element, ".4e");
  return format_value(element, element.is_float() && size == std::floor(size) ? "#.0f" : ".4f");
}

std::string elements_text(const at::Tensor& tensor, bool shorten) {
  constexpr int64_t kEdgeItems = 3;
  if (tensor.dim() == 0) return element_text(from_scalar(tensor.item()));
  DepthGuard guard("while getting the repr of a tensor");
  std::string text = "[";
  int64_t length = tensor.size(0);
  for (int64_t i = 0; i < length; ++i) {
    if (i > 0) text += ", ";
    if (shorten && i == kEdgeItems && length > 2 * kEdgeItems) {
      text += "..., ";
      i = length - kEdgeItems;
    }
    text += elements_text(tensor.select(0, i), shorten);
  }
  return text + "]";
}

constexpr Primitive kRows[] = {
    {"tensor::from_data", 4, 4, 1, kReadsAll | kReadsModes | kFresh | kAliasesInput | kRaises, from_data},
    {"tensor::item", 1, 1, 1, kReadsTensors | kRaisesShapeError,
     [](Args args) { return from_scalar(args[0].as_tensor().item()); }},
    {"tensor::tolist", 1, 1, 1, kReadsTensors | kFresh | kRaisesShapeError,
     [](Args args) { return to_list(args[0].as_tensor()); }},
};

}  // namespace

Value from_scalar(const c10::Scalar& scalar) {
  if (scalar.isFloatingPoint()) return scalar.toDouble();
  if (scalar.isBoolean()) return scalar.toBool();
  if (scalar.isComplex()) return element_value(scalar.toComplexDouble());
  return scalar.type() == at::kUInt64 ? element_value(scalar.toUInt64()) : Value(scalar.toLong());
}

c10::Scalar to_scalar(const Value& number) {
  if (number.is_int()) return number.as_int();
  if (number.is_float()) return number.as_float();
  if (number.is_bool()) return number.as_bool();
  return Complex(number.as_complex());
}

Value sole_element(const at::Tensor& tensor) {
  if (tensor.numel() != 1) fail(ValueError, "only one element tensors can be converted to Python scalars");
  return from_scalar(tensor.item());
}

c10::ScalarType infer_dtype(const Value& given) {
  const Value& data = unwrap_enum(given);
  switch (data.kind()) {
    case Kind::Bool: return at::kBool;
    case Kind::Int: return at::kLong;
    case Kind::Float: return c10::get_default_dtype_as_scalartype();
    case Kind::Complex: return c10::toComplexType(c10::get_default_dtype_as_scalartype());
    case Kind::Tensor: return data.as_tensor().scalar_type();
    case Kind::Str: fail(TypeError, "new(): invalid data type 'str'");
    default: break;
  }
  if (!data.is_sequence()) fail(RuntimeError, "Could not infer dtype of ", type_name(data));
  DepthGuard guard("in a tensor's data");
  std::optional<c10::ScalarType> dtype;
  for (const Value& item : data.as_sequence().items) {
    dtype = dtype ? c10::promoteTypes(*dtype, infer_dtype(item)) : infer_dtype(item);
  }
  return dtype.value_or(c10::get_default_dtype_as_scalartype());
}

at::Tensor tensor_from_items(const Value& data, c10::ScalarType dtype) {
  if (c10::isQIntType(dtype) || c10::isBitsType(dtype)) {
    fail_past_limit(NotImplementedError, "a tensor of ", repr(dtype), " cannot be made from Python numbers");
  }
  std::vector<int64_t> sizes = sizes_of(data);
  at::Tensor wide = at::detail::empty_cpu(sizes, widest_like(dtype));
  if (wide.numel() == 0) return wide.to(dtype);
  auto fill_with = [&]<class Convert>(Convert convert) {
    using Element = std::invoke_result_t<Convert, const Value&>;
    fill(static_cast<Element*>(wide.mutable_data_ptr()), data, sizes, 0, convert);
  };
  switch (wide.scalar_type()) {
    case at::kBool: fill_with(bool_element); break;
    case at::kLong: fill_with([dtype](const Value& item) { return integer_element(item, dtype); }); break;
    case at::kDouble: fill_with(to_real); break;
    default: fill_with(complex_element);
  }
  return wide.to(dtype);
}

// PyTorch's own text is made in Python. This one is close, but on one line and with each element formatted by itself.
std::string tensor_text(const at::Tensor& tensor) {
  if (const Host* host = Host::installed()) return host->serve("text", {tensor}).as_str();
  constexpr int64_t kLongestInFull = 1000;
  c10::ScalarType dtype = tensor.scalar_type();
  bool is_readable = tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_meta();
  std::string text = "tensor(";
  if (!is_readable) {
    text += "...";
  } else {
    text += tensor.numel() == 0 ? "[]" : elements_text(tensor.detach(), tensor.numel() > kLongestInFull);
  }
  if (!tensor.is_cpu()) text += concat(", device='", tensor.device().str(), "'");
  if (!tensor.is_nested() && (!is_readable || (tensor.numel() == 0 && tensor.dim() != 1))) {
    text += concat(", size=", repr(tuple_of(tensor.sizes())));
  }
  if (dtype != at::kBool && dtype != at::kLong && dtype != at::kFloat && dtype != at::kComplexFloat) {
    text += concat(", dtype=", repr(dtype));
  }
  return text + (tensor.requires_grad() ? ", requires_grad=True)" : ")");
}

Rows tensor_data_rows() { return kRows; }

}  // namespace torchscribe::values
