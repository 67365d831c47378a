#include "runtime/replayed_work.h"

#include "replay/outcome.h"
#include "runtime/dispatcher_call.h"
#include "runtime/fused_group.h"
#include "runtime/interpreter.h"
#include "values/primitive.h"

namespace torchscribe {

std::shared_ptr<const replay::Work> work_of(const Function& function, const Node& node, const bytecode::Site& site,
                                            bool recovers) {
  using replay::DeviceUse;
  using Values = std::span<Value>;
  const DeviceUse use = replay::device_use(function, node);
  if (use == DeviceUse::None) return nullptr;
  auto work = std::make_shared<replay::Work>(
      replay::Work{node.op, recovers && use == DeviceUse::Launches ? DeviceUse::Any : use});
  if (work->use != DeviceUse::Launches && work->use != DeviceUse::Overwrites) return work;
  if (site.dispatcher_call) {
    work->run = [call = site.dispatcher_call](Values operands, Values results) {
      std::vector<c10::IValue> stack;
      for (size_t i = 0; i < operands.size(); ++i) stack.push_back(call->argument(i, operands[i]));
      (*call)(stack);
      for (size_t i = 0; i < results.size(); ++i) results[i] = call->result(i, std::move(stack[i]));
      return true;
    };
  } else if (node.op->primitive) {
    work->run = [call = node.op->primitive->call](Values operands, Values results) {
      std::vector<const Value*> pointers;
      for (const Value& operand : operands) pointers.push_back(&operand);
      std::ranges::fill(results, call(Args(pointers.data(), pointers.size())));
      return true;
    };
  } else {
    work->run = [native = site.native, group = site.group](Values operands, Values results) {
      return native ? native->run(operands, results) : group->run(operands, results);
    };
    work->run_body = [body = site.unfused](Values operands, Values results) {
      run_apart(body->code(), operands, results);
    };
  }
  return work;
}

}  // namespace torchscribe
