// Arguments and results as JSON.
#pragma once

#include "archive/json.h"
#include "values/value.h"

namespace torchscribe {

// The value that matches the spec, if the JSON can stand for one. Numbers make a tensor as `torch.tensor` does.
Value from_json(const Json& json, const Value& spec);

// A tensor is its `tolist()`. A named tuple or an object is its fields. What JSON has no form for is its text.
Json to_json(const Value& value);

}  // namespace torchscribe
