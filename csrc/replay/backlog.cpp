#include "replay/backlog.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>

#include <cstdlib>

#include "values/stand_in.h"

namespace torchscribe::replay {
namespace {

constexpr size_t kOutcomesForWork = 8;
// With fewer, several turns of a loop make one graph.
constexpr size_t kFewestStepsForTurn = 16;
// The device should not wait until the interpreter has been through a whole model. So a batch that follows a wait is
// short, and each further one may be twice as long as the last.
constexpr size_t kFirstSteps = 48;
constexpr size_t kMostSteps = 4096;
constexpr int64_t kMostBytesMade = 256 << 20;

// Of the tensors, or else the one that an operator which makes a tensor is asked for.
c10::Device device_of(std::span<const Value> operands, const Tensors& tensors) {
  if (!tensors.empty()) return tensors[0]->device();
  const auto named = std::ranges::find(operands, Kind::Device, &Value::kind);
  if (named == operands.end()) return c10::kCPU;
  const c10::Device device = named->as_device();
  return device.is_cuda() && !device.has_index() ? c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice() : device;
}

}  // namespace

std::unique_ptr<Backlog> Backlog::open(Habits& habits) {
  const char* wanted = std::getenv("TORCHSCRIBE_CUDA_GRAPHS");
  if (wanted && std::string_view(wanted) == "0") return nullptr;
  std::unique_lock lock(habits.mutex, std::try_to_lock);
  return std::unique_ptr<Backlog>(lock ? new Backlog(habits, std::move(lock)) : nullptr);
}

bool Backlog::can_wait(const Work& work, std::span<const Value> operands, const Tensors& tensors,
                       c10::Device& device) const {
  device = device_of(operands, tensors);
  if (!device.is_cuda() || meets_the_host(*work.op, operands)) return false;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i]->device() != device || !batch_.can_read(*tensors[i])) return false;
    // Whether that is an error depends on the offsets.
    if (i > 0 && work.use == DeviceUse::Overwrites && tensors[i]->is_alias_of(*tensors[0])) return false;
  }
  if (batch_.size() > 0 && batch_.device == device) return true;
  return !stand_in::is_intercepted() && kernels::CudaGraph::can_run_on(device.index());
}

auto Backlog::take(const Work& work, std::span<Value> operands, std::span<Value> results) -> Verdict {
  if (work.use == DeviceUse::View && !meets_the_host(*work.op, operands)) return Verdict::Run;
  Key key;
  Tensors tensors;
  c10::Device device = c10::kCPU;
  const bool only_launches = work.use == DeviceUse::Launches || work.use == DeviceUse::Overwrites;
  if (!only_launches || !describe(operands, key, tensors) || !can_wait(work, operands, tensors, device)) {
    if (work.use == DeviceUse::Any || std::ranges::any_of(operands, reaches_cuda)) launch();
    return Verdict::Run;
  }
  if (batch_.size() >= std::min(kFirstSteps << doublings_, kMostSteps)) {
    doublings_ += batch_.size() < kMostSteps;
    launch_ahead();
  }
  if (batch_.device != device || batch_.bytes_made() >= kMostBytesMade) launch_ahead();
  if (batch_.size() == 0) batch_.device = device, settings_ = describe_settings();
  key.append({settings_, device.index()});

  auto& known = habits_.outcomes[&work];
  const auto found = std::ranges::find_if(known, [&](const auto& entry) { return entry.first == key; });
  if (found == known.end()) {
    launch();
    auto outcome = std::make_shared<const Outcome>(work, operands, results, device);
    if (known.size() == kOutcomesForWork) known.pop_back();
    return known.emplace_front(key, outcome).second->kind == Outcome::Kind::Declines ? Verdict::RunBody : Verdict::Done;
  }
  std::rotate(known.begin(), found, found + 1);
  switch (known.front().second->kind) {
    case Outcome::Kind::Launches: batch_.add(known.front().second, tensors, results); return Verdict::Done;
    case Outcome::Kind::Views: return Verdict::Run;
    case Outcome::Kind::Declines: return Verdict::RunBody;
    default: launch(); return Verdict::Run;
  }
}

void Backlog::begin_turn() {
  if (batch_.size() >= kFewestStepsForTurn) launch_ahead();
}

void Backlog::launch() {
  doublings_ = 0;
  launch_ahead();
}

void Backlog::launch_ahead() {
  if (batch_.size() == 0) return;
  Batch batch = std::exchange(batch_, {});
  std::vector<c10::Storage> memory;
  const auto settle = c10::make_scope_exit([&] { batch.settle(memory); });
  if (!habits_.graphs.replay(batch, memory)) batch.run(batch.inputs(), memory);
}

}  // namespace torchscribe::replay
