#include "runtime/native_loop.h"

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "kernels/backend.h"
#include "kernels/c_compiler.h"
#include "runtime/interruption.h"
#include "values/primitive.h"

namespace torchscribe {
namespace {

using namespace bytecode;
using std::to_string;

// The bytes of a Value that holds no reference of its own.
struct [[gnu::may_alias]] Borrowed {
  int64_t bits;
  uint8_t kind;

  const Value& value() const { return *reinterpret_cast<const Value*>(this); }
};
static_assert(sizeof(Borrowed) == sizeof(Value));

constexpr uint8_t kFailed = 255;

// What the machine code hands back: the registers that it writes, when it ends and whenever it pauses.
struct Handover {
  c10::SmallVector<Borrowed, 32> written;
  c10::SmallVector<Value, 32> held;
  std::exception_ptr interruption;

  c10::SmallVector<Value, 32> owned() const {
    c10::SmallVector<Value, 32> values;
    for (const Borrowed& borrowed : written) values.push_back(borrowed.value());
    return values;
  }
};

using Helper = Borrowed (*)(const Site* sites, int32_t site, const Borrowed* operands);
using Pause = bool (*)(Handover* handover);
using MachineCode = Address (*)(const Value* registers, const Value* constants, Borrowed* written, const Site* sites,
                                Helper helper, Pause pause, Handover* handover);

// Whether the machine code must stop.
bool take_pause(Handover* handover) noexcept try {
  handover->held = handover->owned();  // a signal handler might free what is only borrowed
  Watch::of_this_thread().check();
  return false;
} catch (...) {
  handover->interruption = std::current_exception();
  return true;
}

// Runs a primitive for the machine code. If that fails, the interpreter runs it again, so it must have changed nothing.
Borrowed call_primitive(const Site* sites, int32_t index, const Borrowed* operands) noexcept {
  const Site& site = sites[index];
  try {
    c10::SmallVector<const Value*, 8> arguments;
    for (size_t at = 0; at < site.inputs.size(); ++at) arguments.push_back(&operands[at].value());
    Value result = site.op->primitive->call(Args(arguments.data(), arguments.size()));
    if (result.kind() < Kind::Tensor)
      return {result.is_none() ? 0 : result.bits(), static_cast<uint8_t>(result.kind())};
  } catch (...) {
  }
  return {0, kFailed};
}

constexpr std::string_view kPrelude = R"(
typedef long long I;
typedef struct { I bits; unsigned char kind; } V;
typedef V (*Helper)(const void*, int, const V*);
typedef _Bool (*Pause)(void*);
typedef union { I bits; double real; } Pun;
#define INLINE static inline __attribute__((always_inline))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define FIELD(v, type, offset) (*(type*)((char*)(v).bits + (offset)))
INLINE V make(int kind, I bits) { V v; v.bits = bits; v.kind = kind; return v; }
INLINE V load(const V* v) { return make(v->kind, v->bits); }
INLINE V failed(void) { return make(FAILED, 0); }
INLINE V from_real(double x) { Pun pun; pun.real = x; return make(FLOAT, pun.bits); }
INLINE double real(V v) { Pun pun; pun.bits = v.bits; return v.kind == FLOAT ? pun.real : (double)v.bits; }
INLINE int ints(V a, V b) { return LIKELY(a.kind == INT && b.kind == INT); }
INLINE int is_real(V v) { return v.kind == FLOAT || v.kind == INT || v.kind == BOOL; }
INLINE int reals(V a, V b) { return (a.kind == FLOAT && is_real(b)) || (is_real(a) && b.kind == FLOAT); }
/* Whether a double holds it exactly. */
INLINE int exact(V v) { return v.kind == FLOAT || (is_real(v) && v.bits > -(1LL << 53) && v.bits < 1LL << 53); }

#define NO_BOUND (-__LONG_LONG_MAX__ - 1)
#define TURNS 16384
#if __GNUC__ >= 9 || __clang_major__ >= 11
#define NEVER(test) __builtin_expect_with_probability(test, 0, 1.0)
#else
#define NEVER(test) __builtin_expect(test, 0)
#endif
#define TURN(head) if (NEVER(--turns < 0)) { \
  turns = TURNS; HAND_OVER if (pause(handover)) return head; }
/* Pays in advance for the turns from `i` up to the bound that it gives, which is at most `n`. */
INLINE I pay_ahead(V i, V n, int* turns) {
  if (!ints(i, n) || i.bits >= n.bits) return NO_BOUND;
  unsigned long long left = (unsigned long long)n.bits - i.bits;
  int paid = left < TURNS ? left : TURNS;
  *turns -= paid;
  return i.bits + paid;
}

#define ARITHMETIC(name, result) INLINE V py_##name(V a, V b) { \
  I n; \
  if (ints(a, b)) return __builtin_##name##_overflow(a.bits, b.bits, &n) ? failed() : make(INT, n); \
  return reals(a, b) ? from_real(result) : failed(); }
