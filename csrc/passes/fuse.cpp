#include "passes/fuse.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/effects.h"
#include "kernels/lowering.h"
#include "passes/circumstances.h"
#include "passes/overwrites.h"
#include "passes/signature.h"

namespace torchscribe {
namespace {

// The time to build a kernel grows faster than its length.
constexpr size_t kMaxMembers = 96;
// Derivatives are longer, and a cut in them costs whole tensors. But a CUDA kernel takes only so many arguments.
constexpr size_t kMaxDerivedMembers = 192;
// How far back a group looks for members. It keeps the pass linear.
constexpr size_t kMaxReach = 256;
// A member that moves down keeps its operands alive for longer. Without a limit on the tensors that are made in the
// meantime, an unrolled `total = total + layer(x)` would hold the result of every layer at once.
constexpr int kMaxAllocationsPassed = 2;

using kernels::Role;
using Positions = std::vector<size_t>;

struct Options {
  bool alone = false;  // one operator is enough
  bool in_order = false;
  size_t most = kMaxMembers;
};

class BlockFuser {
 public:
  // With no `steady`, only pointwise operators fuse.
  BlockFuser(const Function& function, Block& block, const std::vector<int32_t>& uses, const std::vector<bool>* steady,
             Options options, const std::vector<Overwrite>& overwrites)
      : function_(function),
        nodes_(block.nodes),
        uses_(uses),
        alone_(options.alone),
        most_(options.most),
        keeps_order_(options.in_order || may_recover(function, block)),
        users_(nodes_.size()),
        overwriters_(nodes_.size()),
        groups_(nodes_.size()) {
    std::vector<bool> overwrites_own(nodes_.size());
    for (const Overwrite& overwrite : overwrites) {
      overwrites_own[overwrite.position] = true;
      for (size_t reader : overwrite.readers) overwriters_[reader].push_back(overwrite.position);
    }
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const Operand& input : nodes_[i].inputs) {
        if (const std::optional<size_t> source = maker(input)) users_[*source].push_back(i);
      }
      const Role role =
          overwrites_own[i] || !kernels::is_in_place(nodes_[i]) ? kernels::role_of(nodes_[i]) : Role::None;
      roles_.push_back(role == Role::Pointwise || (steady && is_admissible(nodes_[i], role, *steady)) ? role
                                                                                                      : Role::None);
      free_.push_back(roles_[i] != Role::None);
      for (VarId output : nodes_[i].outputs) {
        if (free_[i]) made_here_[output] = i;
      }
      effects_.push_back(effects_of(function, nodes_[i]));
      if (overwrites_own[i]) effects_[i].writes = Effects::kNothing;
      place_.push_back(i);
    }
  }

  bool run() {
    bool changed = false;
    // From the end, so that when a node is considered, the places of its users are settled.
    for (size_t last = nodes_.size(); last-- > 0;) {
      if (!free_[last] || is_interior(last)) continue;
      Positions members = find_members(last);
      if (members.empty() || !is_worthwhile(members)) continue;
      for (size_t member : members) free_[member] = false, place_[member] = last;
      groups_[last] = std::move(members);
      changed = true;
    }
    if (changed) rewrite();
    return changed;
  }

 private:
  std::optional<size_t> maker(const Operand& operand) const {
    const auto found = operand.is_var() ? made_here_.find(operand.var()) : made_here_.end();
    return found == made_here_.end() ? std::nullopt : std::optional(found->second);
  }

  bool is_made_by(const Operand& operand, Role role) const { return maker(operand) && roles_[*maker(operand)] == role; }

  bool is_tensor(const Operand& operand) const {
    if (is_made_by(operand, Role::Pack) || is_made_by(operand, Role::Split)) return false;
    return maker(operand) || function_.type_of(operand) == Type::of(Kind::Tensor);
  }

  bool is_cpu_float(const Operand& operand) const {
    const TensorFacts facts = operand.is_var() ? function_.variables[operand.var()].facts : TensorFacts();
    return !facts.device.is_none() && facts.device.as_device().is_cpu() &&
           (facts.dtype == c10::ScalarType::Float || facts.dtype == c10::ScalarType::Double);
  }

  // The operand, if any, that has to be made in the node's own group.
  const Operand* partner(const Node& node, Role role) const {
    if (role == Role::Piece || role == Role::Join || node.op->name == "aten::broadcast_tensors") return &node.inputs[0];
    if (node.op->name == "aten::index_put") return &node.inputs[1];
    return node.op->name == "tensor::index" && !is_tensor(node.inputs[1]) ? &node.inputs[1] : nullptr;
  }

