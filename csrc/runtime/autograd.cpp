#include "runtime/autograd.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/engine.h>

#include "runtime/interpreter.h"
#include "values/host.h"

namespace torchscribe::autograd {
namespace {

using Tensors = std::vector<at::Tensor>;
using Values = std::vector<Value>;

at::Tensor optional_tensor(const Value& value) { return value.is_none() ? at::Tensor() : value.as_tensor(); }

template <typename Convert>
Tensors convert_all(const Value& sequence, Convert&& convert) {
  Tensors tensors;
  for (const Value& item : sequence.as_sequence().items) tensors.push_back(std::invoke(convert, item));
  return tensors;
}

Tensors tensors_of(const Value& sequence) { return convert_all(sequence, &Value::as_tensor); }
Tensors optional_tensors_of(const Value& sequence) { return convert_all(sequence, optional_tensor); }
Value tuple_of(const Tensors& tensors) { return Value::tuple(Values(tensors.begin(), tensors.end())); }

std::optional<bool> optional_bool(const Value& value) {
  return value.is_none() ? std::nullopt : std::optional(value.as_bool());
}

// The engine would sum a gradient that is larger than its output, where Python refuses it.
Tensors starting_gradients(const Tensors& outputs, const Value& given) {
  Tensors gradients = optional_tensors_of(given);
  if (gradients.empty()) return gradients;
  TORCH_CHECK(gradients.size() == outputs.size(), "got ", outputs.size(), " tensors and ", gradients.size(),
              " gradients");
  for (size_t index = 0; index < outputs.size(); ++index) {
    TORCH_CHECK(!gradients[index].defined() || gradients[index].is_same_size(outputs[index]), "gradient ", index,
                " has shape ", gradients[index].sizes(), ", but its output has shape ", outputs[index].sizes());
  }
  return gradients;
}

// The engine would run a GPU's nodes on a thread of its own. Their hooks may need what this call holds, such as the
// turn at its program's state.
class OnThisThread {
 public:
  OnThisThread() { state_.set_multithreading_enabled(false); }
  OnThisThread(const OnThisThread&) = delete;
  ~OnThisThread() { state_.set_multithreading_enabled(before_); }

 private:
  c10::AutogradState& state_ = c10::AutogradState::get_tls_state();
  const bool before_ = state_.get_multithreading_enabled();
};

// Where the tensors are among the inputs or the outputs of a custom function. Autograd sees only those.
class TensorPositions {
 public:
  explicit TensorPositions(const Values& values) {
    for (const Value& value : values) is_tensor_.push_back(value.is_tensor());
  }

  size_t size() const { return is_tensor_.size(); }
  bool has_tensor_at(size_t index) const { return is_tensor_[index]; }

  Tensors gather(const Values& values) const {
    Tensors tensors;
    for (size_t index = 0; index < size(); ++index) {
      if (is_tensor_[index]) tensors.push_back(optional_tensor(values[index]));
    }
    return tensors;
  }

  Value scatter(const Tensors& tensors, Values others) const {
    others.resize(size());
    auto tensor = tensors.begin();
    for (size_t index = 0; index < size(); ++index) {
      if (is_tensor_[index]) others[index] = *tensor++;
    }
    return Value::tuple(std::move(others));
  }

 private:
  std::vector<bool> is_tensor_;
};

// The backward of one call of a custom function.
struct Derivative : torch::CustomClassHolder {
  Derivative(std::string name, const Values& inputs, const Values& outputs, Value closure)
      : name(std::move(name)), inputs(inputs), outputs(outputs), closure(std::move(closure)) {}

