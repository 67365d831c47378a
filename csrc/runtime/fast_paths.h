// Views, small gathers and the like for plain CPU tensors, at a fraction of the cost of a call of the dispatcher.
#pragma once

#include "ir/operator.h"
#include "values/primitive.h"

namespace torchscribe {

// Gives exactly what the operator gives, or returns false having done nothing: for any case that is unusual or raises.
using FastPath = bool (*)(Args arguments, Value& result);

FastPath find_fast_path(const Operator& op);  // null if it has none

}  // namespace torchscribe
