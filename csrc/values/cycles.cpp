#include "values/cycles.h"

#include <algorithm>
#include <unordered_map>

namespace torchscribe {
namespace {

// In values visited.
constexpr size_t kLeastCost = 128, kCreditForStore = 4, kCreditForCall = kLeastCost;

constinit thread_local CycleCollector* active = nullptr;

// Gives the number of values that it looked at.
template <typename Visit>
size_t for_each_inner(const Value& outer, Visit&& visit) {
  size_t count = 0;
  const auto look_at = [&](const Value& value) {
    ++count;
    if (value.is_instance()) visit(value);
  };
  if (outer.is_sequence()) std::ranges::for_each(outer.as_sequence().items, look_at);
  if (outer.is_table()) {
    for (const Table::Entry& entry : outer.as_table()) look_at(entry.key), look_at(entry.value);
  }
  for (const auto& [name, attribute] : outer.as_instance().attributes) look_at(attribute);
  return count;
}

bool may_lead_back(const Value& value) {
  return value.is(Kind::Tuple) ? std::ranges::any_of(value.as_tuple().items, &Value::is_instance) : value.is_instance();
}

}  // namespace

CycleCollector::~CycleCollector() {
  if (watched_.empty()) return;
  collect();
  for (const Value& survivor : watched_) survivor.as_instance().is_watched = false;
}

bool CycleCollector::is_active() { return active; }

void CycleCollector::note_store(Args operands) {
  for (size_t index = 1; index < operands.size(); ++index) {
    if (may_lead_back(operands[index])) return note_shared(operands[0]);
  }
}

void CycleCollector::note_shared(const Value& container) {
  if (!active) return;
  active->watch(container);
  active->earn(kCreditForStore);
}

void CycleCollector::watch(const Value& container) {
  if (!container.is_instance() || container.is(Kind::Tuple) || container.as_instance().is_watched) return;
  watched_.push_back(container);
  container.as_instance().is_watched = true;
}

void CycleCollector::earn(size_t credit) {
  credit_ += credit;
  if (credit_ >= std::max(cost_, kLeastCost) && !watched_.empty()) collect();
}

void CycleCollector::collect() {
  // For each container in reach, the references to it that come from none of them.
  std::unordered_map<const void*, int64_t> outside;
  std::vector<const Value*> reached;
  const auto discount = [&](const Value& value) {
    const auto [entry, is_new] = outside.try_emplace(value.identity(), value.as_instance().references_.load());
    if (is_new) reached.push_back(&value);
    --entry->second;
  };
  std::ranges::for_each(watched_, discount);
  credit_ = cost_ = 0;
  for (size_t next = 0; next < reached.size(); ++next) cost_ += 1 + for_each_inner(*reached[next], discount);

  const auto is_alive = [&](const Value& value) { return outside[value.identity()] > 0; };
  std::vector<const Value*> alive;
  std::ranges::copy_if(reached, std::back_inserter(alive), [&](const Value* value) { return is_alive(*value); });
  for (size_t next = 0; next < alive.size(); ++next) {
    for_each_inner(*alive[next], [&](const Value& inner) {
      if (std::exchange(outside[inner.identity()], 1) <= 0) alive.push_back(&inner);
    });
  }

  // Freeing a tensor may run any code, so it comes last.
  std::vector<Value> garbage;
  for (const Value* value : reached) {
    if (!is_alive(*value) && !value->is(Kind::Tuple)) garbage.push_back(*value);
  }
  std::erase_if(watched_, [&](const Value& value) { return !(value.as_instance().is_watched = is_alive(value)); });
  for (size_t index = garbage.size(); index-- > 0;) garbage.push_back(take_contents(garbage[index].as_instance()));
}

CycleCollector::Scope::Scope(CycleCollector* lasting) : outer_(std::exchange(active, lasting ? lasting : &own_)) {}

CycleCollector::Scope::~Scope() {
  if (CycleCollector* collector = std::exchange(active, outer_); collector != &own_) collector->earn(kCreditForCall);
}

}  // namespace torchscribe
