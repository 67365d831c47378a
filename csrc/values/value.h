// The run-time value: what a register, a constant or a state slot holds.
// Includes no PyTorch header, so that files which only pass tensors along compile quickly.
#pragma once

#include <atomic>
#include <complex>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace at {
class Tensor;
}

namespace c10 {
struct Device;
enum class ScalarType : int8_t;
enum class Layout : int8_t;
enum class MemoryFormat : int8_t;
}  // namespace c10

namespace torchscribe {

// Kinds before Tensor are unboxed, and those after it point at a Heap.
enum class Kind : uint8_t {
  None,
  Bool,
  Int,
  Float,
  Ellipsis,
  Dtype,
  Device,
  Layout,
  MemoryFormat,
  Tensor,
  Complex,
  Str,
  Slice,
  Class,
  Symbol,
  Opaque,
  Tuple,
  List,
  Dict,
  Set,
  Object,
};
inline constexpr int kKindCount = static_cast<int>(Kind::Object) + 1;

// The spelling in IR types and specs: "None", "int", "Tensor", "memory_format", ...
std::string_view kind_name(Kind kind);
std::optional<Kind> parse_kind(std::string_view name);

// A Python class, known by name so that it survives saving.
struct Class {
  std::string module;
  std::string qualname;
  std::vector<std::string> mro;     // "module.qualname" of this class, then of each base
  std::vector<std::string> fields;  // of a named tuple
  std::shared_ptr<void> host;       // the real class, where the binding has one

  std::string full_name() const { return module + "." + qualname; }
  std::string_view name() const;  // __name__
  bool derives_from(std::string_view base_full_name) const;
  bool operator==(const Class& other) const { return qualname == other.qualname && module == other.module; }
};
using ClassRef = std::shared_ptr<const Class>;

// Null stands for "no class", and equals only itself.
inline bool same_class(const ClassRef& a, const ClassRef& b) { return a == b || (a && b && *a == *b); }
const ClassRef& size_class();  // torch.Size

// Base of everything that a Value counts references to.
class Heap {
 public:
  Heap() = default;
  Heap(const Heap&) {}
  Heap& operator=(const Heap&) = delete;
  virtual ~Heap() = default;

 private:
  friend class Value;
  friend class CycleCollector;
  mutable std::atomic<uint32_t> references_{1};
};

// A handle that exists only at run time, such as a saved mode or a closure.
class Opaque : public Heap {
 public:
  virtual std::string_view type_name() const = 0;
};

struct Str;
struct Slice;
struct Symbol;
struct Instance;
struct Sequence;
class Table;
struct Object;

// Copies share the payload, as Python's references do; a const Value does not make it const.
class Value {
 public:
  Value() noexcept {}  // None
  Value(bool value) noexcept : kind_(Kind::Bool) { payload_.integer = value; }
  Value(int64_t value) noexcept : kind_(Kind::Int) { payload_.integer = value; }
  Value(int value) noexcept : Value(int64_t{value}) {}
  Value(double value) noexcept : kind_(Kind::Float) { payload_.real = value; }
  Value(std::complex<double> value);
  Value(std::string utf8);  // ValueError unless it is UTF-8
  Value(std::string_view utf8) : Value(std::string(utf8)) {}
  Value(const char* utf8) : Value(std::string(utf8)) {}
  Value(const at::Tensor& tensor);  // None if it is undefined
  Value(at::Tensor&& tensor);
  Value(c10::ScalarType dtype) noexcept : Value(Kind::Dtype, static_cast<int64_t>(dtype)) {}
  Value(c10::Layout layout) noexcept : Value(Kind::Layout, static_cast<int64_t>(layout)) {}
  Value(c10::MemoryFormat format) noexcept : Value(Kind::MemoryFormat, static_cast<int64_t>(format)) {}
  Value(c10::Device device) noexcept;
  Value(ClassRef cls);
  Value(const void*) = delete;  // or a pointer would become a bool

  static Value ellipsis() noexcept { return Value(Kind::Ellipsis, int64_t{0}); }
  static Value tuple(std::vector<Value> items = {}, ClassRef cls = nullptr);
  static Value list(std::vector<Value> items = {}, ClassRef cls = nullptr);
  static Value dict(ClassRef cls = nullptr);
  static Value set(ClassRef cls = nullptr);
  static Value object(ClassRef cls);
  static Value slice(Value start, Value stop, Value step);
  static Value symbol(std::string name, ClassRef cls = nullptr, Value payload = {},
                      std::shared_ptr<void> host = nullptr);
  template <class T, class... Arguments>
  static Value opaque(Arguments&&... arguments) {
    Opaque* handle = new T(std::forward<Arguments>(arguments)...);
    return Value(Kind::Opaque, handle);
  }

  Value(const Value& other) noexcept : payload_(other.payload_), kind_(other.kind_) {
    if (kind_ >= Kind::Tensor) retain();
  }
  Value(Value&& other) noexcept : payload_(other.payload_), kind_(other.kind_) { other.kind_ = Kind::None; }
  Value& operator=(Value other) noexcept {
    std::swap(payload_, other.payload_);
    std::swap(kind_, other.kind_);
    return *this;
  }
  ~Value() {
    if (kind_ >= Kind::Tensor) release();
  }