ARITHMETIC(add, real(a) + real(b))
ARITHMETIC(sub, real(a) - real(b))
ARITHMETIC(mul, real(a) * real(b))
INLINE V py_truediv(V a, V b) { return exact(a) && exact(b) && real(b) != 0 ? from_real(real(a) / real(b)) : failed(); }
#define INTEGERS(name, valid, result) INLINE V py_##name(V a, V b) { \
  return ints(a, b) && (valid) ? make(INT, result) : failed(); }
INTEGERS(floordiv, b.bits > 0, a.bits / b.bits - (a.bits % b.bits < 0))
INTEGERS(mod, b.bits > 0, a.bits % b.bits + (a.bits % b.bits < 0 ? b.bits : 0))
INTEGERS(and, 1, a.bits & b.bits)
INTEGERS(or, 1, a.bits | b.bits)
INTEGERS(xor, 1, a.bits ^ b.bits)
INTEGERS(rshift, b.bits >= 0 && b.bits < 64, a.bits >> b.bits)
#define COMPARISON(name, relation) INLINE V py_##name(V a, V b) { \
  if (ints(a, b)) return make(BOOL, a.bits relation b.bits); \
  return exact(a) && exact(b) ? make(BOOL, real(a) relation real(b)) : failed(); }
COMPARISON(lt, <) COMPARISON(le, <=) COMPARISON(gt, >) COMPARISON(ge, >=) COMPARISON(eq, ==) COMPARISON(ne, !=)
#define EXTREME(name, relation) INLINE V py_##name(V a, V b) { \
  if (ints(a, b)) return make(INT, b.bits relation a.bits ? b.bits : a.bits); \
  return !exact(a) || !exact(b) ? failed() : real(b) relation real(a) ? b : a; }
EXTREME(min, <) EXTREME(max, >)

INLINE V py_bool(V v) { return v.kind == BOOL || v.kind == INT ? make(BOOL, v.bits != 0) : failed(); }
INLINE V py_not(V v) { return v.kind == BOOL || v.kind == INT ? make(BOOL, v.bits == 0) : failed(); }
INLINE V py_float(V v) { return is_real(v) ? from_real(real(v)) : failed(); }
INLINE V py_neg(V v) { return v.kind == FLOAT ? from_real(-real(v)) : py_sub(make(INT, 0), v); }
INLINE V py_abs(V v) {
  if (v.kind == FLOAT) return from_real(__builtin_fabs(real(v)));
  return v.kind != INT ? failed() : v.bits < 0 ? py_neg(v) : v;
}
INLINE V py_choose(V test, V a, V b) {
  return test.kind == BOOL ? make(test.bits ? a.kind : b.kind, test.bits ? a.bits : b.bits) : failed();
}

INLINE int is_sequence(V v) { return LIKELY(v.kind == LIST) || v.kind == TUPLE; }
INLINE I length(V v) { return FIELD(v, V*, END) - FIELD(v, V*, BEGIN); }
INLINE V py_len(V v) { return is_sequence(v) ? make(INT, length(v)) : failed(); }
INLINE I position(V sequence, V key) {
  if (LIKELY((unsigned long long)key.bits < (unsigned long long)length(sequence))) return key.bits;
  return key.bits < 0 ? key.bits + length(sequence) : -1;
}
INLINE V py_getitem(V sequence, V key) {
  I at = is_sequence(sequence) && key.kind == INT ? position(sequence, key) : -1;
  return LIKELY(at >= 0) ? load(FIELD(sequence, V*, BEGIN) + at) : failed();
}
INLINE V py_setitem(V list, V key, V value) {
  I at = list.kind == LIST && key.kind == INT && value.kind < BOXED ? position(list, key) : -1;
  if (!LIKELY(at >= 0 && FIELD(list, V*, BEGIN)[at].kind < BOXED)) return failed();
  V* item = FIELD(list, V*, BEGIN) + at;
  item->bits = value.bits;
  item->kind = value.kind;
  ++FIELD(list, unsigned long long, VERSION);
  return make(NONE, 0);
}
)";

