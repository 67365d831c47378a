#include "api/state_lock.h"

#include "runtime/interruption.h"

namespace torchscribe {
namespace {

bool is_container(const Value& value) { return value.is_instance() && !is_constant(value); }

bool may_touch_container(const Function& function, const std::vector<Slot>& slots) {
  constexpr Type kContainers = Type::of(Kind::Tuple, Kind::List, Kind::Dict, Kind::Set, Kind::Object);
  for (const Block& block : function.blocks) {
    for (const Node& node : block.nodes) {
      if (node.op->intrinsic == Intrinsic::StateSet && function.type_of(node.inputs[1]).overlaps(kContainers)) {
        return true;
      }
      if (node.op->intrinsic == Intrinsic::StateGet && is_container(slots[node.inputs[0].constant().as_int()].value)) {
        return true;
      }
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
}

void StateLock::admit(const Value& value) {
  if (is_container(value)) needed_ = true;
}

std::unique_lock<std::recursive_timed_mutex> StateLock::wait_for_turn() {
  std::unique_lock turn(mutex_, std::defer_lock);
  while (!turn.try_lock_for(std::chrono::milliseconds(20))) Watch::of_this_thread().check();
  return turn;
}

}  // namespace torchscribe
