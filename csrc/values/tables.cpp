// Dicts and sets.
#include <bit>

#include "values/internal.h"

namespace torchscribe {
namespace {

constexpr int32_t kEmptyBucket = -1;
constexpr int32_t kErasedBucket = -2;
constexpr size_t kFewestBuckets = 8;

}  // namespace

// The bucket that holds the key, or the empty one that ends the search for it.
size_t Table::probe(const Value& key, uint64_t key_hash) const {
  size_t mask = buckets_.size() - 1;
  for (size_t bucket = key_hash & mask;; bucket = (bucket + 1) & mask) {
    int32_t index = buckets_[bucket];
    if (index == kEmptyBucket) return bucket;
    if (index >= 0 && entries_[index].hash == key_hash && values::same_item(entries_[index].key, key)) return bucket;
  }
}

void Table::rebuild() {
  std::vector<int32_t> buckets(std::bit_ceil(std::max(kFewestBuckets, 3 * size_)), kEmptyBucket);
  std::erase_if(entries_, [](const Entry& entry) { return !entry.live; });
  size_t mask = buckets.size() - 1;
  for (size_t index = 0; index < entries_.size(); ++index) {
    size_t bucket = entries_[index].hash & mask;
    while (buckets[bucket] != kEmptyBucket) bucket = (bucket + 1) & mask;
    buckets[bucket] = static_cast<int32_t>(index);
  }
  buckets_ = std::move(buckets);
  used_buckets_ = size_;
  first_ = 0;
}

const Value* Table::find(const Value& key) const {
  uint64_t key_hash = hash(key);
  if (empty()) return nullptr;
  int32_t index = buckets_[probe(key, key_hash)];
  return index == kEmptyBucket ? nullptr : &entries_[index].value;
}

void Table::set(Value key, Value value) {
  uint64_t key_hash = hash(key);
  if (3 * used_buckets_ >= 2 * buckets_.size()) rebuild();
  int32_t& index = buckets_[probe(key, key_hash)];
  ++version;
  if (index != kEmptyBucket) {
    entries_[index].value = std::move(value);
    return;
  }
  if (entries_.size() == INT32_MAX) throw std::bad_alloc();
  entries_.push_back({std::move(key), std::move(value), key_hash, true});
  index = static_cast<int32_t>(entries_.size() - 1);
  ++size_;
  ++used_buckets_;
}

std::optional<Value> Table::erase(const Value& key) {
  uint64_t key_hash = hash(key);
  if (empty()) return std::nullopt;
  int32_t& index = buckets_[probe(key, key_hash)];
  if (index == kEmptyBucket) return std::nullopt;
  Entry erased = std::exchange(entries_[index], Entry{{}, {}, 0, false});
  index = kErasedBucket;
  --size_;
  ++version;
  while (!entries_.empty() && !entries_.back().live) entries_.pop_back();
  if (entries_.empty()) first_ = 0;
  while (first_ < entries_.size() && !entries_[first_].live) ++first_;
  if (entries_.size() > 2 * size_ + kFewestBuckets) rebuild();
  return std::move(erased.value);
}

void Table::clear() {
  entries_.clear();
  buckets_.clear();
  size_ = used_buckets_ = first_ = 0;
  ++version;
}

namespace values {
namespace {

void add_all(Table& target, const Table& source) {
  if (&target == &source) return;
  for (const Table::Entry& entry : source) target.set(entry.key, entry.value);
}

// Adds the keys of `source` that `other` has, or those that it lacks.
void add_keys(Table& target, const Table& source, const Table& other, bool shared) {
  for (const Table::Entry& entry : source) {
    if ((other.find(entry.key) != nullptr) == shared) target.set(entry.key);
  }
}

Value set_of(const std::vector<Value>& items) {
  Value set = Value::set();
  for (const Value& item : items) set.as_set().set(item);
  return set;
}

Value make_dict(Args args) {
  if (args.size() % 2 != 0) fail(TypeError, "py::make_dict takes a value for every key");
  Value dict = Value::dict();
  for (size_t i = 0; i < args.size(); i += 2) dict.as_dict().set(args[i], args[i + 1]);
  return dict;
}

Value dict_get(Args args) {
  const Value* found = args[0].as_dict().find(args[1]);
  return found ? *found : optional_argument(args, 2);
}

Value dict_pop(Args args) {
  Table& dict = args[0].as_dict();
  // Python does not hash the key for an empty dict.
  if (std::optional<Value> value = dict.empty() ? std::nullopt : dict.erase(args[1])) return std::move(*value);
  if (args.size() < 3) fail_missing_key(args[1]);
  return args[2];
}

Value dict_setdefault(Args args) {
  if (const Value* found = args[0].as_dict().find(args[1])) return *found;
  args[0].as_dict().set(args[1], optional_argument(args, 2));
  return optional_argument(args, 2);
}

Value dict_popitem(Args args) {
  Table& dict = args[0].as_dict();
  if (dict.empty()) fail(KeyError, "popitem(): dictionary is empty");
  Value item = Value::tuple({dict.back().key, dict.back().value});
  dict.erase(item.as_tuple().items[0]);
  return item;
}

Value dict_end_key(Args args) {
  const Table& dict = args[0].as_dict();
  if (dict.empty()) fail(KeyError, "dictionary is empty");
  return args[1].as_bool() ? dict.back().key : dict.begin()->key;
}

template <bool kWithKeys>
Value dict_snapshot(Args args) {
  std::vector<Value> items;
  items.reserve(args[0].as_dict().size());
  for (const Table::Entry& entry : args[0].as_dict()) {
    items.push_back(kWithKeys ? Value::tuple({entry.key, entry.value}) : entry.value);
  }
  return Value::list(std::move(items));
}

Value dict_update(Args args) {
  Table& dict = args[0].as_dict();
  if (args[1].is(Kind::Dict)) {
    add_all(dict, args[1].as_dict());
    return {};
  }
  std::vector<Value> pairs = items_of(args[1]);
  for (size_t i = 0; i < pairs.size(); ++i) {
    std::vector<Value> pair = items_of(pairs[i]);
    if (pair.size() != 2) {
      fail(ValueError, "dictionary update sequence element #", i, " has length ", pair.size(), "; 2 is required");
    }
    dict.set(pair[0], pair[1]);
  }
  return {};
}

Value set_add(Args args) {
  args[0].as_set().set(args[1]);
  return {};
}

template <bool kMustExist>
Value set_erase(Args args) {
  // A set cannot be a member, yet Python lets one be looked for.
  if ((args[1].is(Kind::Set) || !args[0].as_set().erase(args[1])) && kMustExist) fail_missing_key(args[1]);
  return {};
}

Value set_update(Args args) {
  Table& set = args[0].as_set();
  for (size_t i = 1; i < args.size(); ++i) {
    for (Value& item : items_of(args[i])) set.set(std::move(item));
  }
  return {};
}

Value clear(Args args) {
  args[0].as_table().clear();
  return {};
}

constexpr uint32_t kBuilds = kReadsContainers | kFresh | kAliasesInput;
constexpr uint32_t kStores = kUpdatesContainer | kCapturesInput | kRaises;
constexpr uint32_t kRemoves = kUpdatesContainer | kRaises;

constexpr Primitive kRows[] = {
    {"py::make_dict", 0, kVariadic, 1, kFresh | kAliasesInput | kRaises, make_dict},
    {"py::make_set", 0, kVariadic, 1, kFresh | kAliasesInput | kRaises,
     [](Args args) { return set_of(arguments_from(args, 0)); }},
    {"py::set", 1, 1, 1, kBuilds | kRaises, [](Args args) { return set_of(items_of(args[0])); }},
    {"dict::get", 2, 3, 1, kReadsContainers | kAliasesInput | kRaises, dict_get},
    {"dict::pop", 2, 3, 1, kRemoves | kAliasesInput, dict_pop},
    {"dict::setdefault", 2, 3, 1, kStores | kAliasesInput, dict_setdefault},
    {"dict::popitem", 1, 1, 1, kRemoves | kAliasesInput, dict_popitem},
    {"dict::end_key", 2, 2, 1, kReadsContainers | kAliasesInput | kRaises, dict_end_key},
    {"dict::values", 1, 1, 1, kBuilds, dict_snapshot<false>},
    {"dict::items", 1, 1, 1, kBuilds, dict_snapshot<true>},
    {"dict::update", 2, 2, 0, kStores, dict_update},
    {"dict::clear", 1, 1, 0, kWritesContainers, clear},
    {"set::add", 2, 2, 0, kStores, set_add},
    {"set::discard", 2, 2, 0, kRemoves, set_erase<false>},
    {"set::remove", 2, 2, 0, kRemoves, set_erase<true>},
    {"set::update", 1, kVariadic, 0, kStores, set_update},
    {"set::clear", 1, 1, 0, kWritesContainers, clear},
};

Value merge_dicts(const Value& a, const Value& b) {
  if (has_base(a, "collections.Counter") || has_base(a, "collections.defaultdict") ||
      has_base(b, "collections.defaultdict")) {
    fail_past_limit(NotImplementedError, "| on a Counter or a defaultdict is not supported at run time");
  }
  const Value& model = has_base(a, "collections.OrderedDict") ? a : b;
  Value result = Value::dict(has_base(model, "collections.OrderedDict") ? model.as_dict().cls : nullptr);
  add_all(result.as_dict(), a.as_dict());
  add_all(result.as_dict(), b.as_dict());
  return result;
}

}  // namespace

Value combine_tables(char operation, const Value& a, const Value& b) {
  if (a.is(Kind::Dict)) return merge_dicts(a, b);
  const Table& left = a.as_set();
  const Table& right = b.as_set();
  Value result = Value::set();
  Table& target = result.as_set();
  if (operation == '|') {
    add_all(target, left);
    add_all(target, right);
  } else if (operation == '&') {
    // Of equal keys such as 1 and 1.0, Python keeps the smaller set's.
    right.size() > left.size() ? add_keys(target, left, right, true) : add_keys(target, right, left, true);
  } else {
    add_keys(target, left, right, false);
    if (operation == '^') add_keys(target, right, left, false);
  }
  return result;
}

Value missing_item(const Value& dict, const Value& key) {
  if (has_base(dict, "collections.Counter")) return 0;
  if (has_base(dict, "collections.defaultdict")) {
    fail_past_limit(NotImplementedError, "a defaultdict cannot make the missing item ", repr(key), " at run time");
  }
  fail_missing_key(key);
}

Rows table_rows() { return kRows; }

}  // namespace values
}  // namespace torchscribe
