#include "dense/product.h"

namespace torchscribe::dense {

int vector_lanes() { return TORCHSCRIBE_HOST_ISA(kLanes); }
int panel_width() { return TORCHSCRIBE_HOST_ISA(kPanelWidth); }

void multiply(const Product& product) { TORCHSCRIBE_HOST_ISA(multiply)(product); }

void pack(const float* source, int64_t depth, int64_t columns, int64_t depth_stride, int64_t column_stride,
          float* panels) {
  TORCHSCRIBE_HOST_ISA(pack)(source, depth, columns, depth_stride, column_stride, panels);
}

void activate(float* values, int64_t rows, int64_t columns, int64_t stride, const Epilogue& epilogue) {
  TORCHSCRIBE_HOST_ISA(activate)(values, rows, columns, stride, epilogue);
}

}  // namespace torchscribe::dense
