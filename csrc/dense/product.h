// The float32 register-tile product that linear layers, attention and convolutions share. All strides count floats.
#pragma once

#include <cstdint>

#include "dense/isa.h"
#include "values/narrow_layout.h"

namespace torchscribe::dense {

enum class Activation : uint8_t { None, Clamp, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Hardswish, Hardsigmoid };

// result = activation(product + bias + addend) * factor. Null parts are left out.
struct Epilogue {
  const float* bias = nullptr;    // one for each column, readable to the end of the last panel
  const float* addend = nullptr;  // may be the result's own memory
  int64_t addend_stride = 0;
  Activation activation = Activation::None;
  float low = 0;  // Clamp's bounds; relu is 0 to infinity. NaNs pass through.
  float high = 0;
  const float* factor = nullptr;
  int64_t factor_stride = 0;
};

// c[rows, columns] = epilogue(A[rows, taps * depth] B[taps * depth, columns])
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t taps = 1;

  // Row i of A is `taps` runs of `depth` floats. Run t starts at
  //   a_pointers[i * taps + t], if a_pointers is given, and otherwise at
  //   a + (row_offsets ? row_offsets[i] : i * a_stride) + (tap_offsets ? tap_offsets[t] : 0).
  const float* a = nullptr;
  int64_t a_stride = 0;
  int64_t a_step = 1;  // between the floats of a run
  const int64_t* row_offsets = nullptr;
  const int64_t* tap_offsets = nullptr;
  const float* const* a_pointers = nullptr;

  // B is in panels of panel_width() columns: B(k, j) = b[j / width * panel_stride + k * b_stride + j % width].
  // Its rows are read in whole vectors, so up to the next multiple of vector_lanes() columns.
  const float* b = nullptr;
  int64_t panel_stride = 0;
  int64_t b_stride = 0;   // 0 for packed panels, where it is the width. A plain matrix has panel_stride = width.
  bool prefetch = false;  // B is probably not in the cache: fetch each panel while the one before it is in use

  // Or B is a narrow matrix. A is then plain: one tap, and rows at `a_stride`.
  Precision precision = Precision::Float32;
  const uint8_t* narrow = nullptr;

  float* c = nullptr;
  int64_t c_stride = 0;
  Epilogue epilogue;
};

inline constexpr int kTileRows = 6;

TORCHSCRIBE_PER_ISA(extern const int kLanes; extern const int kPanelWidth; void multiply(const Product& product);
                    void pack(const float* source, int64_t depth, int64_t columns, int64_t depth_stride,
                              int64_t column_stride, float* panels);
                    void activate(float* values, int64_t rows, int64_t columns, int64_t stride,
                                  const Epilogue& epilogue);
                    // The product of x with each of `count` rows.
                    void dot_rows(const float* x, const float* rows, int64_t stride, int64_t count, int64_t depth,
                                  float* results);)

int vector_lanes();
int panel_width();

// On the calling thread. For each panel it goes through all the rows, so give it as many as the L2 cache holds.
void multiply(const Product& product);

// Writes B(k, j) = source[k * depth_stride + j * column_stride] as packed panels, whose stride is depth * width. The
// last is filled up with zeros.
void pack(const float* source, int64_t depth, int64_t columns, int64_t depth_stride, int64_t column_stride,
          float* panels);

// Applies the epilogue's activation and factor in place.
void activate(float* values, int64_t rows, int64_t columns, int64_t stride, const Epilogue& epilogue);

}  // namespace torchscribe::dense
