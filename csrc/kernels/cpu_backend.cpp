// Cuts an iteration space into tiles and runs a kernel over them on ATen's threads.
#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <atomic>

#include "kernels/backend.h"
#include "kernels/block_interpreter.h"
#include "kernels/c_compiler.h"
#include "kernels/render.h"
#include "kernels/sweeps.h"
#include "system/integers.h"

namespace torchscribe::kernels {
namespace {

// Large enough to hide the cost of a call, and small enough to share out evenly.
constexpr int64_t kTileElements = 8192;
// Tiles over a transposed buffer are square, so that the next rows find its cache lines still there.
constexpr int64_t kTransposedColumns = 64;
// Below this many elements, waking other threads costs more than it saves.
constexpr int64_t kSerialElements = 32768;
constexpr int64_t kSerialCostlyElements = 8192;
// Their number depends on the row alone, so the result does not depend on the threads.
constexpr int64_t kMostPieces = 256;
// Up to this much memory for saved values lies on the stack.
constexpr int64_t kSmallScratch = 32768;

// Equal parts, so that no tile is left too short for a vector.
int64_t part_size(int64_t size, int64_t limit, int64_t multiple) {
  return std::min(size, divide_up(divide_up(size, divide_up(size, limit)), multiple) * multiple);
}

int64_t rows_of(const Loops& loops) { return loops.sizes.size() > 1 ? loops.sizes[1] : 1; }

struct Tiling {
  Tiling(const Loops& loops, Sweep sweep) : columns(loops.sizes[0]), rows(rows_of(loops)) {
    const bool transposed = rows > 1 && std::ranges::any_of(loops.strides, [](const c10::DimVector& strides) {
                              return strides[1] != 0 && strides[1] < strides[0];
                            });
    const int64_t area = kTileElements / loops.depth;
    const int64_t widest = std::max(kTransposedColumns, transposed ? area / rows : area);
    tile_columns =
        sweep == Sweep::Columns || sweep == Sweep::Pieces ? columns : part_size(columns, widest, kTransposedColumns);
    tile_rows = part_size(rows, std::max<int64_t>(1, area / tile_columns), 1);
    across = divide_up(columns, tile_columns);
    down = divide_up(rows, tile_rows);
    count = across * down;
    for (size_t dim = 2; dim < loops.sizes.size(); ++dim) count *= loops.sizes[dim];
  }

  int64_t columns, rows;
  int64_t tile_columns, tile_rows;
  int64_t across, down, count;  // in tiles
};

template <typename Entry>
class CpuLauncher final : public Launcher {
 public:
  CpuLauncher(const Kernel& kernel, Entry entry)
      : entry_(std::move(entry)),
        sweep_(kernel.sweep),
        saved_(kIsCompiled ? count_saved(kernel) : 0),
        registers_(kernel.body.size()) {
    for (const Buffer& buffer : kernel.buffers) element_sizes_.push_back(c10::elementSize(buffer.dtype));
    const bool costly = std::ranges::any_of(kernel.body, [](const Instruction& i) { return is_costly(i.op); });
    for (const Sweeps::Pass& pass : Sweeps(kernel).passes) walks_.push_back(!pass.inside.empty());
    serial_elements_ = costly ? kSerialCostlyElements : kSerialElements;
    if (const Buffer& first = kernel.buffers[0]; first.is_output && first.positions >= 0) {
      scatter_ = kernel.parameter_count;
      if (!kIsCompiled || !moves_rows(kernel, first)) serial_elements_ = INT64_MAX / 2;
    }
  }

  bool launch(const Loops& loops, std::span<char* const> data, std::span<const Number> numbers) const override {
    if (sweep_ == Sweep::Pieces) return launch_in_pieces(loops, data, numbers);
    const int64_t columns = loops.sizes[0], rows = rows_of(loops);
    if (loops.sizes.size() <= 2 && columns * rows * loops.depth <= serial_elements_) {
      if (saved_ == 0) return entry_(data.data(), loops.tile.data(), numbers.data(), rows, columns) == 0;
      Pointers pointers(data, scratch_for(loops));
      return entry_(pointers.data.data(), loops.tile.data(), numbers.data(), rows, columns) == 0;
    }

    const Tiling tiling(loops, sweep_);
    std::atomic<bool> succeeded = true;
    const auto run_tiles = [&](int64_t begin, int64_t end, const Number* own_numbers) {
      Pointers corner(data, scratch_for(loops));
      c10::DimVector position(std::max<size_t>(loops.sizes.size(), 2));
      for (int64_t tile = begin; tile < end; ++tile) {
        locate(tile, tiling, loops, position);
        point_at(position, loops, data, corner.data.data());
        const int64_t width = std::min(tiling.tile_columns, columns - position[0]);
        const int64_t height = std::min(tiling.tile_rows, rows - position[1]);
        if (entry_(corner.data.data(), loops.tile.data(), own_numbers, height, width) != 0) succeeded = false;
      }
    };
    const int64_t grain = divide_up(serial_elements_, tiling.tile_rows * tiling.tile_columns * loops.depth);
    if (scatter_ < 0) {
      at::parallel_for(0, tiling.count, grain,
                       [&](int64_t begin, int64_t end) { run_tiles(begin, end, numbers.data()); });
      return succeeded;
    }
    // Each thread goes through all the rows, and computes those that are added to its own part of the target.
    const int64_t extent = numbers[scatter_].i64, step = numbers[scatter_ + 1].i64;
    at::parallel_for(0, extent, divide_up(extent, divide_up(tiling.count, grain)), [&](int64_t first, int64_t last) {
      c10::SmallVector<Number, 32> own(numbers.begin(), numbers.end());
      own[scatter_ + 3].i64 = first * step, own[scatter_ + 4].i64 = last * step;
      run_tiles(0, tiling.count, own.data());
    });
    return succeeded;
  }

