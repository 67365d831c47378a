#include "runtime/interpreter.h"

#include <ATen/record_function.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <functional>

#include "replay/backlog.h"
#include "runtime/bytecode.h"
#include "runtime/dispatcher_call.h"
#include "runtime/fused_group.h"
#include "runtime/inline_primitives.h"
#include "runtime/interruption.h"
#include "runtime/intrinsics.h"
#include "runtime/locks.h"
#include "runtime/messages.h"
#include "runtime/modes.h"
#include "runtime/native_loop.h"
#include "runtime/profiler.h"
#include "runtime/recorded_region.h"
#include "system/crowding.h"
#include "values/cycles.h"
#include "values/error.h"
#include "values/primitive.h"

namespace torchscribe {
namespace {

using bytecode::Address;
using bytecode::Code;
using bytecode::Input;
using bytecode::Instruction;
using bytecode::Opcode;
using bytecode::Place;
using bytecode::Site;
using replay::Backlog;

// Python's own default. A level takes about 1 KB of the C stack.
constexpr int kMaxCallDepth = 1000;

class CallDepth {
 public:
  CallDepth() {
    if (depth_ == kMaxCallDepth) raise_error(ErrorKind::RecursionError, "maximum recursion depth exceeded");
    ++depth_;
  }
  CallDepth(const CallDepth&) = delete;
  ~CallDepth() { --depth_; }

 private:
  static inline thread_local int depth_ = 0;
};

// Puts the chain of inlined calls that ends at `id` in front of the frames that the error already has.
void add_frames(const ProgramError& error, const Program& program, LocationId id) {
  std::vector<TraceFrame> frames;
  for (; id != kNoLocation; id = program.locations[id].caller) {
    const Location& at = program.locations[id];
    frames.push_back({at.file, at.line, at.column, at.end_column, at.function, at.text});
  }
  error.traceback().insert(error.traceback().begin(), frames.rbegin(), frames.rend());
}

Value run_function(CodeCache& cache, Watch& watch, size_t function, std::span<Value> arguments);

// One call of one function.
class Frame {
 public:
  Frame(CodeCache& cache, Watch& watch, const Code& code, std::span<Value> arguments, Backlog* backlog = nullptr)
      : cache_(cache), watch_(watch), code_(code), backlog_(backlog), registers_(code.registers) {
    std::ranges::move(arguments, registers_.begin());
  }
  Frame(const Frame&) = delete;
  ~Frame() {
    if (profiler_) profiler_->pause();
  }

  void run(std::span<Value> results) {
    const Instruction* const first = code_.instructions.data();
    for (const Instruction* current = first;;) {
      try {
        profiler_ ? execute<true>(current, results) : execute<false>(current, results);
        break;
      } catch (const Abort& abort) {
        add_to_traceback(abort, current - first);
        throw;
      } catch (const std::exception&) {
        current = first + unwind(current - first);
      }
    }
    if (!past_limit_.is_none()) [[unlikely]]
      throw Abort(ProgramError(past_limit_));  // a handler has swallowed it
  }

