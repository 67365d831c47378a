// The levels of torch.func and of forward-mode autograd. libtorch does the batching and the differentiating.
#pragma once

#include <string>

#include "values/value.h"

namespace torchscribe::transforms {

// `kind` is "vmap", "grad", "jvp" or "dual". The other two are for "vmap". modes::leave ends the scope that it returns.
Value enter(const std::string& kind, const Value& batch_size, const Value& randomness);
// Of the innermost transform, or 0 outside them all.
int64_t level();

}  // namespace torchscribe::transforms
