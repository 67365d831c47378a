// The attributes of tensors that are not operators of the dispatcher, and facts about dtypes and devices.
#include <ATen/DeviceAccelerator.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>

#include <limits>

#include "values/cuda_library.h"
#include "values/internal.h"

namespace torchscribe::values {
namespace {

const at::Tensor& self(Args args) { return args[0].as_tensor(); }

Value set_requires_grad(Args args) {
  const at::Tensor& tensor = self(args);
  if (!args[1].is_bool()) fail(RuntimeError, "requires_grad must be a bool");
  bool wanted = args[1].as_bool();
  if (!tensor.is_leaf()) {
    fail(RuntimeError, "you can only change requires_grad flags of leaf variables.",
         wanted ? "" : " To stop gradients at a computed tensor, use detach().");
  }
  if (wanted && !tensor.is_floating_point() && !tensor.is_complex()) {
    fail(RuntimeError, "only Tensors of floating point and complex dtype can require gradients");
  }
  tensor.set_requires_grad(wanted);
  return {};
}

// The dtype that the tensor's gradient must have, if any. Templates, since not every PyTorch has grad_dtype.
template <class Tensor>
std::optional<c10::ScalarType> gradient_dtype(const Tensor& tensor) {
  if constexpr (requires { tensor.grad_dtype(); }) {
    if (tensor.is_leaf()) return tensor.grad_dtype();
  }
  return tensor.scalar_type();
}

template <class Tensor>
void set_gradient_dtype(const Tensor& tensor, std::optional<c10::ScalarType> dtype) {
  if constexpr (requires { tensor.set_grad_dtype(dtype); }) {
    tensor.set_grad_dtype(dtype);
  } else {
    fail(AttributeError, "this version of PyTorch has no grad_dtype");
  }
}

Value get_grad_dtype(Args args) {
  if (!self(args).is_leaf()) fail(RuntimeError, "grad_dtype can only be accessed on leaf tensors.");
  std::optional<c10::ScalarType> dtype = gradient_dtype(self(args));
  return dtype ? Value(*dtype) : Value();
}

Value set_grad_dtype(Args args) {
  const at::Tensor& tensor = self(args);
  if (!tensor.is_leaf()) fail(RuntimeError, "grad_dtype can only be set on leaf tensors.");
  if (!args[1].is_none() && !args[1].is(Kind::Dtype)) {
    fail(RuntimeError, "grad_dtype must be a torch.dtype or None, but got ", type_name(args[1]));
  }
  std::optional<c10::ScalarType> dtype = args[1].is_none() ? std::nullopt : std::optional(args[1].as_dtype());
  if (dtype && tensor.grad().defined() && tensor.grad().scalar_type() != *dtype) {
    fail(RuntimeError, "Cannot set grad_dtype to ", repr(*dtype), " while there is a gradient of dtype ",
         repr(tensor.grad().scalar_type()), ". Set .grad to None first.");
  }
  set_gradient_dtype(tensor, dtype);
  return {};
}

void check_gradient_fits(const at::Tensor& tensor, const at::Tensor& gradient) {
  if (gradient.is_same(tensor)) fail(RuntimeError, "can't assign Variable as its own grad");
  if (std::optional<c10::ScalarType> dtype = gradient_dtype(tensor); dtype && gradient.scalar_type() != *dtype) {
    fail(RuntimeError, "attempting to assign a gradient of dtype ", repr(gradient.scalar_type()),
         " to a tensor whose gradients have dtype ", repr(*dtype));
  }
  if (gradient.device() != tensor.device() && !tensor.is_meta()) {
    fail(RuntimeError, "attempting to assign a gradient on device '", gradient.device().str(),
         "' to a tensor on device '", tensor.device().str(), "'");
  }
  if (gradient.layout() != tensor.layout() && !gradient.is_sparse()) {
    fail(RuntimeError, "attempting to assign a gradient of layout ", repr(gradient.layout()), " to a tensor of layout ",
         repr(tensor.layout()));
  }
  if (gradient.sizes() != tensor.sizes()) {
    fail(RuntimeError, "attempting to assign a gradient of size ", repr(tuple_of(gradient.sizes())),
         " to a tensor of size ", repr(tuple_of(tensor.sizes())));
  }
}

Value set_grad(Args args) {
  if (!args[1].is_none()) check_gradient_fits(self(args), args[1].as_tensor());
  self(args).mutable_grad() = args[1].is_none() ? at::Tensor() : args[1].as_tensor();
  return {};
}

Value set_data(Args args) {
  self(args).set_data(args[1].as_tensor());
  return {};
}

Value set_version(Args args) {
  // A copy shares the count.
  c10::VariableVersion counter = self(args).unsafeGetTensorImpl()->version_counter();
  counter.set_version(args[1].as_int());
  return {};
}

c10::Device indexed_device(std::optional<c10::DeviceType> type, int64_t index) {
  if (index < 0) fail(RuntimeError, "Device index must not be negative");
  if (index > std::numeric_limits<c10::DeviceIndex>::max()) fail(RuntimeError, "Device index ", index, " is too large");
  return {type ? *type : *at::getAccelerator(/*checked=*/true), static_cast<c10::DeviceIndex>(index)};
}

Value make_device(Args args) {
  if (optional_argument(args, 1).is_none()) return to_device(args[0]);
  c10::Device named(unwrap_enum(args[0]).as_str());
  if (named.has_index()) {
    fail(RuntimeError, "type (string) must not include an index because index was passed explicitly: ", str(args[0]));
  }
  return indexed_device(named.type(), to_index(args[1]));
}

[[noreturn]] void fail_no_field(std::string_view info, const std::string& field) {
  fail(AttributeError, "'torch.", info, "' object has no attribute '", field, "'");
}

template <class T>
Value float_limit(const std::string& field) {
  using Limits = std::numeric_limits<T>;
  if (field == "bits") return static_cast<int64_t>(8 * sizeof(T));
  if (field == "eps") return static_cast<double>(Limits::epsilon());
  if (field == "max") return static_cast<double>(Limits::max());
  if (field == "min") return static_cast<double>(Limits::lowest());
  if (field == "tiny" || field == "smallest_normal") return static_cast<double>(Limits::min());
  if (field == "resolution") return std::pow(10.0, -Limits::digits10);
  if (field == "dtype") return torch_name(c10::CppTypeToScalarType<T>::value);
  fail_no_field("finfo", field);
}

Value float_info(Args args) {
  const std::string& field = args[1].as_str();
  switch (c10::toRealValueType(to_dtype(args[0]))) {
    case at::kDouble: return float_limit<double>(field);
    case at::kFloat: return float_limit<float>(field);
    case at::kHalf: return float_limit<c10::Half>(field);
    case at::kBFloat16: return float_limit<c10::BFloat16>(field);
    case at::kFloat8_e5m2: return float_limit<c10::Float8_e5m2>(field);
    case at::kFloat8_e5m2fnuz: return float_limit<c10::Float8_e5m2fnuz>(field);
    case at::kFloat8_e4m3fn: return float_limit<c10::Float8_e4m3fn>(field);
    case at::kFloat8_e4m3fnuz: return float_limit<c10::Float8_e4m3fnuz>(field);
    case at::kFloat8_e8m0fnu: return float_limit<c10::Float8_e8m0fnu>(field);
    default: fail(TypeError, "torch.finfo() requires a floating point input type. Use torch.iinfo for ", repr(args[0]));
  }
}

Value integer_info(Args args) {
  c10::ScalarType dtype = to_dtype(args[0]);
  c10::ScalarType stored = c10::toUnderlying(dtype);
  if (!c10::isIntegralType(stored, /*includeBool=*/false))
    fail(TypeError, repr(dtype), " is not supported by torch.iinfo");
  const std::string& field = args[1].as_str();
  auto bits = static_cast<int64_t>(8 * c10::elementSize(stored));
  bool is_signed = c10::isSignedType(stored);
  if (field == "bits") return bits;
  if (field == "dtype") return torch_name(dtype);
  if (field == "min") return is_signed ? std::numeric_limits<int64_t>::min() >> (64 - bits) : 0;
  if (field != "max") fail_no_field("iinfo", field);
  if (stored == at::kUInt64) fail_int_overflow();
  return std::numeric_limits<int64_t>::max() >> (64 - bits - !is_signed);
}

constexpr uint32_t kFact = kReadsTensorMetadata;
constexpr uint32_t kShape = kReadsTensorMetadata | kRaisesShapeError;
// Writing to a tensor's elements also counts a version, and may make it part of the autograd graph. Only grad_fn()
// brings a view up to date with that, as Python's is_leaf does, and it raises for one that was made without grad.
constexpr uint32_t kAutogradFact = kReadsTensors | kRaises;
constexpr uint32_t kSetter = kReadsTensors | kWritesTensorMetadata | kReadsModes | kRaises;

constexpr Primitive kRows[] = {
    {"tensor::shape", 1, 1, 1, kShape, [](Args args) { return tuple_of(self(args).sizes(), size_class()); }},
    {"tensor::strides", 1, 1, 1, kShape, [](Args args) { return tuple_of(self(args).strides()); }},
    {"tensor::size", 2, 2, 1, kShape, [](Args args) -> Value { return self(args).size(to_index(args[1])); }},
    {"tensor::stride", 2, 2, 1, kShape, [](Args args) -> Value { return self(args).stride(to_index(args[1])); }},
    {"tensor::dim", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).dim(); }},
    {"tensor::numel", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).numel(); }},
    {"tensor::storage_offset", 1, 1, 1, kShape, [](Args args) -> Value { return self(args).storage_offset(); }},
    {"tensor::element_size", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).element_size(); }},
    {"tensor::dtype", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).scalar_type(); }},
    {"tensor::device", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).device(); }},
    {"tensor::layout", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).layout(); }},
    {"tensor::is_inference", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).is_inference(); }},
    {"tensor::is_nested", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).is_nested(); }},
    {"tensor::is_conj", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).is_conj(); }},
    {"tensor::is_neg", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).is_neg(); }},
    {"tensor::is_quantized", 1, 1, 1, kFact, [](Args args) -> Value { return self(args).is_quantized(); }},
    {"tensor::is_contiguous", 2, 2, 1, kShape,
     [](Args args) -> Value { return self(args).is_contiguous(args[1].as_memory_format()); }},
    // What gives a result with its channels last the layout that eager's convolution of this tensor has.
    {"tensor::format_to_restore", 1, 1, 1, kShape,
     [](Args args) -> Value {
       using enum c10::MemoryFormat;
       return self(args).suggest_memory_format() == Contiguous ? Contiguous : Preserve;
     }},
    {"tensor::data_ptr", 1, 1, 1, kShape,
     [](Args args) -> Value { return reinterpret_cast<int64_t>(self(args).const_data_ptr()); }},
    {"tensor::requires_grad", 1, 1, 1, kReadsTensors, [](Args args) -> Value { return self(args).requires_grad(); }},
    {"tensor::is_leaf", 1, 1, 1, kAutogradFact, [](Args args) -> Value { return !self(args).grad_fn(); }},
    {"tensor::has_grad_fn", 1, 1, 1, kAutogradFact, [](Args args) -> Value { return !!self(args).grad_fn(); }},
    {"tensor::version", 1, 1, 1, kReadsTensors | kRaises, [](Args args) -> Value { return self(args)._version(); }},
    {"tensor::grad_dtype", 1, 1, 1, kReadsTensors | kRaises, get_grad_dtype},
    {"tensor::grad", 1, 1, 1, kReadsTensors | kRaisesShapeError | kAliasesInput,
     [](Args args) -> Value { return self(args).grad(); }},
    {"tensor::data", 1, 1, 1, kFact | kReadsModes | kFresh | kAliasesInput,
     [](Args args) -> Value { return self(args).variable_data(); }},
    {"tensor::set_requires_grad", 2, 2, 0, kSetter, set_requires_grad},
    {"tensor::set_grad", 2, 2, 0, kSetter | kCapturesInput, set_grad},
    {"tensor::set_data", 2, 2, 0, kSetter | kWritesTensorData | kCapturesInput, set_data},
    {"tensor::set_version", 2, 2, 0, kSetter, set_version},
    {"tensor::set_grad_dtype", 2, 2, 0, kSetter, set_grad_dtype},
    // A bare index means this machine's accelerator, which must not be folded into a file.
    {"tensor::make_device", 1, 2, 1, kReadsTensors | kReadsModes | kRaises, make_device},
    {"tensor::default_dtype", 0, 0, 1, kReadsModes,
     [](Args) -> Value { return c10::get_default_dtype_as_scalartype(); }},
    {"tensor::finfo", 2, 2, 1, kRaises, float_info},
    {"tensor::iinfo", 2, 2, 1, kRaises, integer_info},
};

}  // namespace

c10::Device to_device(const Value& given) {
  const Value& device = unwrap_enum(given);
  if (device.is_int()) {
    load_torch_cuda();
    return indexed_device(std::nullopt, device.as_int());
  }
  const c10::Device named = device.is_str() ? c10::Device(device.as_str()) : device.as_device();
  if (named.is_cuda()) load_torch_cuda();  // a program may name CUDA though it was loaded with no tensor there
  return named;
}

c10::ScalarType to_dtype(const Value& dtype) {
  if (dtype.is(Kind::Class)) {
    std::string name = dtype.as_class()->full_name();
    if (name == "builtins.bool") return at::kBool;
    if (name == "builtins.int") return at::kLong;
    if (name == "builtins.float") return at::kDouble;
    if (name == "builtins.complex") return at::kComplexDouble;
  }
  return dtype.as_dtype();
}

Rows tensor_property_rows() { return kRows; }

}  // namespace torchscribe::values
