// Kernels that only move elements. They depend on nothing but element sizes, so they are built in.
#include <cstring>

#include "kernels/backend.h"
#include "kernels/render.h"

namespace torchscribe::kernels {
namespace {

template <int64_t kBytes>
void copy_row(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, count * kBytes);
    return;
  }
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride * kBytes, from + i * from_stride * kBytes, kBytes);
}

template <int64_t kBytes>
int copy(char* const* data, const int64_t* strides, const Number*, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    copy_row<kBytes>(data[0] + row * strides[1] * kBytes, strides[0], data[1] + row * strides[3] * kBytes, strides[2],
                     columns);
  }
  return 0;
}

template <int64_t kBytes, typename Index>
int gather(char* const* data, const int64_t* strides, const Number* numbers, int64_t rows, int64_t columns) {
  const Lookup lookup{numbers[0].i64, numbers[1].i64, numbers[2].i64};
  const int64_t to_stride = strides[0], from_stride = strides[2], index_stride = strides[4];
  for (int64_t row = 0; row < rows; ++row) {
    char* to = data[0] + row * strides[1] * kBytes;
    const char* from = data[1] + row * strides[3] * kBytes;
    const Index* index = reinterpret_cast<const Index*>(data[2]) + row * strides[5];
    int64_t offset = 0;
    if (index_stride == 0) {
      if (!lookup.find(*index, offset)) return 1;
      copy_row<kBytes>(to, to_stride, from + offset * kBytes, from_stride, columns);
      continue;
    }
    for (int64_t i = 0; i < columns; ++i) {
      if (!lookup.find(index[i * index_stride], offset)) return 1;
      std::memcpy(to + i * to_stride * kBytes, from + (offset + i * from_stride) * kBytes, kBytes);
    }
  }
  return 0;
}

template <int64_t kBytes>
const Launcher* launcher_for(std::span<const Stage::Binding> bindings) {
  const auto make = [&](CpuEntry entry) {
    Kernel kernel;
    for (const Stage::Binding& binding : bindings) kernel.buffers.push_back(binding.buffer);
    return launcher_of(kernel, entry).release();  // other threads may still run it while the process exits
  };
  if (bindings.size() == 2) {
    static const Launcher* copies = make(copy<kBytes>);
    return copies;
  }
  if (bindings[2].buffer.dtype == c10::ScalarType::Int) {
    static const Launcher* by_int32 = make(gather<kBytes, int32_t>);
    return by_int32;
  }
  static const Launcher* by_int64 = make(gather<kBytes, int64_t>);
  return by_int64;
}

}  // namespace

const Launcher* find_copier(const Stage& stage) {
  switch (c10::elementSize(stage.bindings[0].buffer.dtype)) {
    case 1: return launcher_for<1>(stage.bindings);
    case 2: return launcher_for<2>(stage.bindings);
    case 4: return launcher_for<4>(stage.bindings);
    default: return launcher_for<8>(stage.bindings);
  }
}

}  // namespace torchscribe::kernels
