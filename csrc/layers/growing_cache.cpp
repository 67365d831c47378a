#include "layers/growing_cache.h"

#include <c10/core/CPUAllocator.h>

#include <atomic>
#include <cstring>

#include "layers/plain.h"
#include "values/fast_tensors.h"

namespace torchscribe::layers {
namespace {

constexpr int64_t kRank = 4;  // batch, head, position, feature
constexpr int64_t kPositions = 2;
constexpr int64_t kMinSpareRows = 16;

// The context of a buffer's storage. Rows below `filled` never change, so every earlier view stays valid.
struct Buffer {
  at::Tensor memory;  // [batch, head, capacity, feature]
  std::atomic<int64_t> filled = 0;

  static void destroy(void* buffer) { delete static_cast<Buffer*>(buffer); }
};

c10::Storage new_buffer(c10::IntArrayRef sizes, int64_t filled, c10::ScalarType dtype) {
  auto* buffer =
      new Buffer{empty_cpu({sizes[0], sizes[1], filled + filled / 4 + kMinSpareRows, sizes[3]}, dtype), filled};
  return {c10::Storage::use_byte_size_t(), buffer->memory.nbytes(),
          c10::DataPtr(buffer->memory.mutable_data_ptr(), buffer, Buffer::destroy, c10::kCPU)};
}

Buffer* buffer_of(const c10::Storage& storage) { return storage.data_ptr().cast_context<Buffer>(Buffer::destroy); }

// Takes the rows after the cache's for the caller, if the cache is all that its buffer holds and there is room.
bool claim_rows(const at::Tensor& cache, int64_t total) {
  Buffer* buffer = buffer_of(cache.storage());
  if (!buffer || cache.dtype() != buffer->memory.dtype() || cache.storage_offset() != 0 ||
      cache.strides() != buffer->memory.strides())
    return false;
  for (int64_t dim = 0; dim < kRank; ++dim) {
    const int64_t size = buffer->memory.size(dim);
    if (dim == kPositions ? total > size : cache.size(dim) != size) return false;
  }
  int64_t filled = cache.size(kPositions);
  return buffer->filled.compare_exchange_strong(filled, total);
}

void copy_rows(const at::Tensor& from, const at::Tensor& to, int64_t first_row) {
  const c10::IntArrayRef sizes = from.sizes(), strides = from.strides();
  const int64_t run = strides[kPositions] == sizes[3] ? sizes[kPositions] : 1;
  const int64_t item = from.itemsize(), row_bytes = sizes[3] * item;
  const char* source = static_cast<const char*>(from.const_data_ptr());
  char* target = static_cast<char*>(to.mutable_data_ptr()) + first_row * row_bytes;
  for (int64_t batch = 0; batch < sizes[0]; ++batch) {
    for (int64_t head = 0; head < sizes[1]; ++head, target += to.strides()[1] * item) {
      for (int64_t row = 0; row < sizes[kPositions]; row += run) {
        std::memcpy(target + row * row_bytes,
                    source + (batch * strides[0] + head * strides[1] + row * strides[kPositions]) * item,
                    run * row_bytes);
      }
    }
  }
}

class AppendKernel final : public NativeKernel {
 public:
  AppendKernel(Operand cache, Operand rows) : cache_(std::move(cache)), rows_(std::move(rows)) {}

  Layer layer() const override { return {Layer::Kind::AppendRows}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const at::Tensor *cache = any_floats(value_of(cache_, inputs)), *rows = any_floats(value_of(rows_, inputs));
    if (!cache || !rows || cache->dtype() != rows->dtype() || cache->dim() != kRank || rows->dim() != kRank ||
        cache->stride(3) != 1 || rows->stride(3) != 1 || !modes_are_plain()) {
      return false;
    }
    std::array<int64_t, kRank> sizes;
    for (int64_t dim = 0; dim < kRank; ++dim) {
      if (dim != kPositions && cache->size(dim) != rows->size(dim)) return false;
      sizes[dim] = cache->size(dim) + (dim == kPositions ? rows->size(dim) : 0);
    }
    const bool in_place = claim_rows(*cache, sizes[kPositions]);
    c10::Storage storage = in_place ? cache->storage() : new_buffer(sizes, sizes[kPositions], cache->scalar_type());
    const at::Tensor& memory = buffer_of(storage)->memory;
    if (!in_place) copy_rows(*cache, memory, 0);
    copy_rows(*rows, memory, cache->size(kPositions));
    at::Tensor result = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), memory.dtype());
    result.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(sizes), memory.strides());
    outputs[0] = std::move(result);
    return true;
  }

 private:
  Operand cache_;
  Operand rows_;
};

}  // namespace

std::shared_ptr<const NativeKernel> make_append_kernel(Operand cache, Operand rows) {
  return std::make_shared<AppendKernel>(std::move(cache), std::move(rows));
}

}  // namespace torchscribe::layers
