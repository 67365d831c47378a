// Python exceptions in C++.
#pragma once

#include <torchscribe/error.h>

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "values/value.h"

namespace torchscribe {

// The classes that the runtime itself raises.
enum class ErrorKind {
  AssertionError,
  AttributeError,
  IndexError,
  KeyError,
  MemoryError,
  NotImplementedError,
  OverflowError,
  RecursionError,
  RuntimeError,
  TypeError,
  ValueError,
  ZeroDivisionError,
  LinAlgError,
  OutOfMemoryError,
};

// These classes have no host: the binding finds each by its module and name.
const ClassRef& error_class(ErrorKind kind);

Value make_exception(ClassRef cls, std::vector<Value> args);
bool is_exception(const Value& value);

// An exception on its way out of a primitive or a program.
class ProgramError : public std::exception {
 public:
  explicit ProgramError(Value exception);  // becomes a TypeError unless it is an exception
  ProgramError(ErrorKind kind, std::string_view message);

  const Value& exception() const { return exception_; }
  const Class& cls() const { return *exception_.as_object().cls; }
  std::string message() const;  // str(exception)

  std::optional<ProgramError> earlier() const;  // its cause, or else its context unless that is suppressed

  // Outermost call first. The interpreter fills it in, and it stays with the exception object.
  std::vector<TraceFrame>& traceback() const { return exception_.as_object().traceback; }
  std::string format_traceback() const;  // as Python prints it, less the last line; may be empty

  // The errors that led to it, then its traceback, then "ValueError: message".
  const char* what() const noexcept override;

 private:
  Value exception_;
  mutable std::string what_;
};

// The same on its way out of the autograd engine, whose caller may be a program or the user's own C++.
struct EngineError : Error {
  explicit EngineError(const ProgramError& error) : Error(error.what(), error.cls().full_name()), original(error) {}

  ProgramError original;
};

[[noreturn]] void raise_error(ErrorKind kind, std::string_view message);
// Where eager would carry on. The program's cleanup runs, but the call fails even if a handler catches the error.
[[noreturn]] void raise_past_limit(ErrorKind kind, std::string_view message);
bool is_past_limit(const ProgramError& error);

// Inside a catch block: the exception being handled, with the class and message that eager PyTorch
// would give it.
ProgramError current_error();

// Lets the binding convert what only it understands: an error from Python code that PyTorch called,
// such as a hook. It runs inside a catch block, and gives nullopt for any other exception.
using ErrorTranslator = std::optional<ProgramError> (*)();
void set_error_translator(ErrorTranslator translator);

}  // namespace torchscribe
