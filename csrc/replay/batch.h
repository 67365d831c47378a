// Work for one device that has been answered and not yet launched.
#pragma once

#include "replay/outcome.h"

namespace torchscribe::replay {

class Batch {
 public:
  // The memory of an operand that was there before the batch.
  struct Input {
    c10::Storage storage;
    int64_t offset, item_bytes, bytes;
    bool is_written;

    const char* address() const { return static_cast<const char*>(storage.data()) + offset * item_bytes; }
  };

  // Whether the tensor has memory, or is waiting for some from this batch.
  bool can_read(const at::Tensor& tensor) const;
  // The results get storages with no memory yet.
  void add(std::shared_ptr<const Outcome> outcome, const Tensors& tensors, std::span<Value> results);

  size_t size() const { return steps_.size(); }
  int64_t bytes_made() const { return bytes_made_; }
  const std::vector<Input>& inputs() const { return inputs_; }

  // Ends the adding. Batches with equal keys launch the same kernels, given inputs at the same addresses.
  const std::vector<int64_t>& close();
  // The new storages that the program still holds.
  const std::vector<size_t>& kept() const { return kept_; }
  int64_t bytes_of(size_t place) const { return static_cast<int64_t>(made_[place].nbytes()); }

  // Launches the steps on these inputs. For each new storage that is kept, `memory` gets one with its contents.
  void run(std::span<const Input> inputs, std::vector<c10::Storage>& memory) const;
  // Moves the memory into the storages that wait for it.
  void settle(std::vector<c10::Storage>& memory);

  c10::Device device = c10::kCUDA;

 private:
  struct Source {
    int64_t made;  // which new storage, or else the complement of which input
    int64_t offset = 0;
  };

  std::optional<size_t> place_of(const c10::Storage& storage) const;
  c10::Storage memory_for(const Layout& layout, Value result, std::span<const c10::StorageImpl* const> others) const;

  std::vector<std::shared_ptr<const Outcome>> steps_;
  std::vector<Source> sources_;  // for each tensor operand of each step
  std::vector<Input> inputs_;
  std::vector<c10::Storage> made_;
  std::vector<size_t> last_uses_;  // of those, as steps
  std::vector<size_t> kept_;
  std::vector<int64_t> key_;
  int64_t bytes_made_ = 0;
};

// From PyTorch's allocator, for the current stream.
c10::Storage allocate(int64_t bytes, c10::Device device);

}  // namespace torchscribe::replay
