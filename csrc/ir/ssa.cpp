#include "ir/ssa.h"

#include <algorithm>
#include <unordered_map>

#include "ir/dominance.h"

namespace torchscribe {
namespace {

constexpr VarId kUnnamed = -1;
constexpr Point kNowhere = -1;

struct Definition {
  Point point;
  VarId name;
};

// A read whose own block does not define the variable before it.
struct OpenRead {
  BlockId block;
  Operand* operand;
};

struct History {
  std::vector<Definition> definitions;  // the last one at each point
  std::vector<OpenRead> reads;
};

// Finds, among a set of points, the closest that dominates a given point, without walking up the tree.
class ClosestDominator {
 public:
  ClosestDominator(const Dominators& dominators, std::vector<Point> points) : dominators_(dominators) {
    std::ranges::sort(points, {}, [&](Point point) { return dominators.rank(point); });
    std::vector<Point> open;
    auto close_until = [&](int32_t rank) {
      while (!open.empty() && dominators.rank_after(open.back()) <= rank) {
        int32_t end = dominators.rank_after(open.back());
        open.pop_back();
        spans_.push_back({end, open.empty() ? kNowhere : open.back()});
      }
    };
    for (Point point : points) {
      close_until(dominators.rank(point));
      open.push_back(point);
      spans_.push_back({dominators.rank(point), point});
    }
    close_until(INT32_MAX);
  }

  Point operator()(Point point) const {
    return std::prev(std::ranges::upper_bound(spans_, dominators_.rank(point), {}, &Span::first_rank))->owner;
  }

 private:
  struct Span {
    int32_t first_rank;
    Point owner;
  };

  const Dominators& dominators_;
  std::vector<Span> spans_{{0, kNowhere}};
};

class SsaBuilder {
 public:
  explicit SsaBuilder(Function& function)
      : function_(function),
        dominators_(function),
        frontiers_(dominators_.frontiers()),
        arrivals_(find_arrivals(function)),
        histories_(function.variables.size()) {}

  void run() {
    for (BlockId id = 0; id < std::ssize(function_.blocks); ++id) rename_within(id);
    for (VarId var = 0; var < std::ssize(histories_); ++var) {
      if (!resolve_directly(histories_[var])) resolve_through_joins(var);
    }
    // Open reads point into argument lists, so those grow only now.
    for (auto& [edge, argument] : new_arguments_) edge->arguments.push_back(std::move(argument));
  }

 private:
  // Gives each definition a name of its own, and resolves the reads that follow one in the same block.
  void rename_within(BlockId id) {
    auto define = [&](VarId& var, Point point) {
      std::vector<Definition>& definitions = histories_[var].definitions;
      if (!definitions.empty()) var = function_.add_variable(function_.variables[var]);
      if (!definitions.empty() && definitions.back().point == point) definitions.pop_back();
      definitions.push_back({point, var});
    };
    auto read = [&](std::vector<Operand>& operands) {
      for (Operand& operand : operands) {
        if (operand.is_constant()) continue;
        History& history = histories_[operand.var()];
        if (!history.definitions.empty() && block_of(history.definitions.back().point) == id) {
          operand = Operand::of(history.definitions.back().name);
        } else {
          history.reads.push_back({id, &operand});
        }
      }
    };
    Block& block = function_.blocks[id];
    for (VarId& parameter : block.parameters) define(parameter, head_of(id));
    if (block.unwind) read(block.unwind->arguments);
    for (Node& node : block.nodes) {
      read(node.inputs);
      for (VarId& output : node.outputs) define(output, body_of(id));
    }
    read(block.terminator.operands);
    for (Edge& edge : block.terminator.edges) read(edge.arguments);
  }

  // The common case: one definition, which dominates every read.
  bool resolve_directly(const History& history) const {
    if (history.reads.empty()) return true;
    if (history.definitions.size() != 1) return false;
    const Definition& only = history.definitions.front();
    for (const OpenRead& read : history.reads) {
      if (!dominators_.dominates(only.point, head_of(read.block))) return false;
    }
    for (const OpenRead& read : history.reads) *read.operand = Operand::of(only.name);
    return true;
  }

  // Definitions can meet only on their iterated dominance frontier. A join there gets its parameter when a read asks.
  void resolve_through_joins(VarId var) {
    std::unordered_map<Point, VarId> names;
    std::vector<Point> points;
    for (const Definition& definition : histories_[var].definitions) {
      names.emplace(definition.point, definition.name);
      points.push_back(definition.point);
    }
    for (size_t index = 0; index < points.size(); ++index) {
      for (Point join : frontiers_[points[index]]) {
        if (names.emplace(join, kUnnamed).second) points.push_back(join);
      }
    }

    ClosestDominator closest(dominators_, std::move(points));
    std::vector<BlockId> unfed;
    const bool is_bool = function_.variables[var].type.is(Kind::Bool);
    auto value_after = [&](Point point) {
      Point source = closest(point);
      if (source == kNowhere) return is_bool ? Operand::literal(false) : Operand();
      VarId& name = names.at(source);
      if (name == kUnnamed) {
        name = function_.add_variable(function_.variables[var]);
        function_.blocks[block_of(source)].parameters.push_back(name);
        unfed.push_back(block_of(source));
      }
      return Operand::of(name);
    };
    for (const OpenRead& read : histories_[var].reads) *read.operand = value_after(head_of(read.block));
    while (!unfed.empty()) {
      BlockId join = unfed.back();
      unfed.pop_back();
      for (const Arrival& arrival : arrivals_[join]) {
        Point from = arrival.unwinds ? head_of(arrival.source) : body_of(arrival.source);
        new_arguments_.emplace_back(arrival.edge, value_after(from));
      }
    }
  }

  Function& function_;
  Dominators dominators_;
  std::vector<std::vector<Point>> frontiers_;
  std::vector<std::vector<Arrival>> arrivals_;
  std::vector<History> histories_;
  std::vector<std::pair<Edge*, Operand>> new_arguments_;
};

}  // namespace

void construct_ssa(Function& function) { SsaBuilder(function).run(); }

}  // namespace torchscribe
