// Launches generated kernels on CUDA.
#include <ATen/ops/empty.h>

#include <algorithm>
#include <bit>

#include "kernels/backend.h"
#include "kernels/cuda_driver.h"
#include "kernels/sweeps.h"

namespace torchscribe::kernels {
namespace {

class CudaLauncher final : public Launcher {
 public:
  CudaLauncher(const Kernel& kernel, const std::string& source, c10::DeviceIndex index)
      : kernel_(source, index), index_(index) {
    if (!kernel.indexing.split) return;
    const Sweeps sweeps(kernel);
    phases_ = std::ssize(sweeps.passes), ends_with_walk_ = !sweeps.passes.back().inside.empty();
    totals_of_item_ = std::ranges::count(kernel.body, Op::Reduce, &Instruction::op) *
                      (kernel.sweep == Sweep::Depth ? kernel.indexing.lanes : 1);
  }

  bool launch(const Loops& loops, std::span<char* const> data, std::span<const Number> numbers) const override {
    // The struct that render_cuda() declares.
    Grid grid = loops.grid;
    const int64_t parts = grid.blocks / grid.groups;
    const at::Tensor totals = totals_of_item_ == 0
                                  ? at::Tensor()
                                  : at::empty({totals_of_item_ * grid.items * parts},
                                              at::TensorOptions(c10::kLong).device(c10::kCUDA, index_));
    c10::SmallVector<int64_t, 128> words = {
        0,          parts,       totals.defined() ? reinterpret_cast<intptr_t>(totals.data_ptr()) : 0,
        grid.items, grid.groups, grid.span};
    words.append(loops.sizes);
    for (size_t b = 0; b < data.size(); ++b) {
      words.push_back(reinterpret_cast<intptr_t>(data[b]));
      words.append(loops.strides[b]);
    }
    for (const Number& number : numbers) words.push_back(std::bit_cast<int64_t>(number));
    if (numbers.empty()) words.push_back(0);
    for (int64_t& phase = words[0]; phase < phases_; ++phase) {
      if (phase + 1 == phases_ && !ends_with_walk_) grid.blocks = grid.groups;
      if (!kernel_.launch(grid, {words.data(), words.size()})) return false;
    }
    return true;
  }

 private:
  CudaKernel kernel_;
  c10::DeviceIndex index_;
  int64_t phases_ = 1, totals_of_item_ = 0;
  bool ends_with_walk_ = true;
};

}  // namespace

std::unique_ptr<Launcher> build_for_cuda(const Kernel& kernel, const std::string& source, c10::DeviceIndex device) {
  return std::make_unique<CudaLauncher>(kernel, source, device);
}

}  // namespace torchscribe::kernels
