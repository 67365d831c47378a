// The order of a function's blocks, and which of them dominate which.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace torchscribe {

// The blocks that the entry reaches, each before its successors unless a loop prevents it.
std::vector<BlockId> reverse_postorder(const Function& function);

// An edge, seen from its target.
struct Arrival {
  BlockId source;
  Edge* edge;
  bool unwinds;
};
std::vector<std::vector<Arrival>> find_arrivals(Function& function);

// An unwind edge sees a block's parameters but not its nodes, so each block counts as two points:
// its head, which the unwind edge leaves, and its body, which the terminator's edges leave.
using Point = int32_t;
constexpr Point head_of(BlockId block) { return 2 * block; }
constexpr Point body_of(BlockId block) { return 2 * block + 1; }
constexpr BlockId block_of(Point point) { return point / 2; }

// The dominator tree over points. The entry must reach every block.
class Dominators {
 public:
  explicit Dominators(const Function& function);

  // Every point dominates itself.
  bool dominates(Point a, Point b) const { return rank(a) <= rank(b) && rank(b) < rank_after(a); }
  // A point's place in a preorder walk of the tree, and the first place after all that it dominates.
  int32_t rank(Point point) const { return rank_[point]; }
  int32_t rank_after(Point point) const { return rank_[point] + size_[point]; }
  // For each point, where its dominance ends: the points that it reaches in one more step than it dominates.
  std::vector<std::vector<Point>> frontiers() const;

 private:
  std::vector<std::vector<Point>> predecessors_;
  std::vector<Point> parent_;
  std::vector<int32_t> rank_;
  std::vector<int32_t> size_;
};

}  // namespace torchscribe
