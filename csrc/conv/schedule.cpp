#include "conv/schedule.h"

#include <c10/core/CPUAllocator.h>

#include <map>

#include "conv/team.h"

namespace torchscribe::conv {
namespace {

using Kind = Operation::Kind;

// A large batch goes through in parts, whose images are at most this large, so that they stay in the last cache.
constexpr int64_t kPassFloatsPerThread = 1 << 20;
// A thread keeps a workspace up to this size from one call to the next.
constexpr int64_t kKeptFloats = 32 << 20;

int64_t count_passes(std::span<const Layout> layouts, int64_t threads) {
  int64_t batch = 1, largest = 1;
  for (const Layout& layout : layouts) {
    if (layout.sizes[0] <= 1) continue;  // an image that was folded away has no sizes
    if (batch != 1 && batch != layout.sizes[0]) return 1;
    batch = layout.sizes[0];
    largest = std::max(largest, layout.count() / batch);
  }
  int64_t images = std::clamp<int64_t>(kPassFloatsPerThread * threads / largest, 1, batch);
  while (batch % images) --images;
  return batch / images;
}

// An operation with what has been merged into it.
struct Merged {
  const Operation* operation;
  std::optional<ImageId> addend;
  Activation activation;
  ImageId result;
};

// A step that takes in a later operation moves down to its place, where all its operands are ready.
std::vector<Merged> merge_epilogues(const Network& network, std::span<const Layout> layouts) {
  std::vector<int> uses(network.images);
  for (ImageId output : network.outputs) ++uses[output];
  for (const Operation& operation : network.operations) {
    for (ImageId operand : operation.operands) ++uses[operand];
  }
  std::vector<Merged> steps;
  std::vector<int64_t> maker(network.images, -1);
  const auto open = [&](ImageId image) -> const Merged* {
    const bool is_open =
        maker[image] >= 0 && uses[image] == 1 && steps[maker[image]].activation.kind == dense::Activation::None;
    return is_open ? &steps[maker[image]] : nullptr;
  };
  const auto take = [&](ImageId image) { return std::exchange(steps[maker[image]], {}); };

  for (const Operation& operation : network.operations) {
    Merged step{.operation = &operation};
    const ImageId first = operation.operands.front(), last = operation.operands.back();
    if (operation.kind == Kind::Activate) {
      const Merged* before = open(first);
      const Kind kind = before ? before->operation->kind : Kind::Activate;
      if (kind == Kind::Convolve || kind == Kind::Combine || kind == Kind::Interleave) step = take(first);
      step.activation = operation.activation;
    } else if (operation.kind == Kind::Combine && operation.combination == dense::Combination::Add &&
               layouts[first].sizes == layouts[last].sizes) {
      for (ImageId sum : {std::max(first, last), std::min(first, last)}) {
        const Merged* before = open(sum);
        if (!before || before->addend || !before->operation->filter || !takes_addend(*before->operation)) continue;
        step = take(sum);
        step.addend = first + last - sum;
        break;
      }
    }
    step.result = operation.result;
    maker[step.result] = std::ssize(steps);
    steps.push_back(step);
  }
  std::erase_if(steps, [](const Merged& step) { return !step.operation; });
  return steps;
}

// Gives each image a buffer, and adds the copies between the tensors' layouts and ours.
class Placer {
 public:
  Placer(const Network& network, std::span<const Layout> layouts)
      : layouts_(layouts), tensors_(network.images), dense_(network.images) {
    for (const std::vector<ImageId>* images : {&network.inputs, &network.outputs}) {
      for (ImageId image : *images) {
        const BufferId buffer = std::ssize(sizes);
        sizes.push_back(0);
        tensors_[image] = View(buffer, layouts[image]);
        // With fewer channels, the kernels would read past the tensor's end.
        if (tensors_[image]->is_dense() && tensors_[image]->channels >= dense::kMostLanes) {
          dense_[image] = View(buffer, channels_last(layouts[image].sizes));
        }
      }
    }
  }

  void add(const Merged& merged) {
    const Operation& operation = *merged.operation;
    Step step{.operation = &operation, .activation = merged.activation, .result = dense_view(merged.result)};
    for (ImageId operand : operation.operands) {
      const bool as_it_is =
          !dense_[operand] && (operation.kind == Kind::Concatenate ||
                               (operation.filter && reads_any_strides(operation, *tensors_[operand], step.result)));
      step.operands.push_back(as_it_is ? *tensors_[operand] : read(operand));
    }
    if (merged.addend) step.addend = read(*merged.addend);
    steps.push_back(step);
    const std::optional<View>& output = tensors_[merged.result];
    if (output && output->buffer != step.result.buffer) steps.push_back({.operands = {step.result}, .result = *output});
  }

  std::vector<Step> steps;
  std::vector<int64_t> sizes;  // of each buffer in the workspace; 0 for tensors

