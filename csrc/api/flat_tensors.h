// Arguments and results as named tensors, for torchscribe-run. The parts of a container `x` are `x.0`, `x.logits`, ...
#pragma once

#include "archive/safetensors.h"
#include "runtime/executable.h"

namespace torchscribe {

struct Call {
  std::vector<Value> arguments;
  Keywords keywords;
  std::vector<Value> from_parts;  // those of them that were put together from tensors
};

// `whole` has further arguments. Throws std::runtime_error for an input that belongs to no parameter, or a required
// parameter that has none.
Call gather_arguments(const Program& program, const Method& method, const safetensors::Tensors& inputs,
                      const Keywords& whole = {});

// safetensors sorts names. A dict gets the order of the example that has its keys, and else that of the file.
void warn_of_unknown_orders(const Program& program, const Method& method, const Call& call);

// A number becomes a tensor, None is left out, and anything else that has no tensor becomes text.
struct Flat {
  safetensors::Tensors tensors;
  Json::Object texts;
};
Flat flatten_result(const Value& result);

}  // namespace torchscribe