 private:
  // Leaves `current` at the instruction that threw.
  template <bool kProfiles>
  [[gnu::flatten, gnu::noinline]] void execute(const Instruction*& current, std::span<Value> results) {
    Value* const registers = registers_.data();
    const Value* const constants = code_.constants.data();
    const Instruction* const instructions = code_.instructions.data();
    const auto at = [=](Place place) -> const Value& { return place >= 0 ? registers[place] : constants[~place]; };

    // Each opcode has its own jump to the next, which saves a jump and lets the CPU predict it better.
#define LABEL(name) &&name,
    static const void* const kLabels[] = {TORCHSCRIBE_OPCODES(LABEL)};
#define GO_TO(target)                                                      \
  do {                                                                     \
    in = (target), current = in;                                           \
    if (kProfiles) profiler_->begin(cache_.program(), code_, address(in)); \
    goto* kLabels[static_cast<size_t>(in->opcode)];                        \
  } while (false)
#define NEXT GO_TO(in + 1)

    const auto address = [=](const Instruction* in) { return static_cast<Address>(in - instructions); };
    const auto site = [this](const Instruction* in) -> const Site& { return code_.sites[in->site]; };
    const auto try_inline = [=, this](const Instruction* in, auto operation) {
      if (C10_UNLIKELY(!operation(at(in->b), at(in->c), registers[in->a]))) call_primitive(site(in));
    };
    const Instruction* in;
    GO_TO(current);

  Add:
    if (C10_UNLIKELY(!inlined::Add()(at(in->b), at(in->c), registers[in->a]))) add(site(in));
    NEXT;
    // clang-format off
  Subtract: try_inline(in, inlined::Subtract()); NEXT;
  Multiply: try_inline(in, inlined::Multiply()); NEXT;
  Divide: try_inline(in, inlined::Divide()); NEXT;
  FloorDivide: try_inline(in, inlined::DivideIntegers<std::divides<>>()); NEXT;
  Modulo: try_inline(in, inlined::DivideIntegers<std::modulus<>>()); NEXT;
  Less: try_inline(in, inlined::Compare<std::less<>>()); NEXT;
  LessEqual: try_inline(in, inlined::Compare<std::less_equal<>>()); NEXT;
  Greater: try_inline(in, inlined::Compare<std::greater<>>()); NEXT;
  GreaterEqual: try_inline(in, inlined::Compare<std::greater_equal<>>()); NEXT;
  Equal: try_inline(in, inlined::Compare<std::equal_to<>>()); NEXT;
  NotEqual: try_inline(in, inlined::Compare<std::not_equal_to<>>()); NEXT;
  GetItem: try_inline(in, inlined::GetItem()); NEXT;
  Min: try_inline(in, inlined::Extreme<std::less<>>()); NEXT;
  Max: try_inline(in, inlined::Extreme<std::greater<>>()); NEXT;
  And: try_inline(in, inlined::Bitwise<std::bit_and<>>()); NEXT;
  Or: try_inline(in, inlined::Bitwise<std::bit_or<>>()); NEXT;
  Xor: try_inline(in, inlined::Bitwise<std::bit_xor<>>()); NEXT;
  Not: try_inline(in, inlined::Not()); NEXT;
  Length: try_inline(in, inlined::Length()); NEXT;
  Choose: try_inline(in, inlined::Choose{at(in->middle)}); NEXT;
  SetItem: if (C10_UNLIKELY(!inlined::set_item(at(in->b), at(in->middle), at(in->c)))) call_primitive(site(in)); NEXT;

  Primitive: call_primitive(site(in)), pass_on_warnings(address(in)); NEXT;
  Dispatch: call_dispatcher(site(in)), pass_on_warnings(address(in)); NEXT;
  Intrinsic: call_intrinsic(site(in), address(in)); NEXT;
  Call: call_function(site(in)); NEXT;
  Fused: call_group(site(in)), pass_on_warnings(address(in)); NEXT;
  Caught: registers[in->a] = caught_; NEXT;

  Copy: inlined::copy(registers[in->a], at(in->b)); NEXT;
  Move: registers[in->a] = std::move(registers[in->b]); NEXT;
  Release: registers[in->a] = Value(); NEXT;
  Sweep: sweep(code_.survivors[in->a]); NEXT;

  Turn: watch_.turn(); if (C10_UNLIKELY(backlog_)) backlog_->begin_turn(); NEXT;
  Jump: GO_TO(instructions + in->b);
  Branch: if (at(in->a).as_bool()) GO_TO(instructions + in->b); GO_TO(instructions + in->c);
    // clang-format on
  Loop:
    watch_.turn();
    code_.loops[in->a]->warm();
    if (in->b && code_.loops[in->a]->is_hot()) GO_TO(run_natively(*code_.loops[in->a], current));
    NEXT;
  Return:
    for (size_t index = 0; index < results.size(); ++index) results[index] = at(site(in).inputs[index].place);
    return;
  Raise:
    throw ProgramError(at(in->a));
  Unreachable:
    raise_error(ErrorKind::RuntimeError, "reached code that was compiled as unreachable");
  }

  [[gnu::noinline]] const Instruction* run_natively(const NativeLoop& loop, const Instruction*& current) {
    if (backlog_) backlog_->launch();
    std::exception_ptr interruption;
    current = &code_.instructions[loop.run(code_, registers_.data(), interruption)];
    if (interruption) std::rethrow_exception(interruption);
    watch_.before_primitive();
    return current;
  }

  messages::Caller caller_at(Address address) const { return {cache_.program(), code_.origins[address].location}; }

  [[gnu::noinline]] void pass_on_warnings(Address address) {
    if (warnings_.any()) [[unlikely]]
      warnings_.pass_on(caller_at(address));
  }

  // Inside a catch block: gives the handler's address, or throws if there is none.
  [[gnu::noinline]] Address unwind(Address address) {
    ProgramError error = current_error();
    stack_.clear();
    add_to_traceback(error, address);
    if (code_.origins[address].aborts) throw Abort(error);
    if (is_past_limit(error)) {
      if (past_limit_.is_none()) past_limit_ = error.exception();
      if (&past_limit_.as_object() != &error.exception().as_object()) throw Abort(error);  // retrying might never end
    }
    const Address handler = code_.origins[address].handler;
    if (handler == bytecode::kNoHandler) throw past_limit_.is_none() ? error : ProgramError(past_limit_);
    caught_ = error.exception();
    return handler;
  }

