#include "api/state_lock.h"

namespace torchscribe {
namespace {

bool may_store_container(const Function& function) {
  constexpr Type kContainers = Type::of(Kind::Tuple, Kind::List, Kind::Dict, Kind::Set, Kind::Object);
  for (const Block& block : function.blocks) {
    for (const Node& node : block.nodes) {
      if (node.op->intrinsic == Intrinsic::StateSet && function.type_of(node.inputs[1]).overlaps(kContainers)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

StateLock::StateLock(const Executable& executable) {
  for (const Slot& slot : executable.slots()) admit(slot.value);
  for (const Function& function : executable.program().functions) {
    if (may_store_container(function)) needed_ = true;
  }
}

void StateLock::admit(const Value& value) {
  if (value.is_instance() && !is_constant(value)) needed_ = true;
}

}  // namespace torchscribe
