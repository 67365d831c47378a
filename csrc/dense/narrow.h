// Products with narrow weights, which values/narrow_layout.h describes.
#pragma once

#include <cstdint>

#include "dense/product.h"

namespace torchscribe::dense {

TORCHSCRIBE_PER_ISA(
    // Writes one panel, of up to 16 columns. Returns false if a weight is not finite, or would not stay so.
    bool narrow_panel(Precision precision, const float* source, int64_t depth, int64_t columns, int64_t depth_stride,
                      int64_t column_stride, uint8_t* panel);
    // Writes a matrix of that many columns as pack() would.
    void widen_panels(Precision precision, const uint8_t* panels, int64_t depth, int64_t columns, float* packed);)

// Rounds the product's rows into `scratch`, and multiplies. Returns false, with nothing written, if this instruction
// set has no tile for the precision, or if a value is not finite. `is_rounded` says that the last call left them there.
using NarrowMultiply = bool(const Product& product, void* scratch, bool is_rounded);
inline constexpr int64_t kScratchForBlock = 132;  // bytes, for each row

TORCHSCRIBE_PER_ISA(NarrowMultiply multiply_narrow;)
namespace baseline::with_dot {
NarrowMultiply multiply_narrow;
}
namespace avx2::with_vnni {
NarrowMultiply multiply_narrow;
}
namespace avx512::with_vnni {
NarrowMultiply multiply_narrow;
}

int64_t narrow_panel_bytes(Precision precision, int64_t depth);

// Writes one column of a matrix as `depth` floats.
void widen_column(Precision precision, const uint8_t* matrix, int64_t depth, int64_t column, float* values);

// On the calling thread. The products have the same A and the same precision.
void multiply_narrow_in_blocks(const Product* products, int64_t count);

}  // namespace torchscribe::dense