  void add_to_traceback(const ProgramError& error, Address address) const {
    // Raising an exception again adds nothing, and the nodes of a group have recorded their own lines.
    Opcode opcode = code_.instructions[address].opcode;
    if (error.traceback().empty() || (opcode != Opcode::Raise && opcode != Opcode::Fused)) {
      add_frames(error, cache_.program(), code_.origins[address].location);
    }
  }

  [[gnu::noinline]] void sweep(const std::vector<Place>& survivors) {
    for (Place place : code_.counted) {
      if (registers_[place].kind() >= Kind::Tensor && !std::ranges::binary_search(survivors, place)) {
        registers_[place] = Value();
      }
    }
  }

  const Value& read(Place place) const { return place >= 0 ? registers_[place] : code_.constants[~place]; }

  Value take(Input input) { return input.last_use ? std::move(registers_[input.place]) : Value(read(input.place)); }

  std::vector<Value> take_all(std::span<const Input> inputs) {
    std::vector<Value> values;
    values.reserve(inputs.size());
    for (Input input : inputs) values.push_back(take(input));
    return values;
  }

  template <typename Call>
  void call_with_borrowed(const Site& site, Call&& call) {
    c10::SmallVector<const Value*, 8> arguments;
    for (Input input : site.inputs) arguments.push_back(&read(input.place));
    Value result = call(Args(arguments.data(), arguments.size(), site.outputs.size()));
    if (site.op->outputs == 1) {
      registers_[site.outputs[0]] = std::move(result);
    } else {
      for (size_t index = 0; index < site.outputs.size(); ++index) {
        registers_[site.outputs[index]] = result.as_tuple().items.at(index);
      }
    }
  }

  bool try_fast_path(const Site& site) {
    if (!site.fast_path) return false;
    c10::SmallVector<const Value*, 8> arguments;
    for (Input input : site.inputs) arguments.push_back(&read(input.place));
    Value none;
    return site.fast_path(Args(arguments.data(), arguments.size()),
                          site.outputs.empty() ? none : registers_[site.outputs[0]]);
  }

  bool try_backlog(const Site& site) { return C10_UNLIKELY(backlog_ && site.work) && give_to_backlog(site); }

  [[gnu::noinline]] bool give_to_backlog(const Site& site) {
    c10::SmallVector<Value, 8> operands, results(site.outputs.size());
    for (Input input : site.inputs) operands.push_back(read(input.place));
    if (backlog_->take(*site.work, {operands.data(), operands.size()}, {results.data(), results.size()}) !=
        Backlog::Verdict::Done) {
      return false;
    }
    for (Input input : site.inputs) take(input);
    for (size_t index = 0; index < results.size(); ++index) registers_[site.outputs[index]] = std::move(results[index]);
    return true;
  }

  [[gnu::noinline]] void call_primitive(const Site& site) {
    watch_.before_primitive();
    if (try_backlog(site) || try_fast_path(site)) return;
    call_with_borrowed(site, [primitive = site.op->primitive](Args arguments) {
      if (primitive->effects & effect::kCapturesInput) CycleCollector::note_store(arguments);
      return primitive->call(arguments);
    });
  }

  // A string that is built piece by piece grows in place.
  [[gnu::noinline]] void add(const Site& site) {
    const Input left = site.inputs[0];
    if (!left.last_use || !registers_[left.place].try_append(read(site.inputs[1].place))) return call_primitive(site);
    watch_.before_primitive();
    registers_[site.outputs[0]] = take(left);
  }

  [[gnu::noinline]] void call_intrinsic(const Site& site, Address address) {
    watch_.before_primitive();
    try_backlog(site);
    call_with_borrowed(site, [&](Args arguments) {
      return run_intrinsic(site.op->intrinsic, arguments, cache_, code_.origins[address].location);
    });
  }

  [[gnu::noinline]] void call_dispatcher(const Site& site) {
    watch_.before_operator();
    if (try_backlog(site)) return;
    if (try_fast_path(site)) {
      for (Input input : site.inputs) {
        if (input.last_use) registers_[input.place] = Value();
      }
      return;
    }
    const DispatcherCall& call = *site.dispatcher_call;
    stack_.reserve(site.inputs.size());
    for (size_t index = 0; index < site.inputs.size(); ++index) {
      Input input = site.inputs[index];
      stack_.push_back(input.last_use ? call.argument(index, take(input)) : call.argument(index, read(input.place)));
    }
    call(stack_);
    for (size_t index = 0; index < site.outputs.size(); ++index) {
      registers_[site.outputs[index]] = call.result(index, std::move(stack_[index]));
    }
    stack_.clear();
  }

