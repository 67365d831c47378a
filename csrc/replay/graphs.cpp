#include "replay/graphs.h"

#include <ATen/ops/_foreach_copy.h>

#include "values/error.h"

namespace torchscribe::replay {
namespace {

// A replay takes up to three launches.
constexpr size_t kFewestSteps = 4;
constexpr size_t kMostKnown = 256;
constexpr int64_t kMostBytesToCopy = 16 << 20;
constexpr int64_t kRunsBeforeCapture = 2;  // which doubles with each graph that goes before it has paid
constexpr int64_t kReplaysThatPay = 16;
constexpr int kMostDoublings = 20;

at::Tensor bytes_of(c10::Storage storage, int64_t first, int64_t count) {
  Layout layout;
  layout.sizes = {count}, layout.strides = {1};
  return layout.on(std::move(storage), first);
}

at::Tensor borrowed(const c10::Storage& storage, int64_t count) {
  return bytes_of({c10::Storage::use_byte_size_t(), static_cast<size_t>(count),
                   c10::DataPtr(storage.mutable_data(), storage.device())},
                  0, count);
}

// A copy is made before the graph runs, so it would miss the write.
bool is_ever_written(const Batch::Input& input, std::span<const Batch::Input> all) {
  return std::ranges::any_of(all, [&](const Batch::Input& other) {
    return other.is_written && other.address() < input.address() + input.bytes &&
           input.address() < other.address() + other.bytes;
  });
}

// One launch for all.
void copy(const std::vector<at::Tensor>& to, const std::vector<at::Tensor>& from) {
  const c10::impl::ExcludeDispatchKeyGuard untracked(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  if (!to.empty()) at::_foreach_copy_(to, from);
}

}  // namespace

bool Graphs::replay(Batch& batch, std::vector<c10::Storage>& memory) {
  const std::vector<int64_t>& key = batch.close();
  if (batch.size() < kFewestSteps) return false;
  Known& known = find(key);
  if (known.has_failed) return false;
  note_addresses(known, batch.inputs());
  for (size_t i = 0; i < batch.inputs().size(); ++i) {
    if (known.is_copied[i] && is_ever_written(batch.inputs()[i], batch.inputs())) return false;
  }
  // cuBLAS and cuDNN set themselves up for each thread, which they cannot do in a capture.
  const bool is_warm = std::exchange(known.last_thread, std::this_thread::get_id()) == std::this_thread::get_id();
  if (!known.graph && (++known.steady_runs < kRunsBeforeCapture << known.wasted_captures || !is_warm)) return false;
  const auto turn = kernels::CudaGraph::take_turn(batch.device.index());
  if (!known.graph && kernels::CudaGraph::has_room(batch.device.index())) capture(known, batch);
  return known.graph && launch(known, batch, memory);
}

auto Graphs::find(const std::vector<int64_t>& key) -> Known& {
  auto found = known_.find(key);
  if (found == known_.end()) {
    const auto last_use = [](const auto& entry) { return entry.second.last_use; };
    if (known_.size() == kMostKnown) known_.erase(std::ranges::min_element(known_, {}, last_use));
    found = known_.try_emplace(key).first;
  }
  found->second.last_use = ++clock_;
  return found->second;
}

// A graph holds no reference to what it reads. It stays only while each batch brings the addresses that are in it.
void Graphs::note_addresses(Known& known, std::span<const Batch::Input> inputs) {
  const bool is_first = known.addresses.empty();
  known.addresses.resize(inputs.size()), known.is_copied.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (known.is_copied[i] || std::exchange(known.addresses[i], inputs[i].address()) == inputs[i].address()) continue;
    known.is_copied[i] = !is_first && inputs[i].bytes <= kMostBytesToCopy && !is_ever_written(inputs[i], inputs);
    known.steady_runs = 0;
    if (!std::exchange(known.graph, nullptr)) continue;
    known.wasted_captures = known.replays >= kReplaysThatPay ? 0 : std::min(known.wasted_captures + 1, kMostDoublings);
  }
}

void Graphs::capture(Known& known, const Batch& batch) try {
  known.staging.clear(), known.results.clear(), known.replays = 0;
  std::vector<Batch::Input> inputs = batch.inputs();
  std::vector<c10::Storage> memory;
  known.graph = std::make_unique<kernels::CudaGraph>(batch.device.index(), [&] {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!known.is_copied[i]) continue;
      inputs[i].storage = allocate(inputs[i].bytes, batch.device), inputs[i].offset = 0;
      known.staging.push_back(borrowed(inputs[i].storage, inputs[i].bytes));
    }
    batch.run(inputs, memory);
  });
  for (size_t place : batch.kept()) known.results.push_back(borrowed(memory[place], batch.bytes_of(place)));
} catch (const std::exception&) {
  known.has_failed = true;
  TORCH_WARN_ONCE("torchscribe launches some CUDA operators one by one, since it cannot capture them in a graph: ",
                  current_error().message());
}

bool Graphs::launch(Known& known, const Batch& batch, std::vector<c10::Storage>& memory) {
  std::vector<at::Tensor> given, results;
  for (size_t i = 0; i < batch.inputs().size(); ++i) {
    const Batch::Input& input = batch.inputs()[i];
    if (known.is_copied[i]) given.push_back(bytes_of(input.storage, input.offset * input.item_bytes, input.bytes));
  }
  for (const at::Tensor& result : known.results) {
    results.push_back(bytes_of(allocate(result.numel(), batch.device), 0, result.numel()));
  }
  copy(known.staging, given);
  if (!known.graph->launch()) {
    known.graph = nullptr, known.has_failed = true;
    return false;
  }
  ++known.replays;
  copy(results, known.results);
  if (!results.empty()) memory.resize(batch.kept().back() + 1);
  for (size_t i = 0; i < results.size(); ++i) memory[batch.kept()[i]] = results[i].storage();
  return true;
}

}  // namespace torchscribe::replay
