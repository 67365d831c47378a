// Describes a site to replay/, which runs it with no frame around it.
#pragma once

#include "runtime/bytecode.h"

namespace torchscribe {

// Null if it has no use for a device. Where the program `recovers` from errors, running out of memory must not come
// late.
std::shared_ptr<const replay::Work> work_of(const Function& function, const Node& node, const bytecode::Site& site,
                                            bool recovers);

}  // namespace torchscribe
