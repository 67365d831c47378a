#pragma once

#include "runtime/code_cache.h"
#include "values/primitive.h"

namespace torchscribe {

// Runs any intrinsic but those that have an opcode of their own. One with no result returns None.
Value run_intrinsic(Intrinsic intrinsic, Args arguments, CodeCache& cache, LocationId location);

// The dict of ts::table, from two tuples.
Value make_table(const Value& keys, const Value& values);

}  // namespace torchscribe
