#include "layers/linear.h"

#include <algorithm>
#include <array>

#include "layers/plain.h"
#include "values/autocast_state.h"

namespace torchscribe::layers {
namespace {

using Side = LinearStep::Side;

// The one distance between the tensor's rows, if they have one and each is contiguous.
std::optional<int64_t> row_stride(const at::Tensor& tensor) {
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  if (tensor.is_contiguous()) return sizes.back();
  if (strides.back() != 1) return std::nullopt;
  int64_t stride = 0, rows = 1;
  for (size_t dim = sizes.size() - 1; dim-- > 0; rows *= sizes[dim]) {
    if (rows == 1) stride = strides[dim];
    if (sizes[dim] != 1 && strides[dim] != stride * rows) return std::nullopt;
  }
  return stride;
}

// One call. Products wait in a queue until something needs a result, so that they share one start of the threads.
class Call {
 public:
  explicit Call(std::span<const Value> inputs) : inputs_(inputs) {
    if (stand_in::autocasts(c10::kCPU)) autocast_ = AutocastState::of(c10::kCPU).dtype;
  }

  bool add(const LinearStep& step) {
    const c10::ScalarType dtype = autocast_.value_or(step.weights->dtype());
    const at::Tensor* input = &tensor(step.input);
    if (!autocast_ && input->scalar_type() != dtype) return false;
    if (dtype != c10::kFloat && (step.has_epilogue() || step.input >= std::ssize(inputs_))) return false;
    const bool has_many_rows = input->numel() > dense::kTileRows * step.weights->depth();
    if (dtype == c10::kBFloat16 && has_many_rows && !step.weights->is_narrow() && dense::host_multiplies_bfloat16())
      return false;
    const dense::PackedMatrix& matrix = step.weights->packed(dtype);
    if (input->dim() == 0 || input->sizes().back() != matrix.depth() || (step.needs_matrix && input->dim() != 2)) {
      return false;
    }
    // Threads cut products of two precisions differently, so one could not read the other's result.
    if (is_queued(step.input) || (!queue_.empty() && queue_[0].precision != matrix.product().precision)) flush();
    dtypes_[count_] = dtype;
    if (dtype != c10::kFloat) input = &as_floats(step.input, dtype);
    std::optional<int64_t> stride = row_stride(*input);
    if (!stride) input = &copies_.emplace_back(input->contiguous()), stride = matrix.depth();

    c10::SmallVector<int64_t, 5> sizes(input->sizes());
    sizes.back() = matrix.columns();
    at::Tensor& result = results_[count_++] = new_floats(sizes);
    dense::Product& product = queue_.emplace_back(matrix.product());
    product.rows = input->numel() / matrix.depth();
    product.a = static_cast<const float*>(input->const_data_ptr());
    product.a_stride = *stride;
    product.c = static_cast<float*>(result.mutable_data_ptr());
    product.c_stride = matrix.columns();

    dense::Epilogue& epilogue = product.epilogue;
    if (step.addend && !attach(step.addend, result, epilogue.addend, epilogue.addend_stride)) {
      if (!combine(step.addend, result, [](const at::Tensor& a, const at::Tensor& b) { return a.add(b); }))
        return false;
      dense::activate(result.mutable_data_ptr<float>(), 1, result.numel(), 0, step.epilogue);
    } else {
      epilogue.activation = step.epilogue.activation;
      epilogue.low = step.epilogue.low, epilogue.high = step.epilogue.high;
      if (step.factor && attach(step.factor, result, epilogue.factor, epilogue.factor_stride)) return true;
    }
    return !step.factor ||
           combine(step.factor, result, [](const at::Tensor& a, const at::Tensor& b) { return a.mul(b); });
  }

  void flush() {
    if (!queue_.empty()) dense::multiply_in_parallel({queue_.data(), queue_.size()});
    queue_.clear();
    copies_.clear();
  }

  // Frees the finished results that no step from `step` on reads. The queue holds only that step.
  void release(std::span<const size_t> last_readers, size_t step) {
    if (queue_.size() > 1) return;
    for (size_t index = 0; index < step; ++index) {
      if (last_readers[index] < step) results_[index].reset();
    }
  }

  at::Tensor take(size_t step) { return with_dtype(std::exchange(results_[step], {}), dtypes_[step]); }

