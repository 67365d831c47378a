// Cuts an iteration space into tiles and runs a C kernel over them on ATen's threads.
#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>

#include "kernels/backend.h"
#include "kernels/c_compiler.h"
#include "kernels/render.h"

namespace torchscribe::kernels {
namespace {

// Large enough to hide the cost of a call, and small enough to share out evenly.
constexpr int64_t kTileElements = 4096;
// Tiles over a transposed buffer are square, so that the next rows find its cache lines still there.
constexpr int64_t kTransposedColumns = 64;
// Below this many elements, waking other threads costs more than it saves.
constexpr int64_t kSerialElements = 32768;
constexpr int64_t kSerialCostlyElements = 8192;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Equal parts, so that no tile is left too short for a vector.
int64_t part_size(int64_t size, int64_t limit, int64_t multiple) {
  return std::min(size, divide_up(divide_up(size, divide_up(size, limit)), multiple) * multiple);
}

struct Tiling {
  explicit Tiling(const Loops& loops) : columns(loops.sizes[0]), rows(loops.sizes.size() > 1 ? loops.sizes[1] : 1) {
    const bool transposed = rows > 1 && std::ranges::any_of(loops.strides, [](const c10::DimVector& strides) {
                              return strides[1] != 0 && strides[1] < strides[0];
                            });
    const int64_t widest = transposed ? std::max(kTransposedColumns, kTileElements / rows) : kTileElements;
    tile_columns = part_size(columns, widest, kTransposedColumns);
    tile_rows = part_size(rows, std::max<int64_t>(1, kTileElements / tile_columns), 1);
    across = divide_up(columns, tile_columns);
    down = divide_up(rows, tile_rows);
    count = across * down;
    for (size_t dim = 2; dim < loops.sizes.size(); ++dim) count *= loops.sizes[dim];
  }

  int64_t columns, rows;
  int64_t tile_columns, tile_rows;
  int64_t across, down, count;  // in tiles
};

class CpuLauncher final : public Launcher {
 public:
  CpuLauncher(const Kernel& kernel, CpuEntry entry) : entry_(entry) {
    for (const Buffer& buffer : kernel.buffers) element_sizes_.push_back(c10::elementSize(buffer.dtype));
    const bool costly = std::ranges::any_of(kernel.body, [](const Instruction& i) { return is_costly(i.op); });
    serial_elements_ = costly ? kSerialCostlyElements : kSerialElements;
  }

  bool launch(const Loops& loops, std::span<char* const> data, std::span<const Number> numbers) const override {
    c10::SmallVector<int64_t, 32> strides;
    for (const c10::DimVector& own : loops.strides) strides.append({own[0], own.size() > 1 ? own[1] : 0});
    if (loops.sizes.size() == 1 && loops.sizes[0] <= serial_elements_) {
      return entry_(data.data(), strides.data(), numbers.data(), 1, loops.sizes[0]) == 0;
    }

    const Tiling tiling(loops);
    std::atomic<bool> succeeded = true;
    const int64_t grain = divide_up(serial_elements_, tiling.tile_rows * tiling.tile_columns);
    at::parallel_for(0, tiling.count, grain, [&](int64_t begin, int64_t end) {
      std::vector<char*> corner(data.size());
      c10::DimVector position(std::max<size_t>(loops.sizes.size(), 2));
      for (int64_t tile = begin; tile < end; ++tile) {
        locate(tile, tiling, loops, position);
        for (size_t b = 0; b < data.size(); ++b) {
          int64_t offset = 0;
          for (size_t dim = 0; dim < loops.sizes.size(); ++dim) offset += position[dim] * loops.strides[b][dim];
          corner[b] = data[b] + offset * element_sizes_[b];
        }
        const int64_t columns = std::min(tiling.tile_columns, tiling.columns - position[0]);
        const int64_t rows = std::min(tiling.tile_rows, tiling.rows - position[1]);
        if (entry_(corner.data(), strides.data(), numbers.data(), rows, columns) != 0) succeeded = false;
      }
    });
    return succeeded;
  }

 private:
  static void locate(int64_t tile, const Tiling& tiling, const Loops& loops, c10::DimVector& position) {
    const auto take = [&](int64_t size) { return std::exchange(tile, tile / size) % size; };
    position[0] = take(tiling.across) * tiling.tile_columns;
    position[1] = take(tiling.down) * tiling.tile_rows;
    for (size_t dim = 2; dim < loops.sizes.size(); ++dim) position[dim] = take(loops.sizes[dim]);
  }

  CpuEntry entry_;
  std::vector<int64_t> element_sizes_;
  int64_t serial_elements_;
};

}  // namespace

std::unique_ptr<Launcher> build_for_cpu(const Kernel& kernel, const std::string& source) {
  return std::make_unique<CpuLauncher>(kernel, reinterpret_cast<CpuEntry>(load_c(source, kEntryName)));
}

}  // namespace torchscribe::kernels