  Kind kind() const noexcept { return kind_; }
  bool is(Kind kind) const noexcept { return kind_ == kind; }
  bool is_none() const noexcept { return is(Kind::None); }
  bool is_bool() const noexcept { return is(Kind::Bool); }
  bool is_int() const noexcept { return is(Kind::Int); }
  bool is_float() const noexcept { return is(Kind::Float); }
  bool is_str() const noexcept { return is(Kind::Str); }
  bool is_tensor() const noexcept { return is(Kind::Tensor); }
  bool is_integral() const noexcept { return is_int() || is_bool(); }
  bool is_real() const noexcept { return is_integral() || is_float(); }
  bool is_number() const noexcept { return is_real() || is(Kind::Complex); }
  bool is_sequence() const noexcept { return is(Kind::Tuple) || is(Kind::List); }
  bool is_table() const noexcept { return is(Kind::Dict) || is(Kind::Set); }
  bool is_instance() const noexcept { return kind_ >= Kind::Tuple; }

  // Each accessor raises TypeError for a value of another kind.
  bool as_bool() const { return checked(Kind::Bool).integer != 0; }
  int64_t as_int() const { return is_bool() ? payload_.integer : checked(Kind::Int).integer; }
  double as_float() const {  // of a float, an int or a bool
    return is_integral() ? static_cast<double>(payload_.integer) : checked(Kind::Float).real;
  }
  std::complex<double> as_complex() const;  // of any number
  const std::string& as_str() const;
  const Str& as_text() const;
  const at::Tensor& as_tensor() const {
    const void* storage = checked(Kind::Tensor).tensor;
    return *static_cast<const at::Tensor*>(storage);
  }
  at::Tensor take_tensor() &&;  // leaves None
  // Of two strings: appends in place, unless something else refers to this one. Says whether it has.
  bool try_append(const Value& suffix);
  c10::ScalarType as_dtype() const { return static_cast<c10::ScalarType>(checked(Kind::Dtype).integer); }
  c10::Layout as_layout() const { return static_cast<c10::Layout>(checked(Kind::Layout).integer); }
  c10::MemoryFormat as_memory_format() const {
    return static_cast<c10::MemoryFormat>(checked(Kind::MemoryFormat).integer);
  }
  c10::Device as_device() const;
  const Slice& as_slice() const;
  const ClassRef& as_class() const;
  const Symbol& as_symbol() const;
  Instance& as_instance() const;  // of a tuple, list, dict, set or object
  Sequence& as_sequence() const;  // of a tuple or a list
  Sequence& as_tuple() const;
  Sequence& as_list() const;
  Table& as_table() const;  // of a dict or a set
  Table& as_dict() const;
  Table& as_set() const;
  Object& as_object() const;
  template <class T = Opaque>
  T& as_opaque() const {
    T* handle = dynamic_cast<T*>(static_cast<Opaque*>(checked(Kind::Opaque).heap));
    if (!handle) wrong_kind("another kind of handle");
    return *handle;
  }

  // The address of the payload (a tensor's TensorImpl); null for unboxed kinds.
  const void* identity() const noexcept;
  // The payload of an unboxed value other than None, or the address of a boxed one.
  int64_t bits() const noexcept;

 private:
  union Payload {
    int64_t integer = 0;
    double real;
    Heap* heap;
    alignas(void*) unsigned char tensor[sizeof(void*)];  // holds an at::Tensor
  };

  Value(Kind kind, int64_t bits) noexcept : kind_(kind) { payload_.integer = bits; }
  Value(Kind kind, Heap* adopted) noexcept : kind_(kind) { payload_.heap = adopted; }

  const Payload& checked(Kind expected) const {
    if (kind_ != expected) [[unlikely]] {
      wrong_kind(kind_name(expected));
    }
    return payload_;
  }
  [[noreturn]] void wrong_kind(std::string_view expected) const;
  void retain() noexcept;
  void release() noexcept;

  Payload payload_;
  Kind kind_ = Kind::None;
};
static_assert(sizeof(Value) == 16);

struct Str final : Heap {
  std::string utf8;
  int64_t length = 0;  // in code points

  bool is_ascii() const { return length == static_cast<int64_t>(utf8.size()); }
  // Where a code point starts. It takes time in proportion to the distance from the one that was asked for last.
  size_t offset_of(int64_t index) const;

 private:
  mutable std::atomic<uint64_t> bookmark_ = 0;  // an index in the high half, and its offset in the low
};

struct Slice final : Heap {
  Value start, stop, step;
};

// A Python object known only by name.
struct Symbol final : Heap {
  std::string name;  // an enum member's name, "module:qualname", or "#<n> description"
  ClassRef cls;      // of an enum member
  Value payload;     // an enum member's value
  std::shared_ptr<void> host;
};

// What tuples, lists, dicts, sets and objects have in common.
struct Instance : Heap {
  ClassRef cls;  // null for a plain container
  std::vector<std::pair<std::string, Value>> attributes;
  uint64_t version = 0;     // counts writes; code that writes to members directly adds one itself
  bool is_watched = false;  // one of its references is a CycleCollector's

