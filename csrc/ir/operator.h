// The operator table: primitives, and every operator of PyTorch's dispatcher, each with its effects.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "values/value.h"

namespace c10 {
struct FunctionSchema;
}

namespace torchscribe {

struct PointwiseRow;
struct Primitive;

// Everything that an operator depends on or changes, apart from its operands and results.
struct Effects {
  enum State : uint8_t {
    kNothing = 0,
    kTensors = 1,     // contents, sizes and autograd state of tensors that already exist
    kContainers = 2,  // lists, dicts, sets and objects that already exist
    kSlots = 4,       // module state
    kModes = 8,       // the grad, inference and autocast modes
    kRandom = 16,     // random generators
    kWorld = 32,      // output, and whatever else lies outside the program
    kThread = 64,     // Python's thread-local values, which only a call of Python changes
    kEverything = 127,
  };
  enum class Raises : uint8_t {
    Never,
    OnMisuse,  // on wrong types or shapes only
    OnValues,  // on some values, as indexing and division do
  };
  enum class Operands : uint8_t {
    Read,     // only their present values matter
    Aliased,  // a result may be, view or hold an operand
    Exposed,  // they may be written, kept, or told apart from equal copies
  };

  uint8_t reads = kNothing;
  uint8_t writes = kNothing;
  Raises raises = Raises::Never;
  Operands operands = Operands::Read;
  bool fresh = false;  // a result may be a new tensor, container or handle, with an identity of its own
};

// Operators that need the interpreter, which implements them.
enum class Intrinsic : uint8_t {
  None,
  Fused,
  Constant,
  Caught,
  Poll,
  Table,
  Print,
  Warn,
  FilterWarnings,
  EnterWarningScope,
  ExitWarningScope,
  IsLogged,
  Log,
  AcquireLock,
  ReleaseLock,
  ThreadValue,
  AsBuffer,
  WouldRegister,
  Setting,
  EnterDevice,
  ExitDevice,
  Synchronize,
  Clock,
  EnterTransform,
  ExitTransform,
  TransformLevel,
  SwapForwardGrad,
  StateGet,
  StateSet,
  Call,
  HostCall,
  Closure,
  Suspend,
  ManualSeed,
  DefaultGenerator,
  MakeGenerator,
  GeneratorState,
  SetGeneratorState,
  SeedGenerator,
  SwapAttentionBackends,
  IsPlainBackward,
  IsGradEnabled,
  SetGradEnabled,
  IsInferenceEnabled,
  EnterInference,
  ExitInference,
  IsAutocastEnabled,
  AutocastDtype,
  IsAutocastCacheEnabled,
  EnterAutocast,
  ExitAutocast,
  EnterRecordFunction,
  ExitRecordFunction,
  Grad,
  Backward,
  RegisterHook,
  Attach,
  Checkpoint,
};

// Exactly one of `primitive`, `intrinsic` and `schema` is set. Operators live for ever, so compare them by address.
struct Operator {
  static constexpr int kAny = -1;
  struct Argument {
    std::string name;
    std::optional<Value> default_value;
  };

  std::string name;  // "py::add", "aten::add.Tensor", "aten::relu"
  int min_inputs = 0;
  int max_inputs = 0;  // or kAny
  int outputs = 1;     // or kAny
  Effects effects;     // for any operands; passes ask effects_of(), which also looks at the node

  const Primitive* primitive = nullptr;
  Intrinsic intrinsic = Intrinsic::None;
  std::shared_ptr<const c10::FunctionSchema> schema;
  std::vector<Argument> arguments;  // of the dispatcher's schema
  const PointwiseRow* row = nullptr;

  // Some writes and draws happen only in training, as batch_norm's and dropout's. This is the argument that says so.
  std::optional<size_t> training_argument;

  bool is_dispatched() const { return schema != nullptr; }
  std::string_view name_space() const { return std::string_view(name).substr(0, name.find("::")); }
};

// Null if there is no such operator. Thread-safe.
const Operator* find_operator(std::string_view name);
// Throws IrError if there is no such operator.
const Operator& get_operator(std::string_view name);

}  // namespace torchscribe
