#include "replay/batch.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>

#include "values/stand_in.h"

namespace torchscribe::replay {
namespace {

// Marks a storage that waits. Its context is its place in the batch, plus one.
void waits(void*) {}

}  // namespace

c10::Storage allocate(int64_t bytes, c10::Device device) {
  return at::empty({bytes}, at::TensorOptions(c10::kByte).device(device)).storage();
}

std::optional<size_t> Batch::place_of(const c10::Storage& storage) const {
  const size_t place = reinterpret_cast<size_t>(storage.data_ptr().cast_context<void>(waits)) - 1;
  return place < made_.size() && made_[place].is_alias_of(storage) ? std::optional(place) : std::nullopt;
}

bool Batch::can_read(const at::Tensor& tensor) const {
  return tensor.numel() > 0 &&
         (place_of(tensor.storage()) || stand_in::has_its_elements(*tensor.unsafeGetTensorImpl()));
}

void Batch::add(std::shared_ptr<const Outcome> outcome, const Tensors& tensors, std::span<Value> results) {
  const bool overwrites = outcome->work.use == DeviceUse::Overwrites;
  key_.push_back(outcome->number);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor& tensor = *tensors[i];
    if (const std::optional<size_t> place = place_of(tensor.storage())) {
      sources_.push_back({static_cast<int64_t>(*place), tensor.storage_offset()});
      last_uses_[*place] = steps_.size();
    } else {
      const bool is_written = overwrites && i == 0;
      if (is_written) tensor.storage().mutable_data();  // one that is shared copy-on-write moves now
      sources_.push_back({~std::ssize(inputs_)});
      inputs_.push_back(
          {tensor.storage(), tensor.storage_offset(), tensor.element_size(), outcome->layouts[i].bytes(), is_written});
    }
    key_.insert(key_.end(), {sources_.back().made, sources_.back().offset});
  }
  if (overwrites && !tensors[0]->is_inference()) tensors[0]->unsafeGetTensorImpl()->bump_version();
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [kind, layout, version] = outcome->results[i];
    if (kind == Outcome::Result::Kind::Operand) results[i] = *tensors[0];
    if (kind != Outcome::Result::Kind::New) continue;
    c10::DataPtr nowhere(nullptr, reinterpret_cast<void*>(made_.size() + 1), waits, device);
    bytes_made_ += layout.bytes();
    made_.emplace_back(c10::Storage::use_byte_size_t(), layout.bytes(), std::move(nowhere),
                       at::detail::getCUDAHooks().getCUDADeviceAllocator(),
                       /*resizable=*/true);
    last_uses_.push_back(steps_.size());
    at::Tensor result = layout.on(made_.back());
    if (version) c10::VariableVersion(result.unsafeGetTensorImpl()->version_counter()).set_version(version);
    results[i] = std::move(result);
  }
  steps_.push_back(std::move(outcome));
}

const std::vector<int64_t>& Batch::close() {
  key_.push_back(-1);
  for (size_t place = 0; place < made_.size(); ++place) {
    if (made_[place].use_count() == 1) continue;
    kept_.push_back(place);
    key_.push_back(static_cast<int64_t>(place));
    last_uses_[place] = steps_.size();
  }
  return key_;
}

void Batch::run(std::span<const Input> inputs, std::vector<c10::Storage>& memory) const {
  memory.resize(made_.size());
  auto source = sources_.begin();
  for (size_t step = 0, made = 0; step < steps_.size(); ++step) {
    const Outcome& outcome = *steps_[step];
    const auto first_source = source;
    const size_t first_made = made;
    std::vector<at::Tensor> tensors;
    std::vector<const c10::StorageImpl*> others;
    for (const Layout& layout : outcome.layouts) {
      const auto [place, offset] = *source++;
      tensors.push_back(place < 0 ? layout.on(inputs[~place].storage, inputs[~place].offset)
                                  : layout.on(memory[place], offset));
      others.push_back(tensors.back().storage().unsafeGetStorageImpl());
    }
    std::vector<Value> operands = outcome.operands_with(tensors), results(outcome.results.size());
    if (!outcome.work.run(operands, results)) outcome.work.run_body(operands, results);
    for (size_t i = 0; i < results.size(); ++i) {
      if (outcome.results[i].kind != Outcome::Result::Kind::New) continue;
      memory[made] = memory_for(outcome.results[i].layout, std::move(results[i]), others);
      others.push_back(memory[made++].unsafeGetStorageImpl());
    }
    const auto release = [&](int64_t place) {
      if (place >= 0 && last_uses_[place] == step) memory[place] = c10::Storage();
    };
    std::for_each(first_source, source, [&](Source one) { release(one.made); });
    for (size_t place = first_made; place < made; ++place) release(static_cast<int64_t>(place));
  }
}

// A kernel that is chosen by the alignment of its operands may lay its result out in another way.
c10::Storage Batch::memory_for(const Layout& layout, Value result,
                               std::span<const c10::StorageImpl* const> others) const {
  const at::Tensor& tensor = result.as_tensor();
  const bool is_own = !std::ranges::count(others, tensor.storage().unsafeGetStorageImpl());
  if (is_own && tensor.storage_offset() == 0 && Layout(tensor) == layout) return tensor.storage();
  TORCH_INTERNAL_ASSERT(tensor.sizes() == c10::IntArrayRef(layout.sizes) && tensor.scalar_type() == layout.dtype);
  return layout.on(allocate(layout.bytes(), device)).copy_(tensor).storage();
}

void Batch::settle(std::vector<c10::Storage>& memory) {
  for (size_t place : kept_) {
    const bool is_there = place < memory.size() && memory[place];
    made_[place].set_data_ptr_noswap(is_there ? memory[place].set_data_ptr({nullptr, device})
                                              : c10::DataPtr(nullptr, device));
  }
}

}  // namespace torchscribe::replay
