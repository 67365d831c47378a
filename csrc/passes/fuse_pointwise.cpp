#include "passes/fuse_pointwise.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/effects.h"
#include "kernels/lowering.h"

namespace torchscribe {
namespace {

// The time to build a kernel grows faster than its length.
constexpr size_t kMaxMembers = 96;
// How far back a group looks for members. It keeps the pass linear.
constexpr size_t kMaxReach = 256;
// A member that moves down keeps its operands alive for longer. Without a limit on the tensors that are made in the
// meantime, an unrolled `total = total + layer(x)` would hold the result of every layer at once.
constexpr int kMaxAllocationsPassed = 2;

using Positions = std::vector<size_t>;

class BlockFuser {
 public:
  BlockFuser(const Function& function, Block& block, const std::vector<int32_t>& uses)
      : function_(function), nodes_(block.nodes), uses_(uses), users_(nodes_.size()), groups_(nodes_.size()) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const Operand& input : nodes_[i].inputs) {
        const auto found = input.is_var() ? made_here_.find(input.var()) : made_here_.end();
        if (found != made_here_.end()) users_[found->second].push_back(i);
      }
      free_.push_back(kernels::is_pointwise(nodes_[i]));
      if (free_[i]) made_here_[nodes_[i].outputs.front()] = i;
      effects_.push_back(effects_of(function, nodes_[i]));
      place_.push_back(i);
    }
  }

  bool run() {
    bool changed = false;
    // From the end, so that when a node is considered, the places of its users are settled.
    for (size_t last = nodes_.size(); last-- > 0;) {
      if (!free_[last]) continue;
      Positions members = connected_to_last(movable_to(last));
      if (members.size() < 2) continue;
      for (size_t member : members) free_[member] = false, place_[member] = last;
      groups_[last] = std::move(members);
      changed = true;
    }
    if (changed) rewrite();
    return changed;
  }

 private:
  // The free pointwise nodes that could move down to `last` together, in order.
  Positions movable_to(size_t last) const {
    Positions movable = {last}, passed;
    int allocations = 0;
    for (size_t i = last; i-- > 0 && last - i <= kMaxReach && movable.size() < kMaxMembers;) {
      if (place_[i] != i) continue;  // it has moved further down already
      const bool moves =
          free_[i] &&
          std::ranges::all_of(users_[i],
                              [&](size_t user) {
                                return place_[user] >= last ||
                                       std::ranges::binary_search(movable, user, std::greater());
                              }) &&
          std::ranges::all_of(passed, [&](size_t other) { return can_reorder(effects_[i], effects_[other]); });
      if (moves) {
        movable.push_back(i);
        continue;
      }
      allocations += !free_[i] && nodes_[i].op->is_dispatched() && effects_[i].operands == Effects::Operands::Read;
      if (allocations > kMaxAllocationsPassed || !can_reorder(effects_[last], effects_[i])) break;
      passed.push_back(i);
    }
    std::ranges::reverse(movable);
    return movable;
  }

  // Those that are linked to the last through tensors that they make or read. The rest would gain nothing from sharing
  // its kernel. They are pure and use no result of these, so these may pass them.
  Positions connected_to_last(const Positions& candidates) const {
    std::unordered_map<VarId, Positions> touching;
    for (size_t i : candidates) for_each_tensor(i, [&](VarId var) { touching[var].push_back(i); });
    Positions members = {candidates.back()};
    std::unordered_set<size_t> seen = {candidates.back()};
    for (size_t next = 0; next < members.size(); ++next) {
      for_each_tensor(members[next], [&](VarId var) {
        for (size_t i : std::exchange(touching[var], {})) {
          if (seen.insert(i).second) members.push_back(i);
        }
      });
    }
    std::ranges::sort(members);
    return members;
  }

  template <typename Visit>
  void for_each_tensor(size_t i, Visit&& visit) const {
    visit(nodes_[i].outputs.front());
    for (const Operand& input : nodes_[i].inputs) {
      if (input.is_var() && (made_here_.contains(input.var()) || function_.type_of(input).may_be(Kind::Tensor))) {
        visit(input.var());
      }
    }
  }

  // A result that nothing uses is kept too: an earlier pass left it there for the error that it may raise.
  bool is_output(size_t member) const {
    const auto inside =
        std::ranges::count_if(users_[member], [&](size_t user) { return place_[user] == place_[member]; });
    return inside == 0 || inside < uses_[nodes_[member].outputs.front()];
  }

  void rewrite() {
    std::vector<Node> result;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (place_[i] != i) continue;
      if (groups_[i].empty()) {
        result.push_back(std::move(nodes_[i]));
        continue;
      }
      std::vector<Node> members;
      std::vector<VarId> outputs;
      for (size_t member : groups_[i]) {
        if (is_output(member)) outputs.push_back(nodes_[member].outputs.front());
        members.push_back(std::move(nodes_[member]));
      }
      result.push_back(make_fusion_group(function_, std::move(members), std::move(outputs)));
    }
    nodes_ = std::move(result);
  }

  const Function& function_;
  std::vector<Node>& nodes_;
  const std::vector<int32_t>& uses_;
  std::unordered_map<VarId, size_t> made_here_;  // results of pointwise nodes: tensors, whatever their types say
  // For each node:
  std::vector<Effects> effects_;
  std::vector<bool> free_;         // whether it is pointwise and in no group yet
  Positions place_;                // where it will run
  std::vector<Positions> users_;   // in this block, once for each use; kept for pointwise nodes only
  std::vector<Positions> groups_;  // the members of the group that it ends
};

}  // namespace

bool fuse_pointwise(Function& function) {
  const std::vector<int32_t> uses = count_uses(function);
  bool changed = false;
  for (Block& block : function.blocks) changed |= BlockFuser(function, block, uses).run();
  return changed;
}

}  // namespace torchscribe
