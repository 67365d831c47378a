#include "kernels/cuda_grid.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <bit>

#include "kernels/operator_call.h"
#include "system/integers.h"

namespace torchscribe::kernels {
namespace {

// A thread has about this many elements of each buffer in flight, which is what it takes to keep memory busy.
constexpr int64_t kThreadElements = 16;
// It takes fewer if its loads would need more bytes of registers than this, or its code would get too long.
constexpr int64_t kThreadBytes = 192;
constexpr int64_t kThreadOperators = 256;
// Until there are this many threads, more of them are better than more work for each.
constexpr int64_t kEnoughThreads = 1 << 17;
// So many neighbours cover a cache line with their vectors.
constexpr int64_t kLineThreads = 8;
constexpr int64_t kWarpThreads = 32;
// A thread that starts by gathering its lanes one by one goes on this many times as long.
constexpr int64_t kRoundsAfterGathering = 4;
// A reduction that would take a thread this many rounds is split, into parts of at least two, to get up to so many
// blocks.
constexpr int64_t kRoundsToSplit = 8, kEnoughBlocks = 512;
constexpr int64_t kMaxFields = 4;
constexpr int64_t kMaxArgumentWords = 4096 / 8;

int64_t power_of_two_from(int64_t count) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count))); }

class GridChooser {
 public:
  GridChooser(Stage& stage, const StageTraits& traits)
      : stage_(stage), traits_(traits), sizes_(stage.loops.sizes), across_(stage.sweep == Sweep::Depth) {}

  void run() {
    if (stage_.kind == Stage::Kind::Gather) follow_positions();
    choose_lanes();
    if (stage_.kind == Stage::Kind::Kernel) share_loads();
    choose_steps();
    choose_blocks();
    stage_.indexing.rank = static_cast<int32_t>(sizes_.size());
    stage_.indexing.wide = needs_wide_offsets();
    const int64_t words = 6 + std::ssize(sizes_) + count() * (1 + std::ssize(sizes_)) + traits_.numbers + 1;
    fuse_only_if(words <= kMaxArgumentWords);
  }

 private:
  int count() const { return static_cast<int>(stage_.bindings.size()); }
  Buffer& buffer(int b) const { return stage_.bindings[b].buffer; }
  int64_t element_size(int b) const { return static_cast<int64_t>(c10::elementSize(buffer(b).dtype)); }
  bool is_walked(int b) const { return across_ ? buffer(b).is_deep : buffer(b).access != Access::Broadcast; }

  // The address of a gather's source changes wherever that of its positions does.
  void follow_positions() {
    Buffer& source = buffer(1);
    source.positions = 2;
    source.is_deep |= buffer(2).is_deep;
    if (buffer(2).access != Access::Broadcast) source.access = Access::Strided;
  }

  // Whether each run of `width` elements is aligned, if the first starts at `offset`. Loop `along` goes through runs.
  bool keeps_alignment(int b, int64_t offset, int64_t width, int along = -1) const {
    for (int dim = 0; dim < std::ssize(sizes_); ++dim) {
      if (dim != along && sizes_[dim] > 1 && stage_.loops.strides[b][dim] % width != 0) return false;
    }
    if (buffer(b).positions >= 0 && stage_.lookups[0].step % width != 0) return false;
    return traits_.aligned[b] && offset % (width * element_size(b)) == 0;
  }

  // Inputs that are not aligned can still be read lane by lane, since the cache merges such loads.
  void choose_lanes() {
    int64_t widest = 1;
    for (int b = 0; b < count(); ++b) {
      if (buffer(b).access == Access::Contiguous) widest = std::max(widest, element_size(b));
    }
    const int64_t lanes = kCudaVectorBytes / widest;
    if (across_ && sizes_[1] % lanes != 0) return;
    std::vector<int> packed;
    for (int b = 0; b < count(); ++b) {
      if (buffer(b).access == Access::Contiguous &&
          keeps_alignment(b, stage_.bindings[b].place.offset, lanes, across_)) {
        packed.push_back(b);
      } else if (buffer(b).is_output && buffer(b).access != Access::Broadcast) {
        return;
      }
    }
    if (packed.empty()) return;
    for (int b : packed) buffer(b).is_packed = true;
    stage_.indexing.lanes = static_cast<int32_t>(lanes);
    stage_.indexing.ragged = !across_ && sizes_[0] % lanes != 0;
  }

  // The first input that is walked as `b` is, from `offset` in the same memory, or -1.
  int find_sibling(int b, int64_t offset) const {
    for (int other = 0; other < count(); ++other) {
      const Place& place = stage_.bindings[other].place;
      if (!buffer(other).is_output && place.slot == stage_.bindings[b].place.slot && place.offset == offset &&
          stage_.loops.strides[other] == stage_.loops.strides[b] && buffer(other).dtype == buffer(b).dtype) {
        return other;
      }
    }
    return -1;
  }

