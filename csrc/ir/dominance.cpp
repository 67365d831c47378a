#include "ir/dominance.h"

#include <algorithm>
#include <numeric>

namespace torchscribe {
namespace {

constexpr int32_t kNone = -1;

// The link-eval forest of Lengauer and Tarjan, over depth-first numbers.
class Forest {
 public:
  explicit Forest(const std::vector<int32_t>& semi) : semi_(semi), ancestor_(semi.size(), kNone), best_(semi.size()) {
    std::iota(best_.begin(), best_.end(), 0);
  }

  void link(int32_t parent, int32_t child) { ancestor_[child] = parent; }

  // The vertex with the least semidominator on the path from `vertex` up to, but not including, its root.
  int32_t eval(int32_t vertex) {
    if (ancestor_[vertex] == kNone) return vertex;
    for (int32_t at = vertex; ancestor_[ancestor_[at]] != kNone; at = ancestor_[at]) path_.push_back(at);
    for (; !path_.empty(); path_.pop_back()) {
      int32_t at = path_.back(), above = ancestor_[at];
      if (semi_[best_[above]] < semi_[best_[at]]) best_[at] = best_[above];
      ancestor_[at] = ancestor_[above];
    }
    return best_[vertex];
  }

 private:
  const std::vector<int32_t>& semi_;
  std::vector<int32_t> ancestor_, best_, path_;
};

}  // namespace

std::vector<BlockId> reverse_postorder(const Function& function) {
  struct Visit {
    BlockId block;
    size_t edges_left;
  };
  std::vector<BlockId> order;
  std::vector<bool> seen(function.blocks.size());
  std::vector<Visit> stack;
  auto enter = [&](BlockId id) {
    const Block& block = function.blocks[id];
    seen[id] = true;
    stack.push_back({id, block.terminator.edges.size() + block.unwind.has_value()});
  };
  enter(0);
  while (!stack.empty()) {
    Visit& visit = stack.back();
    if (visit.edges_left == 0) {
      order.push_back(visit.block);
      stack.pop_back();
      continue;
    }
    // Edges are followed last to first, which puts true sides first in the result and handlers last.
    const Block& block = function.blocks[visit.block];
    size_t index = --visit.edges_left;
    BlockId target = (index < block.terminator.edges.size() ? block.terminator.edges[index] : *block.unwind).target;
    if (!seen[target]) enter(target);
  }
  std::ranges::reverse(order);
  return order;
}

std::vector<std::vector<Arrival>> find_arrivals(Function& function) {
  std::vector<std::vector<Arrival>> arrivals(function.blocks.size());
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
    Block& block = function.blocks[id];
    for (Edge& edge : block.terminator.edges) arrivals[edge.target].push_back({id, &edge, false});
    if (block.unwind) arrivals[block.unwind->target].push_back({id, &*block.unwind, true});
  }
  return arrivals;
}

Dominators::Dominators(const Function& function) {
  const int32_t count = 2 * static_cast<int32_t>(function.blocks.size());
  std::vector<std::vector<Point>> successors(count);
  predecessors_.resize(count);
  auto connect = [&](Point from, Point to) {
    successors[from].push_back(to);
    predecessors_[to].push_back(from);
  };
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
    const Block& block = function.blocks[id];
    connect(head_of(id), body_of(id));
    if (block.unwind) connect(head_of(id), head_of(block.unwind->target));
    for (const Edge& edge : block.terminator.edges) connect(body_of(id), head_of(edge.target));
  }

  std::vector<int32_t> number(count, kNone), tree_parent;
  std::vector<Point> points;
  for (std::vector<std::pair<Point, int32_t>> stack{{0, 0}}; !stack.empty();) {
    auto [point, from] = stack.back();
    stack.pop_back();
    if (number[point] != kNone) continue;
    number[point] = static_cast<int32_t>(points.size());
    points.push_back(point);
    tree_parent.push_back(from);
    for (Point next : successors[point]) stack.emplace_back(next, number[point]);
  }

  std::vector<int32_t> semi(count), dominator(count);
  std::iota(semi.begin(), semi.end(), 0);
  std::vector<std::vector<int32_t>> waiting(count);
  Forest forest(semi);
  for (int32_t vertex = count - 1; vertex > 0; --vertex) {
    for (Point from : predecessors_[points[vertex]]) {
      semi[vertex] = std::min(semi[vertex], semi[forest.eval(number[from])]);
    }
    waiting[semi[vertex]].push_back(vertex);
    int32_t above = tree_parent[vertex];
    forest.link(above, vertex);
    for (int32_t other : std::exchange(waiting[above], {})) {
      int32_t best = forest.eval(other);
      dominator[other] = semi[best] < semi[other] ? best : above;
    }
  }
  parent_.assign(count, kNone);
  for (int32_t vertex = 1; vertex < count; ++vertex) {
    if (dominator[vertex] != semi[vertex]) dominator[vertex] = dominator[dominator[vertex]];
    parent_[points[vertex]] = points[dominator[vertex]];
  }

  // A dominator has a lower depth-first number than all it dominates, so two sweeps lay out the tree.
  size_.assign(count, 1);
  for (int32_t vertex = count - 1; vertex > 0; --vertex) size_[parent_[points[vertex]]] += size_[points[vertex]];
  rank_.assign(count, 0);
  std::vector<int32_t> next_rank(count, 1);
  for (int32_t vertex = 1; vertex < count; ++vertex) {
    Point point = points[vertex];
    rank_[point] = next_rank[parent_[point]];
    next_rank[parent_[point]] += size_[point];
    next_rank[point] = rank_[point] + 1;
  }
}

std::vector<std::vector<Point>> Dominators::frontiers() const {
  std::vector<std::vector<Point>> frontiers(parent_.size());
  for (Point join = 0; join < std::ssize(parent_); ++join) {
    for (Point at : predecessors_[join]) {
      for (; at != parent_[join] && (frontiers[at].empty() || frontiers[at].back() != join); at = parent_[at]) {
        frontiers[at].push_back(join);
      }
    }
  }
  return frontiers;
}

}  // namespace torchscribe
