#include "passes/evaluate.h"

#include <algorithm>

#include "values/primitive.h"

namespace torchscribe {
namespace {

// In items and bytes. A node may sit on a path that never runs, so folding must not build anything large.
constexpr int64_t kMaxConstantSize = 1024;

bool fits(const Value& value, int64_t& room) {
  room -= 1 + (value.is_str() ? std::ssize(value.as_str()) : 0);
  if (room < 0) return false;
  auto part_fits = [&](const Value& part) { return fits(part, room); };
  if (value.is(Kind::Slice)) {
    return part_fits(value.as_slice().start) && part_fits(value.as_slice().stop) && part_fits(value.as_slice().step);
  }
  return !value.is_sequence() || std::ranges::all_of(value.as_sequence().items, part_fits);
}

// As in `"-" * count` or `text.ljust(width)`.
bool may_repeat_at_length(std::span<const Operand> inputs) {
  auto is_repeatable = [](const Value& value) { return value.is_str() || value.is_sequence(); };
  auto is_long = [](const Value& value) { return value.is_int() && value.as_int() > kMaxConstantSize; };
  return std::ranges::any_of(inputs, is_repeatable, &Operand::constant) &&
         std::ranges::any_of(inputs, is_long, &Operand::constant);
}

}  // namespace

std::optional<std::vector<Value>> evaluate(const Operator& op, std::span<const Operand> inputs, size_t outputs) {
  // Constants hold no tensor or container, so a primitive can read nothing else but the modes.
  if (!op.primitive || op.effects.writes || (op.effects.reads & Effects::kModes)) return std::nullopt;
  if (std::ranges::any_of(inputs, &Operand::is_var) || may_repeat_at_length(inputs)) return std::nullopt;

  std::vector<const Value*> arguments;
  for (const Operand& input : inputs) arguments.push_back(&input.constant());
  Value result;
  try {
    result = op.primitive->call(Args(arguments.data(), arguments.size(), outputs));
  } catch (const std::exception&) {
    return std::nullopt;
  }
  int64_t room = kMaxConstantSize;
  if (!fits(result, room) || !is_constant(result)) return std::nullopt;
  // A new tuple with a class can be given attributes, so calls must not share it.
  if (op.effects.fresh && result.is_instance() && result.as_instance().cls) return std::nullopt;
  return op.outputs == Operator::kAny ? result.as_tuple().items : std::vector<Value>(outputs, result);
}

}  // namespace torchscribe
