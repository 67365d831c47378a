// Register bytecode: what the interpreter runs. It is immutable, so any number of threads can share it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "ir/program.h"
#include "runtime/fast_paths.h"

namespace torchscribe {

class DispatcherCall;
class FusedGroup;
class NativeLoop;
class RecordedRegion;
namespace replay {
struct Work;
}

namespace bytecode {

// A register if it is not negative. Otherwise its complement indexes Code::constants.
using Place = int32_t;
using Address = int32_t;  // index into Code::instructions
inline constexpr Address kNoHandler = -1;

// clang-format off
#define TORCHSCRIBE_OPCODES(X) \
  /* a = b op c, inline for the common kinds. Any other case runs the site's primitive. */ \
  X(Add) X(Subtract) X(Multiply) X(Divide) X(FloorDivide) X(Modulo) X(Less) X(LessEqual) X(Greater) X(GreaterEqual) \
  X(Equal) X(NotEqual) X(GetItem) X(Min) X(Max) X(And) X(Or) X(Xor) \
  X(Not)      /* a = not b */ \
  X(Length)   /* a = len(b) */ \
  X(Choose)   /* a = middle if b else c */ \
  X(SetItem)  /* b[middle] = c */ \
  \
  X(Primitive) X(Dispatch) X(Intrinsic) X(Call) X(Fused) /* run the site */ \
  X(Caught)   /* a = the exception that this call last unwound with */ \
  \
  X(Copy)     /* a = b */ \
  X(Move)     /* a = b, which is left None */ \
  X(Release)  /* a = None */ \
  X(Sweep)    /* release every register of Code::counted that is not in Code::survivors[a] */ \
  \
  X(Turn)     /* a turn of a loop begins, so look for a reason to stop */ \
  X(Loop)     /* the same for Code::loops[a]; its machine code may take over if b is set; c if it is counted */ \
  X(Jump)     /* go to b */ \
  X(Branch)   /* go to b if a is True, to c if it is False */ \
  X(Return)   /* return the site's inputs */ \
  X(Raise)    /* raise a */ \
  X(Unreachable)
// clang-format on

#define TORCHSCRIBE_ENUMERATOR(name) name,
enum class Opcode : uint8_t { TORCHSCRIBE_OPCODES(TORCHSCRIBE_ENUMERATOR) };

struct Instruction {
  Opcode opcode;
  int32_t a = 0, b = 0, c = 0;
  int32_t site = -1;  // index into Code::sites
  Place middle = 0;   // of three operands
};

struct Input {
  Place place;
  bool last_use = false;  // the register may be emptied
};

struct Code;

// The code of a group's body. Most never run, so each is assembled when it first does.
class Fallback {
 public:
  Fallback(const Node& group, bool replays)
      : body_(group.body), is_lowered_(group.region != nullptr), replays_(replays) {}

  const Code& code() const;

 private:
  std::shared_ptr<const Function> body_;
  bool is_lowered_, replays_;
  mutable std::once_flag once_;
  mutable std::shared_ptr<const Code> code_;
};

// All the operands of a node, and what was resolved for it in advance.
struct Site {
  const Operator* op = nullptr;
  std::vector<Input> inputs;
  std::vector<Place> outputs;
  FastPath fast_path = nullptr;
  std::shared_ptr<const DispatcherCall> dispatcher_call;
  std::shared_ptr<const FusedGroup> group;
  std::shared_ptr<const NativeKernel> native;    // in place of the group
  std::shared_ptr<const RecordedRegion> region;  // likewise
  std::shared_ptr<const Fallback> unfused;       // for when no kernel applies
  std::string label;                             // of a group, in profiles
  std::shared_ptr<const replay::Work> work;      // in code that replays, unless it has no use for a device
};

// What an error at an instruction needs.
struct Origin {
  LocationId location = kNoLocation;
  Address handler = kNoHandler;
  bool aborts = false;  // a loop with no ts::poll, whose handlers expect no error here
};

struct Code {
  std::vector<Instruction> instructions;
  std::vector<Origin> origins;  // one for each instruction
  std::vector<Site> sites;
  std::vector<Value> constants;
  int32_t registers = 0;                      // the parameters come first
  std::vector<Place> counted;                 // sorted: the registers that may hold a reference
  std::vector<std::vector<Place>> survivors;  // sorted: for each handler, the registers that it needs
  std::vector<std::shared_ptr<NativeLoop>> loops;
  bool replays = false;  // its CUDA work may go to a replay::Backlog
};

// Constant slots are read here, once.
Code assemble(const Function& function, std::span<const Slot> slots, bool replays = false);

}  // namespace bytecode
}  // namespace torchscribe