  Tensors operator()(const Tensors& saved, const Tensors& gradients) const {
    Value result =
        run_for_engine([&] { return closure.as_opaque<Closure>()({tuple_of(saved), outputs.scatter(gradients, {})}); });
    Values results = result.is(Kind::Tuple) ? result.as_tuple().items : Values{result};
    while (results.size() > inputs.size() && results.back().is_none()) results.pop_back();
    TORCH_CHECK(results.size() == inputs.size(), name, ".backward returned ", results.size(), " gradients for ",
                inputs.size(), " inputs");
    for (size_t index = 0; index < results.size(); ++index) {
      TORCH_CHECK(inputs.has_tensor_at(index) || results[index].is_none(), name,
                  ".backward returned a gradient for input ", index, ", which is not a tensor");
    }
    return inputs.gather(results);
  }

  std::string name;
  TensorPositions inputs, outputs;
  Value closure;
};

// What a custom function's forward, which has already run, did with its context.
struct Recording {
  c10::intrusive_ptr<Derivative> derivative;
  Tensors outputs, saved, dirty, non_differentiable;
  bool materialize_gradients;
};

// PyTorch's public C++ API for custom functions does the rest, and is the same in every release.
struct CustomFunction : torch::autograd::Function<CustomFunction> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList, const Recording* recording) {
    context->saved_data["derivative"] = c10::IValue::make_capsule(recording->derivative);
    context->save_for_backward(recording->saved);
    context->mark_dirty(recording->dirty);
    context->mark_non_differentiable(recording->non_differentiable);
    context->set_materialize_grads(recording->materialize_gradients);
    return recording->outputs;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    auto derivative = c10::static_intrusive_pointer_cast<Derivative>(context->saved_data["derivative"].toCapsule());
    Tensors results = (*derivative)(context->get_saved_variables(), gradients);
    results.emplace_back();  // for `recording`
    return results;
  }
};

}  // namespace

Value grad(Args in) {
  Tensors outputs = tensors_of(in[0]), inputs = tensors_of(in[1]);
  TORCH_CHECK(!inputs.empty(), "the inputs of torch.autograd.grad cannot be empty");
  const OnThisThread here;
  return tuple_of(torch::autograd::grad(outputs, inputs, starting_gradients(outputs, in[2]), optional_bool(in[3]),
                                        in[4].as_bool(), optional_bool(in[5]).value_or(false)));
}

void backward(Args in) {
  Tensors outputs = tensors_of(in[0]);
  const OnThisThread here;
  torch::autograd::backward(outputs, starting_gradients(outputs, in[1]), optional_bool(in[2]), in[3].as_bool(),
                            tensors_of(in[4]));
}

void register_hook(Args in) {
  in[1].as_opaque<Closure>();  // a wrong operand fails here, not in some later backward pass
  // PyTorch keeps the hooks of C++ and of Python apart. On a leaf each kind drops the other, and elsewhere they would
  // run out of order.
  const auto& node = in[0].as_tensor().grad_fn();
  if (const Host* host = Host::installed(); host && (!node || !node->tensor_pre_hooks().empty())) {
    return host->add_hook(in[0], [hook = in[1]](Value gradient) { return hook.as_opaque<Closure>()({gradient}); });
  }
  in[0].as_tensor().register_hook([hook = in[1]](const at::Tensor& gradient) {
    return run_for_engine([&] { return optional_tensor(hook.as_opaque<Closure>()({gradient})); });
  });
}

Value attach(Args in) {
  const Values& inputs = in[1].as_tuple().items;
  const Values& outputs = in[2].as_tuple().items;
  in[7].as_opaque<Closure>();
  auto derivative = c10::make_intrusive<Derivative>(in[0].as_str(), inputs, outputs, in[7]);
  const Recording recording{derivative,
                            derivative->outputs.gather(outputs),
                            optional_tensors_of(in[3]),
                            tensors_of(in[4]),
                            tensors_of(in[5]),
                            in[6].as_bool()};
  Tensors tensors = derivative->inputs.gather(inputs);
  return derivative->outputs.scatter(CustomFunction::apply(at::TensorList(tensors), &recording), outputs);
}

bool is_plain_backward() { return torch::autograd::Engine::get_default_engine().is_checkpoint_valid(); }

}  // namespace torchscribe::autograd
