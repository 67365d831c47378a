// The IR of one function: a control-flow graph in SSA form, with block parameters in place of phi nodes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "ir/operator.h"
#include "ir/type.h"
#include "values/narrow_layout.h"
#include "values/value.h"

namespace torchscribe {

using VarId = int32_t;       // index into Function::variables
using BlockId = int32_t;     // index into Function::blocks
using LocationId = int32_t;  // index into Program::locations
inline constexpr LocationId kNoLocation = -1;

// Malformed IR, from the builder, the parser or the verifier.
class IrError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A variable, or an immutable constant written in place.
class Operand {
 public:
  Operand() = default;  // the constant None
  static Operand of(VarId var) { return Operand(var, Value()); }
  static Operand literal(Value constant) { return Operand(kConstant, std::move(constant)); }

  bool is_var() const { return var_ != kConstant; }
  bool is_constant() const { return var_ == kConstant; }
  VarId var() const { return var_; }
  const Value& constant() const { return constant_; }

 private:
  static constexpr VarId kConstant = INT32_MIN;
  Operand(VarId var, Value constant) : var_(var), constant_(std::move(constant)) {}

  VarId var_ = kConstant;
  Value constant_;
};

bool same_operand(const Operand& a, const Operand& b);
bool same_operands(const std::vector<Operand>& a, const std::vector<Operand>& b);

struct Function;
struct NarrowWeight;
struct Region;

// How a layer holds its constant weights.
struct WeightFormat {
  enum class Layout : uint8_t { Panels, Filters };  // as dense/weights.h and conv/filter.h pack them

  Precision precision = Precision::Float32;
  Layout layout = Layout::Panels;
};

// What a native kernel computes. The body of its node spells that out in plain operators.
struct Layer {
  enum class Kind : uint8_t {
    Linear,
    Product,
    Attention,
    SelfAttention,
    Encoder,
    Recurrence,
    AppendRows,
    Convolutions,
    Lookup,
    Convolution,
    ConvolutionGradient,
    CudaLinear,
  };

  Kind kind;
  std::optional<WeightFormat> weights;  // empty if all its operands come with the call

  std::string_view name() const;  // for printed graphs and profiles
};

// A faster way to run the body of one ts::fused node. It may hold data of its own, such as packed weights.
class NativeKernel {
 public:
  virtual ~NativeKernel() = default;

  virtual Layer layer() const = 0;
  // Returns false, with nothing changed, if the body has to run instead. Any number of threads may call it at once.
  // An input at its last use has left its register, so a kernel that succeeds may reuse what no one else holds.
  virtual bool run(std::span<Value> inputs, std::span<Value> outputs) const = 0;
};

struct Node {
  const Operator* op = nullptr;
  std::vector<Operand> inputs;  // for a dispatcher operator, one for each schema argument, defaults included
  std::vector<VarId> outputs;
  LocationId location = kNoLocation;
  // Only on ts::fused: a function of one block that takes the inputs and returns one operand for each output.
  std::shared_ptr<const Function> body;
  std::shared_ptr<const NativeKernel> native;  // if set, it is tried in place of generated kernels
  std::shared_ptr<const Region> region;        // if set, it is tried while autograd records, and the body may nest
};

struct Edge {
  BlockId target = 0;
  std::vector<Operand> arguments;  // one for each parameter of the target
};

struct Terminator {
  enum class Kind : uint8_t { Jump, Branch, Return, Raise, Unreachable };

  Kind kind = Kind::Unreachable;
  std::vector<Operand> operands;  // the condition, the result or the exception
  std::vector<Edge> edges;        // one for a jump; for a branch, the true side and then the false side
  LocationId location = kNoLocation;
};

struct Block {
  std::vector<VarId> parameters;
  std::vector<Node> nodes;
  Terminator terminator;
  // Taken when a node or the terminator raises. It sees this block's parameters, but not the outputs of its nodes.
  std::optional<Edge> unwind;
};

// What specialisation has proved of a variable whenever it holds a tensor. Strides are never known.
struct TensorFacts {
  static constexpr int64_t kUnknownSize = -1;

  std::optional<c10::ScalarType> dtype;
  Value device;                               // None if it is unknown
  std::optional<std::vector<int64_t>> sizes;  // set if the rank is known

  std::optional<int64_t> rank() const { return sizes ? std::optional(std::ssize(*sizes)) : std::nullopt; }
};

struct Variable {
  Type type = Type::any();
  std::string hint;  // a name for printing; need not be unique
  TensorFacts facts;
  Value constant;  // a tensor that the variable always holds and that nothing writes; else None
  std::shared_ptr<const NarrowWeight> narrow;  // if it is such a tensor, widened
};

struct Function {
  std::string name;
  std::vector<Variable> variables;
  std::vector<Block> blocks;  // blocks[0] is the entry: no edge leads to it, and its parameters are the function's

  const std::vector<VarId>& parameters() const { return blocks.front().parameters; }
  auto nodes() { return blocks | std::views::transform(&Block::nodes) | std::views::join; }
  auto nodes() const { return blocks | std::views::transform(&Block::nodes) | std::views::join; }
  Type type_of(const Operand& operand) const {
    return operand.is_var() ? variables[operand.var()].type : Type::of(operand.constant().kind());
  }
  VarId add_variable(Variable variable) {
    variables.push_back(std::move(variable));
    return static_cast<VarId>(variables.size() - 1);
  }
};

// Operators that are differentiated together: the body of a ts::fused node, before any of it was fused.
struct Region {
  Function body;
  std::vector<bool> observed;  // by variable: someone may hook it, or ask for its gradient
};

// Visits the terminator's edges and the unwind edge. `block` may be const or not.
template <typename BlockType, typename Visit>
void for_each_edge(BlockType& block, Visit&& visit) {
  for (auto& edge : block.terminator.edges) visit(edge);
  if (block.unwind) visit(*block.unwind);
}

// Visits every operand of the block's nodes, terminator and edges.
template <typename BlockType, typename Visit>
void for_each_operand(BlockType& block, Visit&& visit) {
  for (auto& node : block.nodes) {
    for (auto& input : node.inputs) visit(input);
  }
  for (auto& operand : block.terminator.operands) visit(operand);
  for_each_edge(block, [&](auto& edge) {
    for (auto& argument : edge.arguments) visit(argument);
  });
}

void for_each_operand(Function& function, auto&& visit) {
  for (Block& block : function.blocks) for_each_operand(block, visit);
}

// Replacements of variables, collected during a walk and applied in one sweep.
class Substitution {
 public:
  explicit Substitution(const Function& function) : replacements_(function.variables.size()) {}

  void replace(VarId var, Operand replacement);
  bool replaces(VarId var) const { return replacements_[var].has_value(); }
  void apply(Operand& operand);
  void apply(Function& function);

 private:
  std::vector<std::optional<Operand>> replacements_;
};

// For each variable, how many operands name it.
std::vector<int32_t> count_uses(const Function& function);

// Wraps `nodes`, which are in order and use the variables of `parent`, into one ts::fused node that defines `outputs`.
// Its inputs are the variables that the nodes use but do not define, in order of first use.
Node make_fusion_group(const Function& parent, std::vector<Node> nodes, std::vector<VarId> outputs);

// A ts::constant node that defines `output` as `tensor`. The caller makes sure that `output` is not exposed.
Node make_constant(Function& function, VarId output, Value tensor);

}  // namespace torchscribe
