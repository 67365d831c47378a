#include "values/value.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <bit>
#include <new>

#include "values/internal.h"
#include "values/unicode.h"

namespace torchscribe {
using namespace values;
namespace {

constexpr std::array<std::string_view, kKindCount> kKindNames = {
    "None", "bool",  "int",   "float",  "ellipsis", "dtype", "device", "layout", "memory_format", "Tensor", "complex",
    "str",  "slice", "class", "symbol", "opaque",   "tuple", "list",   "dict",   "set",           "object"};

static_assert(sizeof(at::Tensor) == sizeof(void*));

template <class T>
struct Box final : Heap {
  explicit Box(T content) : content(std::move(content)) {}
  T content;
};

at::Tensor& tensor_in(void* storage) { return *std::launder(static_cast<at::Tensor*>(storage)); }

// A loop can chain containers to any depth, so deep payloads wait for the outermost call to free them.
void destroy_nested(Heap* heap) noexcept {
  constexpr int kMaxDepth = 64;
  thread_local int depth = 0;
  thread_local std::vector<Heap*>* waiting = nullptr;
  if (depth == kMaxDepth) {
    if (!waiting) waiting = new std::vector<Heap*>;
    waiting->push_back(heap);
    return;
  }
  ++depth;
  delete heap;
  if (depth == 1 && waiting) {
    while (!waiting->empty()) {
      Heap* next = waiting->back();
      waiting->pop_back();
      delete next;
    }
    delete std::exchange(waiting, nullptr);
  }
  --depth;
}

template <class T>
T* new_instance(ClassRef cls) {
  T* instance = new T;
  instance->cls = std::move(cls);
  return instance;
}

Heap* new_sequence(std::vector<Value> items, ClassRef cls) {
  Sequence* sequence = new_instance<Sequence>(std::move(cls));
  sequence->items = std::move(items);
  return sequence;
}

}  // namespace

std::string_view kind_name(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }

std::optional<Kind> parse_kind(std::string_view name) {
  auto found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end()) return std::nullopt;
  return static_cast<Kind>(found - kKindNames.begin());
}

std::string_view Class::name() const { return std::string_view(qualname).substr(qualname.rfind('.') + 1); }

bool Class::derives_from(std::string_view base_full_name) const {
  return std::ranges::find(mro, base_full_name) != mro.end();
}

const ClassRef& size_class() {
  static const ClassRef cls =
      std::make_shared<Class>(Class{"torch", "Size", {"torch.Size", "builtins.tuple", "builtins.object"}});
  return cls;
}

Value::Value(std::complex<double> value) : Value(Kind::Complex, new Box(value)) {}

Value::Value(std::string utf8) {
  std::optional<int64_t> length = unicode::count_code_points(utf8);
  if (!length) fail(ValueError, "a string is not valid UTF-8");
  auto* text = new Str;
  text->utf8 = std::move(utf8);
  text->length = *length;
  payload_.heap = text;
  kind_ = Kind::Str;
}

Value::Value(const at::Tensor& tensor) : Value(at::Tensor(tensor)) {}

Value::Value(at::Tensor&& tensor) {
  if (!tensor.defined()) return;
  new (payload_.tensor) at::Tensor(std::move(tensor));
  kind_ = Kind::Tensor;
}

Value::Value(c10::Device device) noexcept
    : Value(Kind::Device, int64_t{device.index()} * 256 + static_cast<uint8_t>(device.type())) {}

Value::Value(ClassRef cls) {
  if (!cls) return;
  payload_.heap = new Box(std::move(cls));
  kind_ = Kind::Class;
}

Value Value::tuple(std::vector<Value> items, ClassRef cls) {
  return Value(Kind::Tuple, new_sequence(std::move(items), std::move(cls)));
}

Value Value::list(std::vector<Value> items, ClassRef cls) {
  return Value(Kind::List, new_sequence(std::move(items), std::move(cls)));
}

Value Value::dict(ClassRef cls) { return Value(Kind::Dict, new_instance<Table>(std::move(cls))); }

Value Value::set(ClassRef cls) { return Value(Kind::Set, new_instance<Table>(std::move(cls))); }

Value Value::object(ClassRef cls) {
  if (!cls) fail(TypeError, "an object needs a class");
  return Value(Kind::Object, new_instance<Object>(std::move(cls)));
}

Value Value::slice(Value start, Value stop, Value step) {
  auto* slice = new Slice;
  slice->start = std::move(start);
  slice->stop = std::move(stop);
  slice->step = std::move(step);
  return Value(Kind::Slice, slice);
}