  [[gnu::noinline]] void call_function(const Site& site) {
    watch_.turn();
    try_backlog(site);
    size_t callee = cache_.index_of(read(site.inputs[0].place).as_str());
    std::vector<Value> arguments = take_all(std::span(site.inputs).subspan(1));
    registers_[site.outputs[0]] = run_function(cache_, watch_, callee, arguments);
  }

  [[gnu::noinline]] void call_group(const Site& site) {
    watch_.before_operator();
    at::RecordFunction record(at::RecordScope::FUNCTION);
    if (record.isActive()) [[unlikely]]
      record.before("torchscribe::" + site.label);
    c10::SmallVector<Value, 16> taken;
    for (Input input : site.inputs) taken.push_back(take(input));
    std::span inputs(taken.data(), taken.size());
    c10::SmallVector<Value, 4> outputs(site.outputs.size());
    std::span results(outputs.data(), outputs.size());
    const auto run_kernels = [&] {
      return site.native   ? site.native->run(inputs, results)
             : site.region ? site.region->run(cache_, inputs, results)
                           : site.group->run(inputs, results);
    };
    using enum Backlog::Verdict;
    const Backlog::Verdict verdict = backlog_ ? backlog_->take(*site.work, inputs, results) : Run;
    if (verdict == RunBody || (verdict == Run && !run_kernels())) {
      Frame(cache_, watch_, site.unfused->code(), inputs, verdict == RunBody ? backlog_ : nullptr).run(results);
    }
    for (size_t index = 0; index < outputs.size(); ++index) registers_[site.outputs[index]] = std::move(outputs[index]);
  }

  CodeCache& cache_;
  Watch& watch_;
  const Code& code_;
  Backlog* const backlog_;
  std::vector<Value> registers_;
  std::vector<c10::IValue> stack_;
  Value caught_, past_limit_;
  Profiler* profiler_ = Profiler::active();
  messages::OperatorWarnings& warnings_ = messages::OperatorWarnings::innermost();
};

Value run_function(CodeCache& cache, Watch& watch, size_t function, std::span<Value> arguments) {
  const Function& graph = cache.program().functions[function];
  if (arguments.size() != graph.parameters().size()) {
    raise_error(ErrorKind::TypeError, graph.name + "() was called with the wrong number of arguments");
  }
  CallDepth depth;
  at::RecordFunction record(at::RecordScope::FUNCTION);
  if (record.isActive()) [[unlikely]]
    record.before("torchscribe::" + graph.name);
  Value result;
  const Code& code = cache.code(function, arguments);
  const bool replays = code.replays && !Profiler::active() && !FusionObserver::is_listing();
  const std::unique_ptr<Backlog> backlog = replays ? Backlog::open(cache.habits()) : nullptr;
  try {
    Frame(cache, watch, code, arguments, backlog.get()).run({&result, 1});
  } catch (...) {
    if (backlog) backlog->launch();  // what came before the error has happened
    throw;
  }
  if (backlog) backlog->launch();
  return result;
}

}  // namespace

Value interpret(CodeCache& cache, size_t function, std::vector<Value> arguments) {
  std::optional<CycleCollector::Scope> cycles;
  if (!CycleCollector::is_active()) cycles.emplace();
  const Activity running(true);
  adapt_to_crowding();
  messages::OperatorWarnings warnings;
  modes::Savepoint modes;
  const size_t locks_held = locks::count_held();
  try {
    Value result = run_function(cache, Watch::of_this_thread(), function, arguments);
    warnings.pass_on({cache.program(), kNoLocation});
    return result;
  } catch (const Abort&) {
    modes.restore();
    locks::release_down_to(locks_held);
    throw;
  }
}

void run_within(CodeCache& cache, const Code& code, std::span<Value> arguments, std::span<Value> results) {
  Frame(cache, Watch::of_this_thread(), code, arguments).run(results);
}

void run_apart(const Code& code, std::span<Value> arguments, std::span<Value> results) {
  static auto* const empty = new CodeCache(
      std::make_shared<Program>(), std::make_shared<ModuleState>(std::vector<Slot>()), CodeCache::Use::Everyday);
  const Activity running(true);
  messages::OperatorWarnings warnings;
  run_within(*empty, code, arguments, results);
}

Value Closure::operator()(std::vector<Value> arguments) const {
  arguments.insert(arguments.end(), captures_.begin(), captures_.end());
  return interpret(*cache_, function_, std::move(arguments));
}

}  // namespace torchscribe