  bool is_admissible(const Node& node, Role role, const std::vector<bool>& steady) const {
    if (role == Role::None || effects_of(function_, node).writes) return false;
    if (role == Role::Scatter && !is_cpu_float(node.inputs[0])) return false;
    if (const Operand* needed = partner(node, role)) {
      return is_made_by(*needed, role == Role::Piece ? Role::Split : Role::Pack);
    }
    const bool indexes = role == Role::Pack || takes_positions(node);
    return !indexes || std::ranges::all_of(node.inputs, [&](const Operand& input) {
      return input.is_constant() || steady[input.var()] || is_tensor(input);
    });
  }

  // Whether a gather is sure to make a tensor of its own, which a kernel does sooner than eager.
  bool copies_rows(size_t i) const {
    const Node& node = nodes_[i];
    const bool by_tensor = node.op->name == "tensor::index" && node.inputs[1].is_var() &&
                           function_.variables[node.inputs[1].var()].facts.rank() > 0 &&
                           function_.variables[node.inputs[1].var()].facts.dtype == c10::ScalarType::Long;
    return alone_ && is_cpu_float(node.inputs[0]) &&
           (by_tensor || node.op->name == "aten::index_select" || node.op->name == "aten::gather");
  }

  // Whether the node can only be a member together with all its users. Eager copies as fast as a kernel, so that goes
  // for a concatenation too, unless its pieces can be computed in their places, with views beside them.
  bool is_interior(size_t i) const {
    if (roles_[i] == Role::Gather && copies_rows(i)) return false;
    if (roles_[i] != Role::Join) return roles_[i] > Role::Join;
    const auto is_computed = [&](const Operand& piece) { return maker(piece) && roles_[*maker(piece)] < Role::Join; };
    const auto is_at_hand = [&](const Operand& piece) {
      return is_computed(piece) || is_made_by(piece, Role::View) || is_made_by(piece, Role::Piece);
    };
    const std::vector<Operand>& pieces = nodes_[*maker(nodes_[i].inputs[0])].inputs;
    return std::ranges::none_of(pieces, is_computed) || !std::ranges::all_of(pieces, is_at_hand);
  }

  bool is_worthwhile(const Positions& members) const {
    const auto count = [&](Role role) {
      return std::ranges::count_if(members, [&](size_t i) { return roles_[i] == role; });
    };
    const Value& device = function_.variables[nodes_[members.back()].outputs[0]].facts.device;
    const bool enough = members.size() > 1 || (alone_ && (device.is_none() || device.as_device().is_cpu()));
    // Eager is as quick with one of these.
    const bool has_slight = std::ranges::any_of(
        members, [&](size_t i) { return kernels::is_in_place(nodes_[i]) || kernels::is_fill(nodes_[i]); });
    const bool ends_in_gather = roles_[members.back()] == Role::Gather;
    return count(Role::Compound) + count(Role::Scatter) > 0 || ends_in_gather ||
           (enough && count(Role::Pointwise) + count(Role::Reduction) > (has_slight ? 1 : 0));
  }

  Positions find_members(size_t last) const {
    Positions barred;
    while (true) {
      const Positions movable = movable_to(last, barred), members = connected_to_last(movable);
      if (const auto [member, passed] = std::mismatch(members.rbegin(), members.rend(), movable.rbegin());
          keeps_order_ && member != members.rend()) {
        barred.push_back(*passed);
        continue;
      }
      const auto alone = std::ranges::find_if(members, [&](size_t i) {
        const Operand* needed = partner(nodes_[i], roles_[i]);
        return needed && !std::ranges::binary_search(members, *maker(*needed));
      });
      if (alone == members.end()) return members;
      if (*alone == last) return {};
      barred.push_back(*alone);
    }
  }

  // Whether the users of node `i` let it join `movable`, which is in descending order.
  bool users_allow(size_t i, const Positions& movable) const {
    const auto is_inside = [&](size_t user) { return std::ranges::binary_search(movable, user, std::greater()); };
    const auto stays_behind = [&](size_t user) { return place_[user] >= movable.front() || is_inside(user); };
    if (!std::ranges::all_of(overwriters_[i], stays_behind)) return false;
    if (!is_interior(i)) return std::ranges::all_of(users_[i], stays_behind);
    int64_t uses = 0;
    for (VarId output : nodes_[i].outputs) uses += uses_[output];
    return uses > 0 && uses == std::ssize(users_[i]) && std::ranges::all_of(users_[i], [&](size_t user) {
             const Operand* needed = partner(nodes_[user], roles_[user]);
             const bool is_container = roles_[i] == Role::Pack || roles_[i] == Role::Split;
             return is_inside(user) && (!is_container || (needed && maker(*needed) == i));
           });
  }

