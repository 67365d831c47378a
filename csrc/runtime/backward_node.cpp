#include "runtime/backward_node.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>

#include "passes/pipeline.h"
#include "runtime/interpreter.h"
#include "runtime/modes.h"
#include "values/host.h"

namespace torchscribe::autograd {

using autodiff::StepId;
using autodiff::StepIds;
using autodiff::Trace;
using torch::autograd::Edge;
using torch::autograd::SavedVariable;
using Tensors = std::vector<at::Tensor>;

namespace {

size_t place_of(StepId id, const StepIds& sorted) { return std::ranges::lower_bound(sorted, id) - sorted.begin(); }

// The backward pass for one choice of the gradients that come in and go out.
struct Variant {
  Variant(const NodePlan& node, std::vector<bool> choice, autodiff::Backward backward);

  std::vector<bool> choice;  // by root, by source, and last whether it is recorded
  autodiff::SizeTable sizes;
  DerivedCode derived;
  std::vector<size_t> sources;
  StepIds freed;
  std::vector<size_t> unpacked, released;  // places among the node's saved tensors
};

}  // namespace

struct NodePlan {
  NodePlan(const autodiff::Plan& plan, autodiff::Piece own)
      : piece(std::move(own)), saved(plan.saved_by(piece.steps)) {}

  const Variant& variant(const RegionRun& run, const std::vector<bool>& choice, autodiff::Integers& sizes) const {
    const std::lock_guard lock(mutex);
    for (const Variant& known : variants) {
      if (known.choice == choice && known.sizes.evaluate(run.leaves, sizes)) return known;
    }
    const modes::PlainModes plain;
    Trace trace = run.region->trace;
    const Trace::Scope scope(trace);
    trace.sizes.adopt(run.leaves);
    const auto first_source = choice.begin() + std::ssize(piece.roots);
    autodiff::Backward backward(run.region->plan, piece, {choice.begin(), first_source},
                                {first_source, choice.end() - 1}, choice.back());
    trace.sizes.evaluate(run.leaves, sizes);
    return variants.emplace_back(*this, choice, std::move(backward));
  }

  const std::list<NodePlan>& nodes_within(const RegionPlan& region) const {
    const std::lock_guard lock(mutex);
    if (!within.empty()) return within;
    Trace trace = region.trace;
    const Trace::Scope scope(trace);
    for (autodiff::Piece& inner : region.plan.pieces_within(piece)) within.emplace_back(region.plan, std::move(inner));
    return within;
  }

  const autodiff::Piece piece;
  const StepIds saved;
  mutable Mutex mutex;
  mutable std::list<Variant> variants;
  mutable std::list<NodePlan> within;
};

namespace {

Variant::Variant(const NodePlan& node, std::vector<bool> chosen, autodiff::Backward backward)
    : choice(std::move(chosen)),
      sizes(Trace::current().sizes),
      derived(std::move(backward.emitted), choice.back()),
      sources(std::move(backward.sources)),
      freed(std::move(backward.freed)) {
  for (StepId id : backward.saved) {
    unpacked.push_back(place_of(id, node.saved));
    if (!std::ranges::binary_search(backward.kept, id)) released.push_back(unpacked.back());
  }
}

// PyTorch's releases differ in how they count the references to a node.
template <typename T, typename... Arguments>
auto make_node(Arguments&&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, T>) {
    return c10::make_intrusive<T>(std::forward<Arguments>(arguments)...);
  } else {
    return std::shared_ptr<T>(new T(std::forward<Arguments>(arguments)...), [](T* node) { deleteNode(node); });
  }
}

template <typename Pointer>
void announce(const Pointer& node) {
  if constexpr (requires { fire_node_creation_hooks(node); }) fire_node_creation_hooks(node);
}

using Passes = c10::SmallVector<const Variant*, 1>;

void add_nodes(const std::list<NodePlan>& plans, const std::shared_ptr<const RegionRun>& run, const Passes& spent,
               std::span<const int64_t> sizes, Tensors& tensors, std::vector<Edge>& edges);

// Stands before one of several roots, whose hooks would otherwise be called when only another has a gradient.
struct Entrance final : torch::autograd::Node {
  using Node::Node;
  std::string name() const override { return "FusedOutputBackward"; }
  Tensors apply(Tensors&& gradients) override { return std::move(gradients); }
};

class FusedBackward final : public torch::autograd::Node {
 public:
  FusedBackward(std::vector<Edge>&& edges, const NodePlan& plan, std::shared_ptr<const RegionRun> run, Passes spent)
      : Node(std::move(edges)), plan_(plan), run_(std::move(run)), spent_(std::move(spent)) {}

  std::string name() const override { return "FusedBackward"; }

  void save(const Tensors& tensors) {
    saved_.reserve(plan_.saved.size());
    for (StepId id : plan_.saved) saved_.emplace_back(tensors[id], std::ranges::binary_search(plan_.piece.roots, id));
  }

  Tensors apply(Tensors&& gradients) override {
    std::vector<bool> choice;
    std::vector<Value> arguments;
    arguments.reserve(gradients.size() + plan_.saved.size() + 8);
    for (at::Tensor& gradient : gradients) {
      choice.push_back(gradient.defined());
      if (gradient.defined()) arguments.emplace_back(std::move(gradient));
    }
    for (size_t i = 0; i < num_outputs(); ++i) choice.push_back(task_should_compute_output(i));
    choice.push_back(c10::GradMode::is_enabled());
    autodiff::Integers sizes;
    const Variant& variant = plan_.variant(*run_, choice, sizes);
    unpack(variant, arguments);
    variant.derived.add_settings(sizes, run_->numbers, arguments);

    std::vector<Value> results(variant.sources.size());
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    run_for_engine([&] { run_apart(variant.derived.code, arguments, results); });
    Tensors of_sources(num_outputs());
    for (size_t i = 0; i < results.size(); ++i) of_sources[variant.sources[i]] = std::move(results[i]).take_tensor();
    return of_sources;
  }

