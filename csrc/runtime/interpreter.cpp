#include "runtime/interpreter.h"

#include <ATen/record_function.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <functional>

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
  Frame(CodeCache& cache, Watch& watch, const Code& code, std::span<Value> arguments)
      : cache_(cache), watch_(watch), code_(code), registers_(code.registers) {
    std::ranges::move(arguments, registers_.begin());
  }
  Frame(const Frame&) = delete;
  ~Frame() {
    if (profiler_) profiler_->pause();
  }

  void run(std::span<Value> results) {
    for (Address address = 0;;) {
      try {
        return profiler_ ? execute<true>(address, results) : execute<false>(address, results);
      } catch (const Abort& abort) {
        add_to_traceback(abort, address);
        throw;
      } catch (const std::exception&) {
        address = unwind(address);
      }
    }
  }

 private:
  // Leaves `address` at the instruction that threw.
  template <bool kProfiles>
  [[gnu::flatten, gnu::noinline]] void execute(Address& address, std::span<Value> results) {
    Value* const registers = registers_.data();
    const Value* const constants = code_.constants.data();
    const Instruction* const instructions = code_.instructions.data();
    auto at = [&](Place place) -> const Value& { return place >= 0 ? registers[place] : constants[~place]; };

    for (Address next = address;;) {
      address = next;
      const Instruction& in = instructions[next++];
      if (kProfiles) profiler_->begin(cache_.program(), code_, address);
      auto try_inline = [&](auto operation) {
        if (C10_UNLIKELY(!operation(at(in.b), at(in.c), registers[in.a]))) call_primitive(code_.sites[in.site]);
      };
      switch (in.opcode) {
        case Opcode::Add:
          if (C10_UNLIKELY(!inlined::Add()(at(in.b), at(in.c), registers[in.a]))) add(code_.sites[in.site]);
          break;
        case Opcode::Subtract: try_inline(inlined::Subtract()); break;
        case Opcode::Multiply: try_inline(inlined::Multiply()); break;
        case Opcode::Divide: try_inline(inlined::Divide()); break;
        case Opcode::FloorDivide: try_inline(inlined::DivideIntegers<std::divides<>>()); break;
        case Opcode::Modulo: try_inline(inlined::DivideIntegers<std::modulus<>>()); break;
        case Opcode::Less: try_inline(inlined::Compare<std::less<>>()); break;
        case Opcode::LessEqual: try_inline(inlined::Compare<std::less_equal<>>()); break;
        case Opcode::Greater: try_inline(inlined::Compare<std::greater<>>()); break;
        case Opcode::GreaterEqual: try_inline(inlined::Compare<std::greater_equal<>>()); break;
        case Opcode::Equal: try_inline(inlined::Compare<std::equal_to<>>()); break;
        case Opcode::NotEqual: try_inline(inlined::Compare<std::not_equal_to<>>()); break;
        case Opcode::GetItem: try_inline(inlined::GetItem()); break;
        case Opcode::Min: try_inline(inlined::Extreme<std::less<>>()); break;
        case Opcode::Max: try_inline(inlined::Extreme<std::greater<>>()); break;
        case Opcode::And: try_inline(inlined::Bitwise<std::bit_and<>>()); break;
        case Opcode::Or: try_inline(inlined::Bitwise<std::bit_or<>>()); break;
        case Opcode::Xor: try_inline(inlined::Bitwise<std::bit_xor<>>()); break;
        case Opcode::Not: try_inline(inlined::Not()); break;
        case Opcode::Length: try_inline(inlined::Length()); break;
        case Opcode::Choose: try_inline(inlined::Choose{at(in.middle)}); break;
        case Opcode::SetItem:
          if (C10_UNLIKELY(!inlined::set_item(at(in.b), at(in.middle), at(in.c)))) call_primitive(code_.sites[in.site]);
          break;

        case Opcode::Primitive: call_primitive(code_.sites[in.site]), pass_on_warnings(address); break;
        case Opcode::Dispatch: call_dispatcher(code_.sites[in.site]), pass_on_warnings(address); break;
        case Opcode::Intrinsic: call_intrinsic(code_.sites[in.site], address); break;
        case Opcode::Call: call_function(code_.sites[in.site]); break;
        case Opcode::Fused: call_group(code_.sites[in.site]), pass_on_warnings(address); break;
        case Opcode::Caught: registers[in.a] = caught_; break;

        case Opcode::Copy: inlined::store(registers[in.a], at(in.b)); break;
        case Opcode::Move: registers[in.a] = std::move(registers[in.b]); break;
        case Opcode::Release: registers[in.a] = Value(); break;
        case Opcode::Sweep: sweep(code_.survivors[in.a]); break;

        case Opcode::Turn: watch_.turn(); break;
        case Opcode::Loop: {
          const NativeLoop& loop = *code_.loops[in.a];
          watch_.turn();
          loop.warm();
          if (in.b && loop.is_hot()) next = run_natively(loop, address);
          break;
        }
        case Opcode::Jump: next = in.b; break;
        case Opcode::Branch: next = at(in.a).as_bool() ? in.b : in.c; break;
        case Opcode::Return:
          for (size_t index = 0; index < results.size(); ++index) {
            results[index] = at(code_.sites[in.site].inputs[index].place);
          }
          return;
        case Opcode::Raise: throw ProgramError(at(in.a));
        case Opcode::Unreachable: raise_error(ErrorKind::RuntimeError, "reached code that was compiled as unreachable");
        default: __builtin_unreachable();
      }
    }
  }

  [[gnu::noinline]] Address run_natively(const NativeLoop& loop, Address& address) {
    std::exception_ptr interruption;
    address = loop.run(code_, registers_.data(), interruption);
    if (interruption) std::rethrow_exception(interruption);
    watch_.before_primitive();
    return address;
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
    const Address handler = code_.origins[address].handler;
    if (handler == bytecode::kNoHandler) throw error;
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

  [[gnu::noinline]] void call_primitive(const Site& site) {
    watch_.before_primitive();
    if (try_fast_path(site)) return;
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
    call_with_borrowed(site, [&](Args arguments) {
      return run_intrinsic(site.op->intrinsic, arguments, cache_, code_.origins[address].location);
    });
  }

  [[gnu::noinline]] void call_dispatcher(const Site& site) {
    watch_.before_operator();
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
    const bool ran = site.native   ? site.native->run(inputs, results)
                     : site.region ? site.region->run(cache_, inputs, results)
                                   : site.group->run(inputs, results);
    if (!ran) Frame(cache_, watch_, site.unfused->code(), inputs).run(results);
    for (size_t index = 0; index < outputs.size(); ++index) registers_[site.outputs[index]] = std::move(outputs[index]);
  }

  CodeCache& cache_;
  Watch& watch_;
  const Code& code_;
  std::vector<Value> registers_;
  std::vector<c10::IValue> stack_;
  Value caught_;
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
  Frame(cache, watch, code, arguments).run({&result, 1});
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
