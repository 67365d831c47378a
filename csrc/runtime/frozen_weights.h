// Notices every write to a weight that the passes have taken for a constant.
//
// A version counter misses writes through `.data`, NumPy and pointers. But PyTorch moves a copy-on-write storage to new
// memory before it gives anyone a pointer to write through. A weight with such a storage is sealed, and its address
// tells whether it is as it was. Any other may be written at any time, so each call compares its contents.
#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace torchscribe {

bool is_sealed(const at::Tensor& tensor);
// Only for a tensor to whose memory nobody holds a pointer. It does nothing if that memory is shared or foreign.
void seal(const at::Tensor& tensor);
void seal_constants(const std::vector<Slot>& slots);
// For a tensor that the program itself may write, since two threads must not race to move it.
void unseal(const at::Tensor& tensor);

class WeightWatch {
 public:
  // Replaces each chosen weight that is sealed with a twin, which keeps the present memory to itself.
  WeightWatch(std::vector<Slot>& slots, const std::vector<bool>& chosen);
  ~WeightWatch();

  bool is_current() const;

 private:
  struct Stamp;

  std::vector<Stamp> stamps_;
  std::vector<std::string_view> unsealed_;
  std::string checksum_;  // of those
};

}  // namespace torchscribe
