#include "api/state_lock.h"

namespace torchscribe {
namespace {

bool is_container(const Value& value) { return value.is_instance() && !is_constant(value); }

bool may_touch_container(const Function& function, const std::vector<Slot>& slots) {
  constexpr Type kContainers = Type::of(Kind::Tuple, Kind::List, Kind::Dict, Kind::Set, Kind::Object);
  for (const Node& node : function.nodes()) {
    if (node.op->intrinsic == Intrinsic::StateSet && function.type_of(node.inputs[1]).overlaps(kContainers)) {
      return true;
    }
    if (node.op->intrinsic == Intrinsic::StateGet && is_container(slots[node.inputs[0].constant().as_int()].value)) {
      return true;
    }
  }
  return false;
}

}  // namespace

StateLock::StateLock(const Executable& executable) {
  const std::vector<Slot> slots = executable.slots();
  for (const Function& function : executable.program().functions) {
    if (may_touch_container(function, slots)) needed_ = true;
  }
  for (const Slot& slot : slots) {
    if (needed_) cycles_.watch(slot.value);
  }
}

void StateLock::admit(const Value& value) {
  if (is_container(value)) needed_ = true;
}

StateLock::Turn::Turn(StateLock& lock, Wait wait) {
  if (lock.needed_) {
    if (!lock.lock_.acquire(/*is_reentrant=*/true, 0)) wait([&] { lock.lock_.acquire(/*is_reentrant=*/true); });
    held_ = &lock.lock_;
  }
  cycles_.emplace(held_ ? &lock.cycles_ : nullptr);
}

StateLock::Turn::~Turn() {
  cycles_.reset();
  if (held_) held_->release();
}

}  // namespace torchscribe