 private:
  const at::Tensor& tensor(size_t value) const {
    return value < inputs_.size() ? inputs_[value].as_tensor() : results_[value - inputs_.size()];
  }

  const at::Tensor& as_floats(int value, c10::ScalarType dtype) {
    if (widened_value_ == value) return widened_;
    flush();
    widened_value_ = value;
    return widened_ = with_dtype(with_dtype(tensor(value), dtype), c10::kFloat);
  }

  bool is_queued(size_t value) const { return value >= inputs_.size() + count_ - queue_.size(); }

  // Has the product read the operand, if that is like the result or like one of its rows.
  bool attach(const Side& side, const at::Tensor& result, const float*& data, int64_t& stride) const {
    const at::Tensor& operand = tensor(side.value);
    if (!operand.is_contiguous() || operand.scalar_type() != c10::kFloat) return false;
    if (operand.sizes() == result.sizes()) {
      stride = result.sizes().back();
    } else if (operand.dim() != 1 || operand.numel() != result.sizes().back() || is_queued(side.value)) {
      return false;
    }
    data = static_cast<const float*>(operand.const_data_ptr());
    return true;
  }

  // Leaves any other broadcast or layout to PyTorch's operator.
  template <typename Operation>
  bool combine(const Side& side, at::Tensor& result, Operation operation) {
    const at::Tensor& operand = tensor(side.value);
    if (side.in_place || operand.scalar_type() != c10::kFloat) return false;
    for (int64_t dim = -1; dim >= -std::min(operand.dim(), result.dim()); --dim) {
      if (operand.size(dim) != result.size(dim) && operand.size(dim) != 1 && result.size(dim) != 1) return false;
    }
    flush();
    result = side.comes_first ? operation(operand, result) : operation(result, operand);
    return true;
  }

  std::span<const Value> inputs_;
  std::array<at::Tensor, kMaxLinearSteps> results_;
  std::array<c10::ScalarType, kMaxLinearSteps> dtypes_;  // which those are to have
  size_t count_ = 0;
  std::optional<c10::ScalarType> autocast_;
  int widened_value_ = -1;
  at::Tensor widened_;
  c10::SmallVector<dense::Product, kMaxLinearSteps> queue_;  // the last steps
  c10::SmallVector<at::Tensor, kMaxLinearSteps> copies_;     // of inputs that the queue reads
};

class LinearKernel final : public NativeKernel {
 public:
  LinearKernel(std::vector<LinearStep> steps, size_t inputs, std::vector<int> outputs)
      : steps_(std::move(steps)), outputs_(std::move(outputs)), last_readers_(steps_.size()) {
    for (size_t index = 0; index < steps_.size(); ++index) {
      for (int value : {steps_[index].input, steps_[index].addend.value, steps_[index].factor.value}) {
        if (value >= static_cast<int>(inputs)) {
          last_readers_[value - inputs] = index;
        } else if (value >= 0 && std::ranges::find(checked_, value) == checked_.end()) {
          checked_.push_back(value);
        }
      }
    }
    for (int output : outputs_) last_readers_[output] = steps_.size();
  }

  Layer layer() const override { return {Layer::Kind::Linear, steps_[0].weights->format()}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    if (stand_in::is_intercepted() ||
        !std::ranges::all_of(checked_, [&](int index) { return any_floats(inputs[index]); })) {
      return false;
    }
    Call call(inputs);
    for (size_t index = 0; index < steps_.size(); ++index) {
      if (!call.add(steps_[index])) return false;
      call.release(last_readers_, index);
    }
    call.flush();
    for (size_t index = 0; index < outputs_.size(); ++index) outputs[index] = call.take(outputs_[index]);
    return true;
  }

 private:
  std::vector<LinearStep> steps_;
  std::vector<int> outputs_;
  std::vector<size_t> last_readers_;  // of each step's result
  std::vector<int> checked_;          // the inputs that steps read; the others are weights
};

}  // namespace

std::shared_ptr<const NativeKernel> make_linear_kernel(std::vector<LinearStep> steps, size_t inputs,
                                                       std::vector<int> outputs) {
  return std::make_shared<LinearKernel>(std::move(steps), inputs, std::move(outputs));
}

}  // namespace torchscribe::layers
