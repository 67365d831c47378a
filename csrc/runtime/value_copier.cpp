#include "runtime/value_copier.h"

#include "values/error.h"

namespace torchscribe {
namespace {

constexpr int kMaxNesting = 1000;

Value empty_like(const Value& value) {
  const ClassRef& cls = value.as_instance().cls;
  switch (value.kind()) {
    case Kind::Tuple: return Value::tuple({}, cls);
    case Kind::List: return Value::list({}, cls);
    case Kind::Dict: return Value::dict(cls);
    case Kind::Set: return Value::set(cls);
    default: return Value::object(cls);
  }
}

}  // namespace

Value ValueCopier::copy(const Value& value, int depth) {
  if (depth > kMaxNesting) raise_error(ErrorKind::RecursionError, "module state is nested too deeply to copy");
  if (value.is(Kind::Slice)) {
    const Slice& slice = value.as_slice();
    const Value start = copy(slice.start, depth + 1), stop = copy(slice.stop, depth + 1);
    return Value::slice(start, stop, copy(slice.step, depth + 1));
  }
  const bool is_leaf = value.is_tensor() || value.is(Kind::Symbol) || value.is(Kind::Opaque);
  if (!is_leaf && !value.is_instance()) return value;
  if (auto known = copies_.find(value.identity()); known != copies_.end()) return known->second;
  return is_leaf ? copies_[value.identity()] = replace_(value) : copy_instance(value, depth + 1);
}

Value ValueCopier::copy_instance(const Value& value, int depth) {
  Value result = copies_[value.identity()] = empty_like(value);  // first, since it may hold itself
  if (value.is_sequence()) {
    for (const Value& item : value.as_sequence().items) result.as_sequence().items.push_back(copy(item, depth));
  } else if (value.is_table()) {
    for (const Table::Entry& entry : value.as_table()) {
      const Value key = copy(entry.key, depth);
      result.as_table().set(key, copy(entry.value, depth));
    }
  }
  for (const auto& [name, attribute] : value.as_instance().attributes) {
    result.as_instance().set_attribute(name, copy(attribute, depth));
  }
  return result;
}

}  // namespace torchscribe
