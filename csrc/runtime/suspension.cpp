#include "runtime/suspension.h"

#include "values/error.h"

namespace torchscribe {

Suspension* as_suspension(const Value& value) {
  return value.is(Kind::Opaque) ? dynamic_cast<Suspension*>(&value.as_opaque()) : nullptr;
}

bool may_stream(const Program& program, const Method& method) {
  for (const Node& node : program.find_function(method.function)->nodes()) {
    if (node.op->intrinsic == Intrinsic::Suspend) return true;
  }
  return false;
}

std::optional<Value> next_item(Executable& executable, Value& state) {
  const Value next = executable.resume(*as_suspension(std::exchange(state, {})));
  if (!as_suspension(next)) return std::nullopt;
  return std::exchange(as_suspension(state = next)->item, {});
}

void close(Executable& executable, Suspension& suspension) {
  static const ClassRef cls = std::make_shared<Class>(
      Class{"builtins", "GeneratorExit", {"builtins.GeneratorExit", "builtins.BaseException", "builtins.object"}});
  if (as_suspension(executable.resume(suspension, {}, make_exception(cls, {})))) {
    raise_error(ErrorKind::RuntimeError, "generator ignored GeneratorExit");
  }
}

}  // namespace torchscribe