 private:
  // The addresses of the buffers, and then that of one thread's scratch memory.
  struct Pointers {
    Pointers(std::span<char* const> buffers, int64_t bytes) : data(buffers.begin(), buffers.end()) {
      if (bytes > kSmallScratch) large = c10::GetCPUAllocator()->allocate(bytes);
      data.push_back(large ? static_cast<char*>(large.get()) : small);
    }

    c10::SmallVector<char*, 32> data;
    c10::DataPtr large;
    alignas(kScratchAlignment) char small[kSmallScratch];
  };

  void point_at(const c10::DimVector& position, const Loops& loops, std::span<char* const> data, char** corner) const {
    for (size_t b = 0; b < data.size(); ++b) {
      int64_t offset = 0;
      for (size_t dim = 0; dim < loops.sizes.size(); ++dim) offset += position[dim] * loops.strides[b][dim];
      corner[b] = data[b] + offset * element_sizes_[b];
    }
  }

  bool launch_in_pieces(const Loops& loops, std::span<char* const> data, std::span<const Number> numbers) const {
    const Tiling rows(loops, sweep_);
    const int64_t extent = rows.columns;
    const int64_t length =
        part_size(extent, std::max(kSerialElements, divide_up(extent, kMostPieces)), kTransposedColumns);
    const int64_t pieces = divide_up(extent, length), room = scratch_bytes(sweep_, saved_, length);
    const c10::DataPtr scratch = c10::GetCPUAllocator()->allocate(pieces * room);
    std::vector<Number> totals(registers_ * pieces);
    c10::DimVector row(std::max<size_t>(loops.sizes.size(), 2));
    std::atomic<bool> succeeded = true;
    for (int64_t step = 0; step < rows.count * std::ssize(walks_); ++step) {
      const int64_t pass = step % std::ssize(walks_);
      locate(step / std::ssize(walks_), rows, loops, row);
      at::parallel_for(0, walks_[pass] ? pieces : 1, 1, [&](int64_t begin, int64_t end) {
        for (int64_t piece = begin; piece < end; ++piece) {
          c10::DimVector position = row, settings(loops.tile.begin(), loops.tile.end());
          position[0] = piece * length;
          settings.append({pass, piece, pieces, position[0], extent});
          c10::SmallVector<char*, 32> corner(data.size());
          point_at(position, loops, data, corner.data());
          corner.append({static_cast<char*>(scratch.get()) + piece * room, reinterpret_cast<char*>(totals.data())});
          if (entry_(corner.data(), settings.data(), numbers.data(), 1, std::min(length, extent - position[0])))
            succeeded = false;
        }
      });
    }
    return succeeded;
  }

  int64_t scratch_for(const Loops& loops) const {
    return scratch_bytes(sweep_, saved_, sweep_ == Sweep::Depth ? loops.depth : loops.sizes[0]);
  }

  static void locate(int64_t tile, const Tiling& tiling, const Loops& loops, c10::DimVector& position) {
    const auto take = [&](int64_t size) { return std::exchange(tile, tile / size) % size; };
    position[0] = take(tiling.across) * tiling.tile_columns;
    position[1] = take(tiling.down) * tiling.tile_rows;
    for (size_t dim = 2; dim < loops.sizes.size(); ++dim) position[dim] = take(loops.sizes[dim]);
  }

  static constexpr bool kIsCompiled = std::is_same_v<Entry, CpuEntry>;

  Entry entry_;
  Sweep sweep_;
  int saved_;
  size_t registers_;
  std::vector<bool> walks_;  // for each pass, whether it goes along the row
  std::vector<int64_t> element_sizes_;
  int64_t serial_elements_;
  int32_t scatter_ = -1;  // if it is one, the first of its target's numbers
};

}  // namespace

std::unique_ptr<Launcher> launcher_of(const Kernel& kernel, CpuEntry entry) {
  return std::make_unique<CpuLauncher<CpuEntry>>(kernel, entry);
}

std::unique_ptr<Launcher> interpret_on_cpu(const Kernel& kernel) {
  return std::make_unique<CpuLauncher<BlockInterpreter>>(kernel, BlockInterpreter(kernel));
}

std::unique_ptr<Launcher> build_for_cpu(const Kernel& kernel, const std::string& source) {
  return launcher_of(kernel, reinterpret_cast<CpuEntry>(load_c(source, kEntryName)));
}

}  // namespace torchscribe::kernels
