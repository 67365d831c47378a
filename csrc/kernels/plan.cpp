#include "kernels/plan.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/SmallBuffer.h>

#include <algorithm>

#include "values/fast_tensors.h"

namespace torchscribe::kernels {
namespace {

// Up to this much scratch memory lies on the stack.
constexpr int64_t kSmallScratch = 16384;

at::Tensor allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype, c10::Device device) {
  // For a small tensor, the way through the dispatcher would take as long as the kernel.
  if (device.is_cpu()) return empty_strided_cpu(sizes, strides, dtype);
  return at::empty_strided(sizes, strides, at::TensorOptions(dtype).device(device));
}

// Asking for a mutable address would copy an input that is shared copy-on-write.
char* address_of(const at::Tensor& tensor) {
  return static_cast<char*>(const_cast<void*>(tensor.unsafeGetTensorImpl()->data()));
}

int64_t version_of(const at::Tensor& tensor) { return tensor.is_inference() ? 0 : tensor._version(); }

void set_version(const at::Tensor& tensor, int64_t version) {
  if (!tensor.is_inference())
    c10::VariableVersion(tensor.unsafeGetTensorImpl()->version_counter()).set_version(version);
}

}  // namespace

std::vector<const Specialization::Built*> Specialization::build(std::span<const Stage> stages) {
  const std::lock_guard lock(mutex_);
  std::vector<const Built*> result;
  std::vector<Kernel> missing;
  std::vector<Built*> waiting;
  for (const Stage& stage : stages) {
    if (!stage.is_generated(target_of(device_))) {
      result.push_back(nullptr);
      continue;
    }
    Built& built = kernels_[stage.variant()];
    result.push_back(&built);
    if (built.is_settled || std::ranges::count(waiting, &built)) continue;
    waiting.push_back(&built);
    built.numbers.clear();
    missing.push_back(stage.kernel(lowered_, built.numbers));
  }
  if (missing.empty()) return result;
  const std::vector<const Launcher*> launchers = find_launchers(missing, device_);
  for (size_t i = 0; i < waiting.size(); ++i) waiting[i]->launcher = launchers[i], waiting[i]->is_settled = true;
  return result;
}

std::shared_ptr<const Plan> Plan::create(std::shared_ptr<Specialization> specialization,
                                         std::span<const Value> inputs) {
  const Lowered& lowered = specialization->lowered();
  std::optional<Schedule> planned = schedule(lowered, inputs, target_of(specialization->device()));
  auto plan = std::make_shared<Plan>();
  if (!planned || !plan->add_launches(*specialization, std::move(planned->stages), inputs)) return nullptr;
  for (int32_t term : lowered.results) {
    const auto earlier = std::ranges::find(plan->results_, term, &Result::term);
    plan->results_.push_back(
        {term, lowered.terms[term].input,
         earlier == plan->results_.end() ? -1 : static_cast<int32_t>(earlier - plan->results_.begin()),
         lowered.terms[term].dtype, planned->terms[term]});
  }
  plan->note_overwrites(lowered);
  plan->scratch_slot_ = lowered.terms.size();
  plan->scratch_bytes_ = planned->scratch_bytes;
  plan->specialization_ = std::move(specialization);
  return plan;
}

void Plan::note_overwrites(const Lowered& lowered) {
  for (const Term& term : lowered.terms) {
    const int32_t input = term.overwritten < 0 ? -1 : lowered.terms[term.overwritten].input;
    if (input >= 0) written_inputs_.push_back(input);
  }
  for (Result& result : results_) {
    for (int32_t term = result.term; (term = lowered.terms[term].overwritten) >= 0 && result.earlier < 0;) {
      ++result.writes;
      result.written_input = lowered.terms[term].input;
    }
  }
}

