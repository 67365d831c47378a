#include "ir/missing_operator.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "ir/graph.h"
#include "system/forking.h"

namespace torchscribe {
namespace {

// Operators live for ever, so files must not be able to add them at will.
constexpr size_t kMaxStandIns = 1000;
constexpr size_t kMaxSignatureLength = 1000;

struct StandIns {
  Mutex mutex;
  std::map<std::string, Operator> by_signature;
};

StandIns& stand_ins() {
  static auto* all = new StandIns;  // never freed, as threads may still run programs at exit
  return *all;
}

Operator make_stand_in(std::string_view name, std::span<const std::string> arguments, size_t outputs) {
  const int inputs = static_cast<int>(arguments.size());
  Operator op{std::string(name), inputs, inputs, static_cast<int>(outputs), get_operator("ts::call").effects};
  std::vector<c10::Argument> formals, results(outputs, c10::Argument("", c10::AnyType::get()));
  for (const std::string& argument : arguments) {
    op.arguments.push_back({argument, std::nullopt});
    formals.emplace_back(argument, c10::AnyType::get());
  }
  // No library can define the empty name, so the dispatcher never finds it.
  op.schema = std::make_shared<const c10::FunctionSchema>("", "", std::move(formals), std::move(results));
  return op;
}

}  // namespace

bool is_library_loaded(std::string_view name) {
  const std::string prefix = std::string(name.substr(0, name.find("::"))) + "::";
  if (prefix == "aten::" || !name.starts_with(prefix)) return false;
  {
    // Listing the dispatcher's operators is too slow to do for each node.
    std::lock_guard lock(stand_ins().mutex);
    const auto next = stand_ins().by_signature.lower_bound(prefix);
    if (next != stand_ins().by_signature.end() && next->first.starts_with(prefix)) return true;
  }
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  return std::ranges::any_of(dispatcher.getAllOpNames(), [&](const c10::OperatorName& other) {
    return other.name.starts_with(prefix) && dispatcher.findSchema(other);
  });
}

const Operator& missing_operator(std::string_view name, std::span<const std::string> arguments, size_t outputs) {
  std::string signature = std::string(name) + " " + std::string(outputs, '%');
  for (const std::string& argument : arguments) signature += " " + argument;

  auto& [mutex, by_signature] = stand_ins();
  std::lock_guard lock(mutex);
  if (const auto known = by_signature.find(signature); known != by_signature.end()) return known->second;
  if (by_signature.size() == kMaxStandIns || signature.size() > kMaxSignatureLength) {
    throw IrError("unknown operator " + std::string(name) + ", past the limit on operators that a library lacks");
  }
  return by_signature.emplace(signature, make_stand_in(name, arguments, outputs)).first->second;
}

bool is_missing(const Operator& op) { return op.schema && op.schema->name().empty(); }

}  // namespace torchscribe
