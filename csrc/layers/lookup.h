// `embedding` in a narrow table, which widens only the rows that it is asked for.
#pragma once

#include "ir/graph.h"
#include "values/narrow_weight.h"

namespace torchscribe::layers {

std::shared_ptr<const NativeKernel> make_lookup_kernel(NarrowWeight table, Operand indices);

}  // namespace torchscribe::layers
