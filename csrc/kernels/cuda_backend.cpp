// Launches generated kernels on CUDA.
#include <bit>

#include "kernels/backend.h"
#include "kernels/cuda_driver.h"

namespace torchscribe::kernels {
namespace {

class CudaLauncher final : public Launcher {
 public:
  CudaLauncher(const std::string& source, c10::DeviceIndex index) : kernel_(source, index) {}

  bool launch(const Loops& loops, std::span<char* const> data, std::span<const Number> numbers) const override {
    // The struct that render_cuda() declares.
    const Grid& grid = loops.grid;
    c10::SmallVector<int64_t, 128> words = {grid.items, grid.groups, grid.span};
    words.append(loops.sizes);
    for (size_t b = 0; b < data.size(); ++b) {
      words.push_back(reinterpret_cast<intptr_t>(data[b]));
      words.append(loops.strides[b]);
    }
    for (const Number& number : numbers) words.push_back(std::bit_cast<int64_t>(number));
    if (numbers.empty()) words.push_back(0);
    return kernel_.launch(grid, {words.data(), words.size()});
  }

 private:
  CudaKernel kernel_;
};

}  // namespace

std::unique_ptr<Launcher> build_for_cuda(const std::string& source, c10::DeviceIndex device) {
  return std::make_unique<CudaLauncher>(source, device);
}

}  // namespace torchscribe::kernels