  // The engine calls it after a pass, which has let go of its own part already, and again to take a long chain apart.
  void release_variables() override {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(has_just_released_, false)) saved_.clear();
  }

 private:
  // What it lets go of here is freed at its last use in the pass.
  void unpack(const Variant& variant, std::vector<Value>& arguments) {
    const std::lock_guard lock(mutex_);
    const auto is_spent = [&](const Variant* earlier) {
      return std::ranges::find_first_of(variant.freed, earlier->freed) != variant.freed.end();
    };
    TORCH_CHECK(saved_.size() == plan_.saved.size() && std::ranges::none_of(spent_, is_spent),
                torch::autograd::ERR_BACKWARD_TWICE);
    const Tensors recorded = variant.choice.back() ? unpack_with_history(variant) : Tensors();
    for (size_t place : variant.unpacked) {
      arguments.emplace_back(recorded.empty() ? saved_[place].unpack(getptr()) : recorded[plan_.saved[place]]);
      TORCH_CHECK(arguments.back().is_tensor(),
                  "one of the variables needed for gradient computation has been modified by an inplace operation");
    }
    if (torch::autograd::get_current_graph_task_keep_graph()) return;
    for (size_t place : variant.released) saved_[place] = SavedVariable();
    spent_.push_back(&variant);
    has_just_released_ = true;
  }

  // By step. Values from inside the piece get nodes only now, since most backward passes are not recorded.
  Tensors unpack_with_history(const Variant& variant) {
    const RegionPlan& region = *run_->region;
    const autodiff::Piece& piece = plan_.piece;
    Tensors tensors(region.trace.size());
    std::vector<Edge> edges(tensors.size());
    for (size_t i = 0; i < piece.sources.size(); ++i) edges[piece.sources[i]] = next_edge(i);
    for (uint32_t i = 0; i < piece.roots.size(); ++i) edges[piece.roots[i]] = {getptr(), i};
    for (size_t place = 0; place < saved_.size(); ++place) {
      at::Tensor& tensor = tensors[plan_.saved[place]];
      try {
        tensor = saved_[place].unpack(getptr());
      } catch (const c10::Error&) {
        // One that has been overwritten is an error only to a pass that reads it.
        if (std::ranges::binary_search(variant.unpacked, place)) throw;
      }
      if (tensor.defined() && !tensor.requires_grad()) tensor = tensor.tensor_data();
    }
    autodiff::Integers sizes;
    region.trace.sizes.evaluate(run_->leaves, sizes);
    add_nodes(plan_.nodes_within(region), run_, spent_, sizes, tensors, edges);
    return tensors;
  }

  const NodePlan& plan_;
  const std::shared_ptr<const RegionRun> run_;
  std::vector<SavedVariable> saved_;
  Passes spent_;
  bool has_just_released_ = false;
};

void add_nodes(const std::list<NodePlan>& plans, const std::shared_ptr<const RegionRun>& run, const Passes& spent,
               std::span<const int64_t> sizes, Tensors& tensors, std::vector<Edge>& edges) {
  const Trace& trace = run->region->trace;
  for (const NodePlan& plan : plans) {
    std::vector<Edge> next;
    next.reserve(plan.piece.sources.size());
    for (StepId source : plan.piece.sources) next.push_back(edges[source]);
    const auto node = make_node<FusedBackward>(std::move(next), plan, run, spent);
    for (StepId root : plan.piece.roots) {
      const autodiff::Step& step = trace.steps[root];
      const at::Tensor& tensor = tensors[root];
      edges[root] = {node, node->num_inputs()};
      if (!tensor.defined()) {
        c10::DimVector shape;
        for (autodiff::Size size : step.shape) shape.push_back(sizes[size.id()]);
        node->add_input_metadata(at::TensorOptions(step.dtype).device(trace.device), c10::fromIntArrayRefSlow(shape),
                                 false, false, step.dtype);
      } else if (step.observed && step.external && plan.piece.roots.size() > 1) {
        node->add_input_metadata(tensor);
        torch::autograd::set_history(tensor, make_node<Entrance>(std::vector{edges[root]}));
      } else {
        torch::autograd::set_history(tensor, node);
      }
    }
    node->save(tensors);
    announce(decltype(Edge::function)(node));
  }
}

bytecode::Code assemble_derived(Function function, bool is_recorded) {
  lower_derived(function, is_recorded);
  return bytecode::assemble(function, {});
}

}  // namespace

DerivedCode::DerivedCode(autodiff::Emitted emitted, bool is_recorded)
    : settings(std::move(emitted.settings)), code(assemble_derived(std::move(emitted.function), is_recorded)) {}

void DerivedCode::add_settings(std::span<const int64_t> sizes, std::span<const Value> numbers,
                               std::vector<Value>& arguments) const {
  for (const autodiff::Argument& setting : settings) arguments.push_back(autodiff::value_of(setting, sizes, numbers));
}

RegionPlan::RegionPlan(Trace traced, autodiff::Plan planned)
    : trace(std::move(traced)), plan(std::move(planned)), forward(plan.forward, /*is_recorded=*/false) {
  for (const autodiff::Piece& piece : plan.pieces) nodes.emplace_back(plan, piece);
}

RegionPlan::~RegionPlan() = default;

void record(const std::shared_ptr<const RegionRun>& run, std::span<const int64_t> sizes, Tensors& tensors,
            std::vector<Edge>& edges) {
  add_nodes(run->region->nodes, run, {}, sizes, tensors, edges);
}

}  // namespace torchscribe::autograd