bool Plan::add_launches(Specialization& specialization, std::vector<Stage> stages, std::span<const Value> inputs) {
  // Every number is checked, whether or not a kernel reads it: eager may reject it.
  std::vector<Number> constants;
  for (const NumberSource& source : specialization.lowered().numbers) {
    const std::optional<Number> number = source.input < 0 ? source.read(inputs) : Number{};
    if (!number) return false;
    constants.push_back(*number);
    if (source.input >= 0) variables_.push_back({&source});
  }

  const std::vector<const Specialization::Built*> kernels = specialization.build(stages);
  launches_.reserve(stages.size());
  for (size_t s = 0; s < stages.size(); ++s) {
    Launch& launch = launches_.emplace_back(Launch{.stage = std::move(stages[s]), .first_number = numbers_.size()});
    if (kernels[s]) {
      if (!(launch.launcher = kernels[s]->launcher)) return false;
      for (int32_t index : kernels[s]->numbers) {
        const auto variable =
            std::ranges::find(variables_, &specialization.lowered().numbers[index], &Variable::source);
        if (variable != variables_.end()) variable->places.push_back(numbers_.size());
        numbers_.push_back(constants[index]);
      }
    } else if (launch.stage.kind != Stage::Kind::Select) {
      launch.launcher = find_copier(launch.stage);
    }
    for (const Lookup& lookup : launch.stage.lookups) {
      numbers_.insert(numbers_.end(), {{lookup.extent}, {lookup.step}, {lookup.wrap}});
      if (launch.stage.kind == Stage::Kind::Kernel) numbers_.insert(numbers_.end(), {{0}, {INT64_MAX}});
    }
    launch.number_count = numbers_.size() - launch.first_number;
  }
  return true;
}

bool Plan::run(std::span<const Value> inputs, std::span<Value> outputs) const {
  // Autograd may have saved such a tensor, and has to see the write.
  for (int32_t input : written_inputs_) {
    if (inputs[input].as_tensor().use_count() > 1) return false;
  }
  c10::SmallBuffer<Number, 64> numbers(variables_.empty() ? 0 : numbers_.size());
  std::copy_n(numbers_.begin(), numbers.size(), numbers.begin());
  for (const Variable& variable : variables_) {
    const std::optional<Number> number = variable.source->read(inputs);
    if (!number) return false;
    for (size_t place : variable.places) numbers[place] = *number;
  }

  c10::SmallBuffer<char*, 128> slots(scratch_slot_ + 1);
  size_t term = 0;  // the tensors among the inputs are the first terms
  for (const Value& input : inputs) {
    if (input.is_tensor()) slots[term++] = address_of(input.as_tensor());
  }
  const c10::Device device = specialization_->device();
  for (size_t i = 0; i < results_.size(); ++i) {
    const Result& result = results_[i];
    outputs[i] = result.input >= 0 ? inputs[result.input]
                 : result.earlier >= 0
                     ? outputs[result.earlier]
                     : Value(allocate(result.geometry.sizes, result.geometry.strides, result.dtype, device));
    slots[result.term] = address_of(outputs[i].as_tensor());
    if (result.writes == 0) continue;
    const int64_t before = result.written_input < 0 ? 0 : version_of(inputs[result.written_input].as_tensor());
    set_version(outputs[i].as_tensor(), before + result.writes);
  }
  alignas(kScratchAlignment) char small_scratch[kSmallScratch];
  at::Tensor scratch;
  if (scratch_bytes_ > (device.is_cpu() ? kSmallScratch : 0))
    scratch = allocate({scratch_bytes_}, {1}, at::kByte, device);
  slots[scratch_slot_] = scratch.defined() ? address_of(scratch) : small_scratch;

  if (launch_all(slots.data(), variables_.empty() ? numbers_.data() : numbers.data())) return true;
  std::ranges::fill(outputs, Value());
  return false;
}

bool Plan::launch_all(char** slots, const Number* numbers) const {
  c10::SmallVector<char*, 32> data;
  for (const auto& [stage, launcher, first_number, number_count] : launches_) {
    data.resize_for_overwrite(stage.bindings.size());
    for (size_t b = launcher ? 0 : 1; b < data.size(); ++b) {
      data[b] = slots[stage.bindings[b].place.slot] + stage.bindings[b].place.offset;
    }
    if (launcher) {
      if (!launcher->launch(stage.loops, {data.data(), data.size()}, {numbers + first_number, number_count}))
        return false;
      continue;
    }
    const bool narrow = stage.bindings[2].buffer.dtype == at::kInt;
    int64_t offset = 0;
    if (!stage.lookups[0].find(narrow ? *reinterpret_cast<int32_t*>(data[2]) : *reinterpret_cast<int64_t*>(data[2]),
                               offset)) {
      return false;
    }
    slots[stage.bindings[0].place.slot] = data[1] + offset * c10::elementSize(stage.bindings[0].buffer.dtype);
  }
  return true;
}

}  // namespace torchscribe::kernels