  // Views of the same elements are loaded once, and so are the fields of a record, such as the corners of a box.
  void share_loads() {
    for (int b = 0; b < count(); ++b) {
      if (buffer(b).is_output) continue;
      const int64_t offset = stage_.bindings[b].place.offset, size = element_size(b);
      int64_t fields = std::min(kMaxFields, kCudaVectorBytes / size);
      const auto start = [&] { return offset - offset % (fields * size); };
      const auto is_record = [&] {
        for (int64_t field = 0; field < fields; ++field) {
          if (find_sibling(b, start() + field * size) < 0) return false;
        }
        return !buffer(b).is_packed && keeps_alignment(b, start(), fields);
      };
      while (fields > 1 && !is_record()) fields /= 2;
      buffer(b).first_field = static_cast<int16_t>(find_sibling(b, start()));
      buffer(b).fields = static_cast<int8_t>(fields);
      buffer(b).field = static_cast<int8_t>((offset - start()) / size);
    }
  }

  void choose_steps() {
    const int64_t lanes = stage_.indexing.lanes;
    int64_t bytes = 0;
    for (int b = 0; b < count(); ++b) {
      if (buffer(b).is_output || !is_walked(b) || (buffer(b).first_field >= 0 && buffer(b).first_field != b)) continue;
      const int64_t record = element_size(b) * buffer(b).fields;
      bytes += buffer(b).is_packed ? record * lanes
                                   : std::max<int64_t>(record, 4) * (buffer(b).access == Access::Broadcast ? 1 : lanes);
    }
    int64_t steps = std::min<int64_t>(kThreadElements / lanes, lanes == 1 ? 8 : 4);
    while (steps > 1 && (steps * bytes > kThreadBytes || steps * lanes * traits_.operators > kThreadOperators)) {
      steps /= 2;
    }
    stage_.indexing.steps = static_cast<int32_t>(steps);
  }

  void choose_blocks() {
    const int64_t lanes = stage_.indexing.lanes, steps = stage_.indexing.steps;
    const int64_t walk = across_ ? sizes_[0] : divide_up(sizes_[0], lanes);
    const int64_t items = c10::multiply_integers(sizes_.begin() + 1, sizes_.end()) / (across_ ? lanes : 1);
    const int64_t share = std::max<int64_t>(walk * items / kEnoughThreads, 1);
    int64_t team = kCudaBlockThreads, threads = kCudaBlockThreads, span = sizes_[0];
    if (traits_.reduces) {
      const int64_t line = std::max(kLineThreads, kWarpThreads / lanes);
      const int64_t fewest_teams = across_ ? std::min(power_of_two_from(items), line) : 1;
      team = power_of_two_from(std::max(divide_up(walk, std::min(share, steps)), across_ ? 1 : std::min(walk, line)));
      team = std::min(team, kCudaMaxBlockThreads / fewest_teams);
      threads = std::max(threads, team * fewest_teams);
      stage_.indexing.held = team * steps >= walk;
      const int64_t rounds = divide_up(walk, team * steps), parts = kEnoughBlocks / divide_up(items, threads / team);
      stage_.indexing.split = rounds >= kRoundsToSplit && parts > 2;
      if (stage_.indexing.split)
        span = std::max<int64_t>(divide_up(rounds, parts), 2) * team * steps * (across_ ? 1 : lanes);
    } else {
      if (across_)
        team = std::clamp<int64_t>(threads / power_of_two_from(sizes_[1] / lanes), 1, power_of_two_from(walk));
      span =
          team * (across_ ? 1 : lanes) * std::min(share, steps * (starts_by_gathering() ? kRoundsAfterGathering : 1));
    }
    const int64_t teams = threads / team, groups = divide_up(items, teams);
    const int64_t blocks = groups * divide_up(sizes_[0], span);
    fuse_only_if(blocks <= INT32_MAX);
    stage_.loops.grid = {.blocks = static_cast<uint32_t>(blocks),
                         .width = static_cast<uint32_t>(across_ ? teams : team),
                         .height = static_cast<uint32_t>(across_ ? team : teams),
                         .items = items,
                         .groups = groups,
                         .span = span};
  }

  bool starts_by_gathering() const {
    for (int b = 0; b < count(); ++b) {
      if (!is_walked(b) && buffer(b).access == Access::Strided) return true;
    }
    return false;
  }

  // Offsets are unsigned, so a counter has room to step past its end.
  bool needs_wide_offsets() const {
    return sizes_[0] >= INT32_MAX || stage_.loops.grid.items >= INT32_MAX ||
           std::ranges::any_of(stage_.loops.strides, [&](const c10::DimVector& strides) {
             int64_t last = 0;
             for (size_t dim = 0; dim < strides.size(); ++dim) last += (sizes_[dim] - 1) * strides[dim];
             return last >= INT32_MAX;
           });
  }

  Stage& stage_;
  const StageTraits& traits_;
  const c10::DimVector& sizes_;
  const bool across_;
};

}  // namespace

void choose_grid(Stage& stage, const StageTraits& traits) { GridChooser(stage, traits).run(); }

}  // namespace torchscribe::kernels
