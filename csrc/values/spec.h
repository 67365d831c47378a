// Specs: the constants by which a program tests what a value is. docs/internals/primitives.md lists their forms.
#pragma once

#include "values/value.h"

namespace torchscribe {

bool matches_spec(const Value& value, const Value& spec);  // TypeError if the spec is malformed

}  // namespace torchscribe
