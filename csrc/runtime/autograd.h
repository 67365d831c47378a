// The autograd:: operators, which docs/internals/ir.md describes. They build on PyTorch's engine and need no Python.
#pragma once

#include "values/primitive.h"

namespace torchscribe::autograd {

Value grad(Args arguments);
void backward(Args arguments);
void register_hook(Args arguments);
Value attach(Args arguments);
Value checkpoint(Args arguments);
bool is_plain_backward();

}  // namespace torchscribe::autograd
