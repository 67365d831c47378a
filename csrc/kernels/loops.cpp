#include "kernels/loops.h"

#include "kernels/operator_call.h"

namespace torchscribe::kernels {
namespace {

// Rows shorter than this cannot fill a vector on the CPU.
constexpr int64_t kShortRow = 8;
// One thread folds a whole row. If there are too few longer ones to go round, the CPU cuts them into pieces.
constexpr int64_t kLongRow = 1 << 17, kManyRows = 16;
// On the CPU, each lane of a sweep in depth adds up alone, and takes a cache line for every step.
constexpr int64_t kDeepSweep = 1 << 12, kDeepestSweep = 1 << 17;
// Positions have 32 bits.
constexpr int64_t kLongestRow = 1 << 30;

Loops merge(const c10::DimVector& space, const DimOrder& order, const SpaceStrides& strides) {
  Loops loops{{}, std::vector<c10::DimVector>(strides.size())};
  for (int64_t dim : order) {
    if (space[dim] == 1) continue;
    bool merges = !loops.sizes.empty();
    for (size_t b = 0; merges && b < strides.size(); ++b) {
      merges = strides[b][dim] == loops.strides[b].back() * loops.sizes.back();
    }
    if (merges) {
      loops.sizes.back() *= space[dim];
      continue;
    }
    loops.sizes.push_back(space[dim]);
    for (size_t b = 0; b < strides.size(); ++b) loops.strides[b].push_back(strides[b][dim]);
  }
  if (loops.sizes.empty()) {
    loops.sizes = {1};
    for (c10::DimVector& own : loops.strides) own = {1};
  }
  return loops;
}

void swap_first_loops(Loops& loops) {
  std::swap(loops.sizes[0], loops.sizes[1]);
  for (c10::DimVector& strides : loops.strides) std::swap(strides[0], strides[1]);
}

void prefer_long_rows(Loops& loops) {
  if (loops.sizes.size() > 1 && loops.sizes[0] < kShortRow && loops.sizes[1] >= 2 * kShortRow) swap_first_loops(loops);
}

void prepend(const Loops& loop, Loops& loops) {
  loops.sizes.insert(loops.sizes.begin(), loop.sizes[0]);
  for (size_t b = 0; b < loops.strides.size(); ++b)
    loops.strides[b].insert(loops.strides[b].begin(), loop.strides[b][0]);
}

// The last of the buffers that span the most: an input, if any is as large as the space.
size_t find_leader(const c10::DimVector& space, const SpaceStrides& strides) {
  size_t leader = 0;
  int64_t most = 0;
  for (size_t b = 0; b < strides.size(); ++b) {
    int64_t count = 1;
    for (size_t dim = 0; dim < space.size(); ++dim) count *= strides[b][dim] != 0 ? space[dim] : 1;
    if (count >= most) leader = b, most = count;
  }
  return leader;
}

// A way to walk a reduction: the loop along the reduced dimensions, and those across them.
struct Walk {
  Loops along, across;
  bool in_depth = false;

  bool can_go_deep() const { return across.sizes[0] >= kShortRow && along.sizes[0] <= kDeepSweep; }

  // The buffers whose vectors have to be put together lane by lane at every step.
  int count_gathered() const {
    int count = 0;
    for (size_t b = 0; b < along.strides.size(); ++b) {
      count += along.strides[b][0] != 0 && (in_depth ? across : along).strides[b][0] > 1;
    }
    return count;
  }
};

Walk follow(size_t leader, const c10::DimVector& space, Axes reduced, const SpaceStrides& strides, bool on_cpu) {
  DimOrder inside, outside;
  for (int64_t dim : memory_order({space, strides[leader]})) (reduced.has(dim) ? inside : outside).push_back(dim);
  Walk walk{merge(space, inside, strides), merge(space, outside, strides)};
  if (on_cpu) prefer_long_rows(walk.across);
  const bool lies_across = walk.across.strides[leader][0] == 1 && walk.along.strides[leader][0] > 1;
  walk.in_depth = walk.across.sizes[0] >= kShortRow && (lies_across || (on_cpu && walk.along.sizes[0] < kShortRow));
  return walk;
}

// Gives the loop along the reduced dimensions, and leaves the others in the stage.
Loops split_reduced(Stage& stage, const c10::DimVector& space, Axes reduced, const SpaceStrides& strides,
                    Target target) {
  const bool on_cpu = target == Target::Cpu;
  Walk best = follow(find_leader(space, strides), space, reduced, strides, on_cpu);
  for (size_t b = 0; on_cpu && b < strides.size() && best.count_gathered() > 0; ++b) {
    Walk deep = follow(b, space, reduced, strides, on_cpu);
    deep.in_depth = true;
    if (deep.along.sizes.size() == 1 && deep.can_go_deep() && deep.count_gathered() < best.count_gathered())
      best = deep;
  }
  const auto& [along, across, in_depth] = best;
  fuse_only_if(along.sizes.size() == 1);
  stage.loops = across;

  const int64_t extent = along.sizes[0], rows = Geometry{across.sizes}.numel();
  const bool is_cut = on_cpu && extent > kLongRow && rows < kManyRows;
  stage.sweep = in_depth ? Sweep::Depth : is_cut ? Sweep::Pieces : Sweep::Columns;
  fuse_only_if(extent <= (in_depth && on_cpu ? kDeepestSweep : kLongestRow));
  return along;
}

}  // namespace

Loops pointwise_loops(const c10::DimVector& space, const SpaceStrides& strides) {
  return merge(space, memory_order({space, strides.front()}), strides);
}

void choose_loops(Stage& stage, const c10::DimVector& space, Axes reduced, const SpaceStrides& strides, Target target) {
  Loops& loops = stage.loops;
  const bool on_cpu = target == Target::Cpu;
  Loops along;
  if (reduced.dims != 0) {
    along = split_reduced(stage, space, reduced, strides, target);
    if (stage.sweep != Sweep::Depth || !on_cpu) prepend(along, loops);
  } else {
    // The strides of a scatter's target say nothing of the dimensions that its positions stand for.
    const bool scatters = stage.bindings[0].buffer.positions >= 0;
    loops = scatters ? merge(space, memory_order(row_major_geometry(space)), strides) : pointwise_loops(space, strides);
    if (on_cpu) {
      prefer_long_rows(loops);
    } else if (loops.sizes.size() > 1) {
      // A thread goes down the rows, so that it reads only once what they share.
      swap_first_loops(loops);
      stage.sweep = Sweep::Depth;
    }
  }

  const bool in_depth = stage.sweep == Sweep::Depth;
  for (size_t b = 0; b < strides.size(); ++b) {
    const c10::DimVector& own = loops.strides[b];
    const int64_t step = own[in_depth && !on_cpu];
    Buffer& buffer = stage.bindings[b].buffer;
    buffer.access = step == 0 ? Access::Broadcast : step == 1 ? Access::Contiguous : Access::Strided;
    buffer.is_deep = in_depth && (on_cpu ? along.strides[b] : own)[0] != 0;
    if (on_cpu) loops.tile.insert(loops.tile.end(), {own[0], own.size() > 1 ? own[1] : 0});
  }
  if (!in_depth || !on_cpu) return;
  for (const c10::DimVector& own : along.strides) loops.tile.push_back(own[0]);
  loops.depth = loops.tile.emplace_back(along.sizes[0]);
}

}  // namespace torchscribe::kernels
