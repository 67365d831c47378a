#include "values/fast_tensors.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "system/forking.h"

namespace torchscribe {
namespace {

constexpr size_t kMaxIdleBytes = size_t{64} << 20;
constexpr size_t kMaxRecycledBytes = size_t{32} << 20;
constexpr size_t kSmallestBytes = 64;
constexpr int kLockAttempts = 4096;

// It lies before the data, whose alignment it keeps.
struct alignas(64) Header {
  size_t capacity;
  Header* next;
};

// Eight sizes to each doubling, so that a block wastes an eighth at most.
constexpr int shift_of(size_t bytes) { return static_cast<int>(std::bit_width(bytes - 1)) - 4; }
constexpr size_t round_up(size_t bytes) { return (((bytes - 1) >> shift_of(bytes)) + 1) << shift_of(bytes); }
constexpr size_t list_of(size_t capacity) { return 8 * shift_of(capacity) + (capacity >> shift_of(capacity)); }

// Freed blocks by size, the latest first, since it is likeliest to be in a cache. A thread that finds the pool busy for
// long goes to the system instead of waiting, which also keeps a forked child from hanging.
class Pool {
 public:
  Header* take(size_t capacity) {
    if (!lock()) return nullptr;
    Header*& first = lists_[list_of(capacity)];
    Header* block = first;
    if (block) {
      first = block->next;
      idle_bytes_ -= capacity;
    }
    busy_.clear(std::memory_order_release);
    return block;
  }

  void give(Header* block) {
    if (block->capacity > kMaxRecycledBytes || !lock()) return c10::free_cpu(block);
    // Going round the sizes makes room for those that are now in use.
    while (idle_bytes_ + block->capacity > kMaxIdleBytes) {
      victim_ = (victim_ + 1) % lists_.size();
      if (Header* old = lists_[victim_]) {
        lists_[victim_] = old->next;
        idle_bytes_ -= old->capacity;
        c10::free_cpu(old);
      }
    }
    block->next = std::exchange(lists_[list_of(block->capacity)], block);
    idle_bytes_ += block->capacity;
    busy_.clear(std::memory_order_release);
  }

 private:
  // The threads of one operator come at the same moment, and each that gave up at once would add a block to the pool.
  bool lock() {
    for (int attempt = 0; attempt < kLockAttempts; ++attempt) {
      if (!busy_.test(std::memory_order_relaxed) && !busy_.test_and_set(std::memory_order_acquire)) return true;
    }
    return false;
  }

  std::atomic_flag busy_;
  std::array<Header*, list_of(kMaxRecycledBytes) + 1> lists_{};
  size_t idle_bytes_ = 0;
  size_t victim_ = 0;
};

constinit Pool pool;

class RecyclingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, nullptr, &release, at::kCPU};
    bool recycled = bytes <= kMaxRecycledBytes;
    size_t capacity = recycled ? round_up(std::max(bytes, kSmallestBytes)) : bytes;
    Header* block = recycled ? pool.take(capacity) : nullptr;
    if (!block) block = new (c10::alloc_cpu(sizeof(Header) + capacity)) Header{capacity, nullptr};
    return {block + 1, block + 1, &release, at::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { std::memcpy(to, from, bytes); }

 private:
  static void release(void* data) {
    if (data) pool.give(static_cast<Header*>(data) - 1);
  }
};

c10::Allocator* allocator() {
  static auto* instance = new RecyclingAllocator;  // never freed, as tensors may outlive this library's statics
  return instance;
}

// Only a storage whose deleter takes its own address can be sealed, so that address has to lead to the owner.
class Loans {
 public:
  static c10::DataPtr lend(const std::shared_ptr<void>& memory) {
    const std::lock_guard lock(all().mutex_);
    all().owners_.emplace(memory.get(), memory);
    return {memory.get(), memory.get(), &give_back, c10::kCPU};
  }

 private:
  static Loans& all() {
    static auto* instance = new Loans;  // never freed, as tensors may outlive this library's statics
    return *instance;
  }

  static void give_back(void* start) {
    const std::lock_guard lock(all().mutex_);
    all().owners_.erase(all().owners_.find(start));
  }

  Mutex mutex_;
  std::unordered_multimap<const void*, std::shared_ptr<void>> owners_;
};

constexpr c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);

}  // namespace

c10::Storage borrowed_storage(std::shared_ptr<void> memory, size_t bytes) {
  c10::DataPtr data = bytes ? Loans::lend(memory) : c10::GetCPUAllocator()->allocate(0);
  return {c10::Storage::use_byte_size_t(), bytes, std::move(data), c10::GetCPUAllocator(), true};
}

at::Tensor empty_cpu(c10::IntArrayRef sizes, c10::ScalarType dtype) {
  return at::detail::empty_generic(sizes, allocator(), kCpu, dtype, std::nullopt);
}

at::Tensor empty_strided_cpu(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype) {
  return at::detail::empty_strided_generic(sizes, strides, allocator(), kCpu, dtype);
}

}  // namespace torchscribe
