// The runtime's entry: a program together with its module state.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/program.h"

namespace torchscribe {

struct Narrowing;
struct Suspension;

using Keywords = std::vector<std::pair<std::string, Value>>;

// Any number of threads may use one Executable at once. Nothing here needs Python's GIL.
class Executable {
 public:
  // Verifies the program and throws IrError if it is malformed. Each function is optimised when it first runs.
  static std::shared_ptr<Executable> create(Program program);
  virtual ~Executable() = default;

  // The generic program, as it was given. Its slots hold None: ask slot() or slots() for the state.
  virtual const Program& program() const = 0;

  // Binds the arguments as Python does and runs the method. Errors are those of values/error.h.
  virtual Value call(std::string_view method, std::vector<Value> arguments, Keywords keywords = {}) = 0;
  // Goes on from a `yield`, which gives `sent`, or raises `thrown` unless that is None. It uses the suspension up.
  // The result is the next one, or what the generator returns.
  virtual Value resume(Suspension& suspension, Value sent = {}, Value thrown = {}) = 0;

  virtual Value slot(size_t index) const = 0;
  virtual std::vector<Slot> slots() const = 0;
  // Setting a constant slot is allowed, and makes later calls optimise the program again.
  virtual void set_slot(size_t index, Value value) = 0;

  // The functions as they would run in this thread's present modes, for print_program(): for any arguments, or with
  // the method's own function specialised for these.
  virtual Program optimized() const = 0;
  virtual Program optimized_for(std::string_view method, std::vector<Value> arguments, Keywords keywords) const = 0;
};

// As nn.Module.train or, with no `mode`, nn.Module.eval of the root, with the modules' own versions of both.
void set_training(Executable& executable, std::optional<bool> mode);

// A copy in eval mode whose weights do not require grad. It shares no tensor or container with the original.
// `is_switched` says that the caller has seen to the mode.
std::shared_ptr<Executable> freeze(const Executable& original, bool is_switched, const Narrowing& narrowing);

// A deep copy of module state that keeps shared containers, tensors and storages shared.
std::vector<Slot> copy_slots(const std::vector<Slot>& slots);

}  // namespace torchscribe