  // The free nodes that could move down to `last` together, in order.
  Positions movable_to(size_t last, const Positions& barred) const {
    Positions movable = {last}, passed;
    int allocations = 0;
    for (size_t i = last; i-- > 0 && last - i <= kMaxReach && movable.size() < most_;) {
      if (place_[i] != i) continue;  // it has moved further down already
      const bool moves =
          free_[i] && std::ranges::count(barred, i) == 0 && users_allow(i, movable) &&
          std::ranges::all_of(passed, [&](size_t other) { return can_reorder(effects_[i], effects_[other]); });
      if (moves) {
        movable.push_back(i);
        continue;
      }
      if (keeps_order_ && effects_[i].raises != Effects::Raises::Never) break;
      allocations += nodes_[i].native ||
                     (!free_[i] && nodes_[i].op->is_dispatched() && effects_[i].operands == Effects::Operands::Read);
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
    std::ranges::for_each(nodes_[i].outputs, visit);
    for (const Operand& input : nodes_[i].inputs) {
      if (input.is_var() && (made_here_.contains(input.var()) || function_.type_of(input).may_be(Kind::Tensor))) {
        visit(input.var());
      }
    }
  }

  // A result that nothing uses is kept too: an earlier pass left it there for the error that it may raise.
  bool is_output(size_t member, VarId var) const {
    if (is_interior(member)) return false;
    const auto names_it = [&](const Operand& input) { return input.is_var() && input.var() == var; };
    int64_t inside = 0;
    for (size_t other : groups_[place_[member]]) inside += std::ranges::count_if(nodes_[other].inputs, names_it);
    return inside == 0 || inside < uses_[var];
  }

  void rewrite() {
    std::vector<std::vector<VarId>> outputs(nodes_.size());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (VarId output : nodes_[i].outputs) {
        if (!groups_[place_[i]].empty() && is_output(i, output)) outputs[place_[i]].push_back(output);
      }
    }
    std::vector<Node> result;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (place_[i] != i) continue;
      if (groups_[i].empty()) {
        result.push_back(std::move(nodes_[i]));
        continue;
      }
      std::vector<Node> members;
      for (size_t member : groups_[i]) members.push_back(std::move(nodes_[member]));
      result.push_back(make_fusion_group(function_, std::move(members), std::move(outputs[i])));
    }
    nodes_ = std::move(result);
  }

  const Function& function_;
  std::vector<Node>& nodes_;
  const std::vector<int32_t>& uses_;
  const bool alone_;
  const size_t most_;
  const bool keeps_order_;                       // of the nodes that may raise
  std::unordered_map<VarId, size_t> made_here_;  // results of nodes that have a role
  // For each node:
  std::vector<Role> roles_;
  std::vector<Effects> effects_;
  std::vector<bool> free_;              // whether it has a role and is in no group yet
  Positions place_;                     // where it will run
  std::vector<Positions> users_;        // in this block, once for each use; kept for nodes that have a role
  std::vector<Positions> overwriters_;  // of its operands, later in this block
  std::vector<Positions> groups_;       // the members of the group that it ends
};

bool fuse(Function& function, const std::vector<bool>* steady, Options options) {
  const std::vector<std::vector<Overwrite>> overwrites = claim_overwrites(function);
  const std::vector<int32_t> uses = count_uses(function);
  bool changed = false;
  for (size_t b = 0; b < function.blocks.size(); ++b) {
    changed |= !overwrites[b].empty();
    changed |= BlockFuser(function, function.blocks[b], uses, steady, options, overwrites[b]).run();
  }
  return changed;
}

}  // namespace

bool fuse_operators(Function& function, const PassContext& context) {
  const std::vector<bool> steady = find_steady(function, context.is_derived);
  const bool is_long = context.is_derived && !uses_cuda(function);
  return fuse(function, &steady,
              {context.is_frozen, may_be_recorded(function, context), is_long ? kMaxDerivedMembers : kMaxMembers});
}

bool fuse_pointwise(Function& function, const PassContext& context) {
  return fuse(function, nullptr, {.in_order = may_be_recorded(function, context)});
}

Function fallback_of(const Function& body) {
  Function fallback = body;
  if (!std::ranges::all_of(body.blocks.front().nodes, kernels::is_pointwise))
    fuse(fallback, nullptr, {.in_order = true});
  return fallback;
}

}  // namespace torchscribe
