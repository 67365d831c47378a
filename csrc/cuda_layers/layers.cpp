#include "cuda_layers/layers.h"

#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <cmath>

#include "cuda_layers/layer_kernel.h"
#include "cuda_layers/matrix_kernels.h"
#include "layers/plain.h"

namespace torchscribe::cuda_layers {
namespace {

using dense::Activation;

static_assert(layers::kMaxLinearSteps <= kMaxMatrices);

class LinearKernel final : public NativeKernel {
 public:
  LinearKernel(std::vector<Source> sources, int input, bool needs_matrix, Activation activation)
      : sources_(std::move(sources)), input_(input), needs_matrix_(needs_matrix), activation_(activation) {}

  Layer layer() const override { return {Layer::Kind::CudaLinear, WeightFormat{precision()}}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const Source& first = sources_[0];
    const at::Tensor* x = tensor_on(first.memory().device(), inputs[input_]);
    if (!x || x->scalar_type() != first.dtype() || x->dim() == 0 || x->size(-1) != first.depth() ||
        !x->is_contiguous() || (needs_matrix_ && x->dim() != 2) || stand_in::autocasts(c10::kCUDA)) {
      return false;
    }
    return activation_ == Activation::None ? multiply_few_rows(*x, outputs) : multiply_and_activate(*x, outputs[0]);
  }

 private:
  Precision precision() const { return sources_[0].narrow ? sources_[0].precision() : Precision::Float32; }

  static c10::DimVector sizes_of_result(const at::Tensor& x, const Source& source) {
    c10::DimVector sizes(x.sizes());
    sizes.back() = source.columns();
    return sizes;
  }

  bool multiply_few_rows(const at::Tensor& x, std::span<Value> outputs) const {
    if (x.numel() > kMaxVectorRows * x.size(-1)) return false;
    std::vector<at::Tensor> results;
    for (const Source& source : sources_) results.push_back(at::empty(sizes_of_result(x, source), x.options()));
    std::vector<Matrix> matrices;
    for (size_t i = 0; i < results.size(); ++i)
      matrices.push_back({sources_[i].memory(), sources_[i].bias, results[i]});
    if (!multiply_vectors(x, precision(), matrices)) return false;
    std::ranges::move(results, outputs.begin());
    return true;
  }

  at::Tensor activated(const at::Tensor& rows) const {
    return at::_addmm_activation(sources_[0].bias, rows, sources_[0].matrix.t(), 1, 1,
                                 activation_ == Activation::GeluTanh);
  }

  bool multiply_and_activate(const at::Tensor& x, Value& output) const {
    if (!keeps_nan(x)) return false;
    const at::Tensor result = activated(x.view({-1, x.size(-1)}));
    result.unsafeGetTensorImpl()->set_sizes_contiguous(sizes_of_result(x, sources_[0]));
    output = result;
    return true;
  }

  // cuBLASLt does not say what its activations make of a NaN, so it is asked once.
  bool keeps_nan(const at::Tensor& x) const try {
    if (answer_ == Answer::Unknown && !kernels::CudaDriver::get().is_capturing(x.device().index())) {
      const at::Tensor nans = at::full({x.numel() / x.size(-1), x.size(-1)}, NAN, x.options());
      answer_ = activated(nans).isnan().all().item<bool>() ? Answer::Yes : Answer::No;
    }
    return answer_ == Answer::Yes;
  } catch (const kernels::BuildError&) {
    answer_ = Answer::No;
    return false;
  }

  enum class Answer : uint8_t { Unknown, Yes, No };

  const std::vector<Source> sources_;
  const int input_;
  const bool needs_matrix_;
  const Activation activation_;
  mutable std::atomic<Answer> answer_ = Answer::Unknown;
};

class LookupKernel final : public NativeKernel {
 public:
  LookupKernel(NarrowWeight table, Operand indices) : table_(std::move(table)), indices_(std::move(indices)) {}

  Layer layer() const override { return {Layer::Kind::Lookup, WeightFormat{table_.precision}}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const at::Tensor* indices = tensor_on(table_.bytes.device(), layers::value_of(indices_, inputs));
    if (!indices || (indices->scalar_type() != c10::kLong && indices->scalar_type() != c10::kInt)) return false;
    c10::DimVector sizes(indices->sizes());
    sizes.push_back(table_.depth());
    const at::Tensor result = at::empty(sizes, indices->options().dtype(table_.dtype));
    if (!look_up(table_, indices->to(c10::kLong).contiguous(), result)) return false;
    outputs[0] = result;
    return true;
  }

 private:
  NarrowWeight table_;
  Operand indices_;
};

}  // namespace

// Its GELU may take a rough tanh, which would show in float32.
bool suits_epilogue(const Source& source, const dense::Epilogue& epilogue) {
  const bool is_relu = epilogue.activation == Activation::Clamp && epilogue.low == 0 && epilogue.high == INFINITY;
  return !source.narrow && source.bias.defined() &&
         (is_relu || (epilogue.activation == Activation::GeluTanh && source.dtype() != c10::kFloat));
}

std::shared_ptr<const NativeKernel> make_linear_kernel(std::vector<Source> sources, int input, bool needs_matrix,
                                                       Activation activation) {
  return std::make_shared<LinearKernel>(std::move(sources), input, needs_matrix, activation);
}

std::shared_ptr<const NativeKernel> make_lookup_kernel(NarrowWeight table, Operand indices) {
  return std::make_shared<LookupKernel>(std::move(table), std::move(indices));
}

}  // namespace torchscribe::cuda_layers