// The numbers by which the C code knows our data. Empty if the standard library lays out a vector in another way.
std::string describe_layout() {
  Value sample = Value::list({1, 2.0});
  const Sequence& list = sample.as_list();
  Borrowed bytes;
  const Value* ends[2];
  std::memcpy(&bytes, static_cast<const void*>(&sample), sizeof bytes);
  std::memcpy(ends, static_cast<const void*>(&list.items), sizeof ends);
  if (bytes.kind != static_cast<uint8_t>(Kind::List) || bytes.bits != reinterpret_cast<int64_t>(&list) ||
      ends[0] != list.items.data() || ends[1] != list.items.data() + list.items.size()) {
    return "";
  }
  auto offset_of = [&](const void* member) { return reinterpret_cast<int64_t>(member) - bytes.bits; };
  std::string text = "enum { FAILED = " + to_string(kFailed);
  for (auto [name, kind] : {std::pair("NONE", Kind::None),
                            {"BOOL", Kind::Bool},
                            {"INT", Kind::Int},
                            {"FLOAT", Kind::Float},
                            {"BOXED", Kind::Tensor},
                            {"TUPLE", Kind::Tuple},
                            {"LIST", Kind::List}}) {
    text += std::string(", ") + name + " = " + to_string(static_cast<int>(kind));
  }
  return text + ", BEGIN = " + to_string(offset_of(&list.items)) +
         ", END = BEGIN + sizeof(void*), VERSION = " + to_string(offset_of(&list.version)) + " };\n";
}

// Whether the prelude has a function for the call.
bool is_inline(const Site& site) {
  static const std::map<std::string_view, size_t> arities = {
      {"py::add", 2},     {"py::sub", 2},    {"py::mul", 2}, {"py::truediv", 2}, {"py::floordiv", 2},
      {"py::mod", 2},     {"py::and", 2},    {"py::or", 2},  {"py::xor", 2},     {"py::rshift", 2},
      {"py::lt", 2},      {"py::le", 2},     {"py::gt", 2},  {"py::ge", 2},      {"py::eq", 2},
      {"py::ne", 2},      {"py::min", 2},    {"py::max", 2}, {"py::bool", 1},    {"py::not", 1},
      {"py::float", 1},   {"py::neg", 1},    {"py::abs", 1}, {"py::choose", 3},  {"py::len", 1},
      {"py::getitem", 2}, {"py::setitem", 3}};
  auto found = arities.find(site.op->name);
  return found != arities.end() && found->second == site.inputs.size();
}

class Renderer {
 public:
  Renderer(const Code& code, const NativeLoop& loop) : code_(code), loop_(loop) {}

  std::string render() {
    std::string body = go_to(loop_.entry) + "\n";
    for (Address address : loop_.addresses) {
      here_ = address;
      body += "at" + to_string(address) + ": " + instruction(address) + "\n";
    }
    std::string text = "#define HAND_OVER { V* next = written;";
    for (Place place : written_) text += " *next++ = " + name(place) + ";";
    text +=
        " }\nint run(const V* registers, const V* constants, V* written, const void* sites, Helper helper,\n"
        "Pause pause, void* handover) {\nint resume, turns = TURNS;\nV t;\n";
    for (Place place : used_) text += "V " + name(place) + " = load(registers + " + to_string(place) + ");\n";
    for (Address head : counted_) text += "I bound" + to_string(head) + " = NO_BOUND;\n";
    return text + body + "leave: HAND_OVER\nreturn resume;\n}\n";
  }

  const std::set<Place>& written() const { return written_; }

 private:
  static std::string name(Place place) { return "r" + to_string(place); }
  static std::string leave(Address address) { return "{ resume = " + to_string(address) + "; goto leave; }"; }

  std::string go_to(Address address) const {
    if (address <= here_ && counted_.contains(address)) return "goto again" + to_string(address) + ";";
    return std::ranges::binary_search(loop_.addresses, address) ? "goto at" + to_string(address) + ";" : leave(address);
  }

  std::string read(Place place) {
    if (place >= 0) return name(*used_.insert(place).first);
    const Value& constant = code_.constants[~place];
    if (constant.kind() >= Kind::Tensor) return "load(constants + " + to_string(~place) + ")";
    uint64_t bits = constant.is_none() ? 0 : constant.bits();
    return "make(" + to_string(static_cast<int>(constant.kind())) + ", (I)" + to_string(bits) + "ULL)";
  }