 private:
  const View& dense_view(ImageId image) {
    if (!dense_[image]) {
      dense_[image] = View(std::ssize(sizes), channels_last(layouts_[image].sizes));
      sizes.push_back(round_up(layouts_[image].count(), dense::kMostLanes));
    }
    return *dense_[image];
  }

  const View& read(ImageId image) {
    if (!dense_[image]) steps.push_back({.operands = {*tensors_[image]}, .result = dense_view(image)});
    return *dense_[image];
  }

  std::span<const Layout> layouts_;
  std::vector<std::optional<View>> tensors_, dense_;
};

// Each buffer takes the lowest gap that is free from its first step to its last.
std::vector<int64_t> share_workspace(std::span<const Step> steps, std::span<const int64_t> sizes) {
  std::vector<size_t> last_step(sizes.size());
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    for (const View& operand : step.operands) last_step[operand.buffer] = index;
    if (step.addend) last_step[step.addend->buffer] = index;
    last_step[step.result.buffer] = index;
  }
  std::vector<int64_t> offsets(sizes.size());
  std::map<int64_t, BufferId> live;
  for (size_t index = 0; index < steps.size(); ++index) {
    const BufferId buffer = steps[index].result.buffer;
    if (!sizes[buffer]) continue;
    std::erase_if(live, [&](const auto& entry) { return last_step[entry.second] < index; });
    for (const auto& [offset, other] : live) {
      if (offsets[buffer] + sizes[buffer] <= offset) break;
      offsets[buffer] = offset + sizes[other];
    }
    live.emplace(offsets[buffer], buffer);
  }
  return offsets;
}

Stage stage_of(const Step& step, int64_t threads) {
  switch (step.operation ? step.operation->kind : Kind::Concatenate) {
    case Kind::Convolve: return convolution_stage(step, threads);
    case Kind::Combine: return combination_stage(step, threads);
    case Kind::MaxPool:
    case Kind::AveragePool:
    case Kind::AdaptivePool: return pooling_stage(step, threads);
    case Kind::Upsample: return upsampling_stage(step, threads);
    case Kind::Interleave: return interleaving_stage(step, threads);
    case Kind::Activate:
    case Kind::Concatenate: break;
  }
  return copying_stage(step, threads);
}

// All schedules that one thread calls share it.
struct Workspace {
  c10::DataPtr memory;
  int64_t floats = 0;
};

}  // namespace

Schedule::Schedule(const Network& network, std::span<const Layout> layouts, int64_t threads)
    : threads_(threads), passes_(count_passes(layouts, threads)) {
  std::vector<Layout> parts(layouts.begin(), layouts.end());
  for (Layout& layout : parts) layout.sizes[0] = divide_up(layout.sizes[0], passes_);
  for (ImageId output : network.outputs) outputs_.push_back(layouts[output]);
  for (const std::vector<ImageId>* images : {&network.inputs, &network.outputs}) {
    for (ImageId image : *images) {
      pass_steps_.push_back(layouts[image].sizes[0] > 1 ? parts[image].sizes[0] * parts[image].strides[0] : 0);
    }
  }

  Placer placer(network, parts);
  for (const Merged& merged : merge_epilogues(network, layouts)) placer.add(merged);
  offsets_ = share_workspace(placer.steps, placer.sizes);
  for (size_t buffer = 0; buffer < offsets_.size(); ++buffer) {
    buffer_floats_ = std::max(buffer_floats_, offsets_[buffer] + placer.sizes[buffer] + dense::kMostLanes);
  }
  int64_t most_tasks = 1;
  for (const Step& step : placer.steps) {
    const Stage& stage = stages_.emplace_back(stage_of(step, threads));
    scratch_floats_ = std::max(scratch_floats_, round_up(stage.scratch, dense::kMostLanes));
    most_tasks = std::max(most_tasks, stage.tasks);
  }
  threads_ = std::min(threads, most_tasks);
}

void Schedule::run(std::span<float* const> tensors) const {
  thread_local Workspace kept;
  Workspace workspace = std::exchange(kept, {});
  const int64_t floats = buffer_floats_ + threads_ * scratch_floats_;
  if (workspace.floats < floats) {
    workspace = {};
    workspace = {c10::GetCPUAllocator()->allocate(floats * sizeof(float)), floats};
  }
  float* const base = static_cast<float*>(workspace.memory.get());
  std::vector<float*> buffers(offsets_.size());
  for (size_t buffer = tensors.size(); buffer < buffers.size(); ++buffer) buffers[buffer] = base + offsets_[buffer];

  for (int64_t pass = 0; pass < passes_; ++pass) {
    for (size_t index = 0; index < tensors.size(); ++index) buffers[index] = tensors[index] + pass * pass_steps_[index];
    run_stages(stages_, threads_, buffers.data(), base + buffer_floats_, scratch_floats_);
  }
  if (workspace.floats <= kKeptFloats) kept = std::move(workspace);
}

}  // namespace torchscribe::conv
