#include "runtime/dispatcher_call.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <unordered_map>

#include "ir/missing_operator.h"
#include "runtime/interruption.h"
#include "system/forking.h"
#include "values/cuda_library.h"
#include "values/error.h"

namespace torchscribe {
namespace {

c10::OperatorHandle look_up(const Operator& op) {
  if (is_missing(op)) {
    // No handler may see this, or the program would silently take another path than where it was compiled.
    throw Abort(ProgramError(
        ErrorKind::RuntimeError,
        "unknown operator " + op.name + "; load a version of its library that defines it, then load the program"));
  }
  std::optional<c10::OperatorHandle> handle = c10::Dispatcher::singleton().findSchema(op.schema->operator_name());
  if (!handle || handle->schema() != *op.schema) {
    raise_error(ErrorKind::RuntimeError, "operator " + op.name + " was removed or redefined after compiling");
  }
  return *handle;
}

// PyTorch's bindings pass the number of these as a tensor. Autograd saves that, so a second backward pass raises.
const Operator& as_bound(const Operator& op) {
  for (const char* name : {"aten::mul", "aten::div", "aten::div_"}) {
    if (op.name == std::string(name) + ".Scalar") return get_operator(std::string(name) + ".Tensor");
  }
  return op;
}

// Nullopt if the constant has to be converted on every call.
std::optional<c10::IValue> convert_once(const Operator& op, size_t index, const ArgumentConverter& convert,
                                        const Value& constant) {
  try {
    c10::IValue converted = convert(constant);
    // A number may have become a tensor, which calls can share only if none of them can write or return it.
    bool only_read = !op.schema->arguments()[index].alias_info() && op.effects.operands != Effects::Operands::Aliased;
    if (converted.isTensorList() || (converted.isTensor() && !only_read)) return std::nullopt;
    return converted;
  } catch (const std::exception&) {
    return std::nullopt;  // the call raises this error again, if it is ever reached
  }
}

// Operators are never freed, and a model has thousands of nodes of a few.
const std::vector<ArgumentConverter>& converters_of(const Operator& op) {
  static Mutex mutex;
  static auto& known = *new std::unordered_map<const Operator*, std::vector<ArgumentConverter>>();
  const std::lock_guard lock(mutex);
  std::vector<ArgumentConverter>& converters = known[&op];
  while (converters.size() < op.schema->arguments().size()) converters.emplace_back(*op.schema, converters.size());
  return converters;
}

}  // namespace

DispatcherCall::DispatcherCall(const Node& node) : op_(as_bound(*node.op)) {
  // Another library can withdraw its operator, which leaves a handle dangling, and its kernel may keep an argument.
  if (op_.name_space() == "aten") handle_ = std::make_unique<const c10::OperatorHandle>(look_up(op_));
  const std::vector<ArgumentConverter>& converters = converters_of(op_);
  arguments_.reserve(node.inputs.size());
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    Argument& argument = arguments_.emplace_back(Argument{converters.at(index)});
    if (op_.arguments[index].name == "device") device_argument_ = index;
    if (is_missing(op_)) argument.converted = c10::IValue();  // so that no conversion fails first
    if (handle_ && node.inputs[index].is_constant()) {
      argument.converted = convert_once(op_, index, argument.convert, node.inputs[index].constant());
    }
  }
  for (const c10::Argument& result : op_.schema->returns()) results_.push_back(result_converter(result));
}

DispatcherCall::~DispatcherCall() = default;

void DispatcherCall::operator()(std::vector<c10::IValue>& stack) const {
  if (device_argument_ && stack[*device_argument_].isDevice()) start_cuda(stack[*device_argument_].toDevice());
  if (handle_) {
    handle_->callBoxed(stack);
  } else {
    look_up(op_).callBoxed(stack);
  }
  if (stack.size() != results_.size()) [[unlikely]] {
    raise_error(ErrorKind::RuntimeError, op_.name + " did not return what its schema says");
  }
}

}  // namespace torchscribe
