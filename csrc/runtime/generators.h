// Random generators as run-time values.
#pragma once

#include "values/value.h"

namespace torchscribe::generators {

Value of_device(c10::Device device);  // the one that operators draw from by default
Value make(c10::Device device);
Value state(const Value& generator);
void set_state(const Value& generator, const at::Tensor& state);
void seed(const Value& generator, int64_t seed);

}  // namespace torchscribe::generators