  std::string assign(Place place, const std::string& value) {
    written_.insert(place);
    return read(place) + " = " + value + "; ";
  }

  std::string call(Address address) {
    int32_t index = code_.instructions[address].site;
    const Site& site = code_.sites[index];
    std::string operands;
    for (Input input : site.inputs) operands += (operands.empty() ? "" : ", ") + read(input.place);
    std::string slowly = "{ V operands[] = {" + (operands.empty() ? "failed()" : operands) + "}; t = helper(sites, " +
                         to_string(index) + ", operands); if (t.kind == FAILED) " + leave(address) + " } ";
    // Storing an item may free the old one.
    if (site.op->name == "py::setitem") slowly = leave(address);
    // Storing a container may close a cycle, which the interpreter has to note.
    if (site.op->name == "list::append")
      slowly = "if (" + read(site.inputs[1].place) + ".kind >= TUPLE) " + leave(address) + slowly;
    std::string text = slowly;
    if (is_inline(site))
      text = "t = py_" + site.op->name.substr(4) + "(" + operands + "); if (!LIKELY(t.kind != FAILED)) " + slowly;
    return site.outputs.empty() ? text : text + assign(site.outputs[0], "t");
  }

  // Counting each turn would slow a tight loop by a twentieth. So a counted loop tests `i` against a nearer bound than
  // `n`, and counts only when it gets there.
  std::string loop_head(Address address) {
    const Instruction& test = code_.instructions[address + 1];
    const std::string counting = "TURN(" + to_string(address) + ") " + go_to(address + 1);
    if (!code_.instructions[address].c || test.opcode != Opcode::Less) return counting;
    counted_.insert(address);
    const std::string i = read(test.b), bound = "bound" + to_string(address);
    return bound + " = NO_BOUND; again" + to_string(address) + ": if (LIKELY(" + i + ".kind == INT && " + i +
           ".bits < " + bound + ")) { " + assign(test.a, "make(BOOL, 1)") + go_to(address + 2) + " } " + bound +
           " = pay_ahead(" + i + ", " + read(test.c) + ", &turns); " + counting;
  }

  std::string instruction(Address address) {
    const Instruction& in = code_.instructions[address];
    std::string onward = go_to(address + 1), none = "make(NONE, 0)";
    switch (in.opcode) {
      case Opcode::Loop: return loop_head(address);
      case Opcode::Copy: return assign(in.a, read(in.b)) + onward;
      case Opcode::Move: return assign(in.a, read(in.b)) + assign(in.b, none) + onward;
      case Opcode::Release: return assign(in.a, none) + onward;
      case Opcode::Jump: return go_to(in.b);
      case Opcode::Branch:
        return "if (" + read(in.a) + ".kind != BOOL) " + leave(address) + " if (" + read(in.a) + ".bits) " +
               go_to(in.b) + " " + go_to(in.c);
      default: return in.site >= 0 && code_.sites[in.site].op ? call(address) + onward : leave(address);
    }
  }

  const Code& code_;
  const NativeLoop& loop_;
  std::set<Place> used_, written_;
  std::set<Address> counted_;  // the heads so far that have a bound
  Address here_ = -1;
};

}  // namespace

void NativeLoop::compile(const Code& code) const {
  static const std::string layout = describe_layout();
  if (layout.empty()) return;
  Renderer renderer(code, *this);
  std::string source = layout + std::string(kPrelude) + renderer.render();
  written_.assign(renderer.written().begin(), renderer.written().end());
  try {
    machine_code_ = kernels::load_c(source, "run");
  } catch (const kernels::BuildError&) {
    // With no compiler, the loop stays interpreted.
  }
}

Address NativeLoop::run(const Code& code, Value* registers, std::exception_ptr& interruption) const {
  prepare(code);
  if (!machine_code_) return entry + 1;
  Handover handover;
  handover.written.resize_for_overwrite(written_.size());
  Address resume =
      reinterpret_cast<MachineCode>(machine_code_)(registers, code.constants.data(), handover.written.data(),
                                                   code.sites.data(), call_primitive, take_pause, &handover);
  interruption = handover.interruption;
  // All of them take a reference before any register lets go of its own.
  c10::SmallVector<Value, 32> values = handover.owned();
  for (size_t index = 0; index < values.size(); ++index) registers[written_[index]] = std::move(values[index]);
  return resume;
}

}  // namespace torchscribe