Value Value::symbol(std::string name, ClassRef cls, Value payload, std::shared_ptr<void> host) {
  auto* symbol = new Symbol;
  symbol->name = std::move(name);
  symbol->cls = std::move(cls);
  symbol->payload = std::move(payload);
  symbol->host = std::move(host);
  return Value(Kind::Symbol, symbol);
}

std::complex<double> Value::as_complex() const {
  if (is_real()) return as_float();
  return static_cast<Box<std::complex<double>>*>(checked(Kind::Complex).heap)->content;
}

at::Tensor Value::take_tensor() && {
  checked(Kind::Tensor);
  kind_ = Kind::None;
  return std::move(tensor_in(payload_.tensor));
}

c10::Device Value::as_device() const {
  int64_t packed = checked(Kind::Device).integer;
  return c10::Device(static_cast<c10::DeviceType>(packed & 255), static_cast<c10::DeviceIndex>(packed >> 8));
}

const ClassRef& Value::as_class() const { return static_cast<Box<ClassRef>*>(checked(Kind::Class).heap)->content; }

const void* Value::identity() const noexcept {
  if (is_tensor()) return as_tensor().unsafeGetTensorImpl();
  return kind_ > Kind::Tensor ? payload_.heap : nullptr;
}

int64_t Value::bits() const noexcept { return is_none() ? 0 : std::bit_cast<int64_t>(payload_); }

void Value::wrong_kind(std::string_view expected) const {
  fail(TypeError, "expected ", expected, ", got ", type_name(*this));
}

void Value::retain() noexcept {
  if (is_tensor()) {
    // The bytes were copied from another Value; a real copy of them takes this one's reference.
    at::Tensor copy = tensor_in(payload_.tensor);
    new (payload_.tensor) at::Tensor(std::move(copy));
  } else {
    payload_.heap->references_.fetch_add(1, std::memory_order_relaxed);
  }
}

void Value::release() noexcept {
  if (is_tensor()) {
    tensor_in(payload_.tensor).~Tensor();
    return;
  }
  const bool is_watched = is_instance() && static_cast<Instance*>(payload_.heap)->is_watched;
  const uint32_t left = payload_.heap->references_.fetch_sub(1, std::memory_order_acq_rel) - 1;
  if (left == 0) destroy_nested(payload_.heap);
  // What it holds must not wait for the next collection.
  if (left == 1 && is_watched) take_contents(*static_cast<Instance*>(payload_.heap));
}

bool Value::try_append(const Value& suffix) {
  if (!is_str() || !suffix.is_str() || payload_.heap->references_.load(std::memory_order_acquire) != 1) return false;
  Str& text = *static_cast<Str*>(payload_.heap);
  text.utf8 += suffix.as_str();
  text.length += suffix.as_text().length;
  return true;
}

size_t Str::offset_of(int64_t index) const {
  if (is_ascii()) return index;
  const uint64_t bookmark = bookmark_.load(std::memory_order_relaxed);
  int64_t at = bookmark >> 32;
  size_t offset = bookmark & UINT32_MAX;
  if (index < at / 2) at = offset = 0;
  if (length - index < index - at) at = length, offset = utf8.size();
  for (const int step = index < at ? -1 : 1; at != index; at += step) {
    do offset += step;
    while ((utf8[offset] & 0xC0) == 0x80);
  }
  if (offset <= UINT32_MAX) bookmark_.store(static_cast<uint64_t>(index) << 32 | offset, std::memory_order_relaxed);
  return offset;
}

Value take_contents(Instance& instance) {
  std::vector<Value> held;
  if (auto* sequence = dynamic_cast<Sequence*>(&instance)) {
    held.swap(sequence->items);
  } else if (auto* table = dynamic_cast<Table*>(&instance)) {
    for (const Table::Entry& entry : *table) held.insert(held.end(), {entry.key, entry.value});
    table->clear();
  }
  for (auto& [name, attribute] : std::exchange(instance.attributes, {})) held.push_back(std::move(attribute));
  return Value::tuple(std::move(held));
}

const Value* Instance::find_attribute(std::string_view name) const {
  for (const auto& [key, value] : attributes) {
    if (key == name) return &value;
  }
  return nullptr;
}

void Instance::set_attribute(std::string_view name, Value value) {
  ++version;
  for (auto& [key, slot] : attributes) {
    if (key == name) {
      slot = std::move(value);
      return;
    }
  }
  attributes.emplace_back(name, std::move(value));
}

bool Instance::erase_attribute(std::string_view name) {
  auto found = std::ranges::find_if(attributes, [&](const auto& attribute) { return attribute.first == name; });
  if (found == attributes.end()) return false;
  attributes.erase(found);
  ++version;
  return true;
}

}  // namespace torchscribe