  const Value* find_attribute(std::string_view name) const;
  void set_attribute(std::string_view name, Value value);
  bool erase_attribute(std::string_view name);
};

struct Sequence final : Instance {
  std::vector<Value> items;
};

// A dict or a set, in order of insertion. A set's values are None.
// An unhashable key raises TypeError.
class Table final : public Instance {
 public:
  struct Entry {
    Value key;
    Value value;
    uint64_t hash;
    bool live;
  };

  class Iterator {
   public:
    Iterator(const Entry* at, const Entry* end) : at_(at), end_(end) { skip_erased(); }
    const Entry& operator*() const { return *at_; }
    const Entry* operator->() const { return at_; }
    Iterator& operator++() {
      ++at_;
      skip_erased();
      return *this;
    }
    bool operator==(const Iterator& other) const { return at_ == other.at_; }

   private:
    void skip_erased() {
      while (at_ != end_ && !at_->live) ++at_;
    }
    const Entry* at_;
    const Entry* end_;
  };

  Iterator begin() const { return {entries_.data() + first_, entries_.data() + entries_.size()}; }
  Iterator end() const {
    const Entry* last = entries_.data() + entries_.size();
    return {last, last};
  }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Entry& back() const { return entries_.back(); }  // of a table that is not empty

  const Value* find(const Value& key) const;
  void set(Value key, Value value = {});
  std::optional<Value> erase(const Value& key);  // gives the value that the key had
  void clear();

 private:
  size_t probe(const Value& key, uint64_t hash) const;
  void rebuild();

  std::vector<Entry> entries_;    // the last one is always live
  std::vector<int32_t> buckets_;  // indices into entries_
  size_t size_ = 0;
  size_t used_buckets_ = 0;
  size_t first_ = 0;  // no entry before it is live
};

// One line of a Python traceback.
struct TraceFrame {
  std::string file;
  int64_t line = 0;
  int64_t column = 0;
  int64_t end_column = 0;
  std::string function;
  std::string text;
};

struct Object final : Instance {
  // Of an exception, outermost call first. It lives here so that raising the object again keeps it.
  std::vector<TraceFrame> traceback;
};

inline const Str& Value::as_text() const { return *static_cast<Str*>(checked(Kind::Str).heap); }
inline const std::string& Value::as_str() const { return as_text().utf8; }
inline const Slice& Value::as_slice() const { return *static_cast<Slice*>(checked(Kind::Slice).heap); }
inline const Symbol& Value::as_symbol() const { return *static_cast<Symbol*>(checked(Kind::Symbol).heap); }
inline Instance& Value::as_instance() const {
  if (!is_instance()) wrong_kind("a container or an object");
  return *static_cast<Instance*>(payload_.heap);
}
inline Sequence& Value::as_sequence() const {
  if (!is_sequence()) wrong_kind("tuple or list");
  return *static_cast<Sequence*>(payload_.heap);
}
inline Sequence& Value::as_tuple() const { return *static_cast<Sequence*>(checked(Kind::Tuple).heap); }
inline Sequence& Value::as_list() const { return *static_cast<Sequence*>(checked(Kind::List).heap); }
inline Table& Value::as_table() const {
  if (!is_table()) wrong_kind("dict or set");
  return *static_cast<Table*>(payload_.heap);
}
inline Table& Value::as_dict() const { return *static_cast<Table*>(checked(Kind::Dict).heap); }
inline Table& Value::as_set() const { return *static_cast<Table*>(checked(Kind::Set).heap); }
inline Object& Value::as_object() const { return *static_cast<Object*>(checked(Kind::Object).heap); }

// Empties a list, dict, set or object, and gives a tuple of what it held.
Value take_contents(Instance& instance);

// Python's protocols. Each raises what Python raises, RecursionError for cycles included.
bool truth(const Value& value);
bool identical(const Value& a, const Value& b);  // `is`; numbers and strings compare by content
bool equal(const Value& a, const Value& b);      // bool(a == b)
uint64_t hash(const Value& value);               // agrees with equal(), not with CPython's numbers
std::string repr(const Value& value);
std::string str(const Value& value);
std::string type_name(const Value& value);  // type(value).__name__

// Whether no program can tell two constants apart: 1, 1.0 and True differ, and so do 0.0 and -0.0.
bool same_constant(const Value& a, const Value& b);
// Whether a value may be an IR constant: it holds no tensor, mutable container or opaque.
bool is_constant(const Value& value);

// Names as attributes of `torch`, such as "float32", "strided" and "channels_last".
std::string_view torch_name(const Value& constant);
std::optional<Value> parse_torch_constant(std::string_view name);
Value parse_device(const std::string& name);  // RuntimeError as from torch.device

}  // namespace torchscribe
