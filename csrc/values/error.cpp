#include "values/error.h"

#include <c10/util/Exception.h>

#include <array>
#include <stdexcept>

#include "values/internal.h"
#include "values/unicode.h"

namespace torchscribe {
using namespace values;
namespace {

std::atomic<ErrorTranslator> installed_translator{nullptr};

ClassRef exception_class(std::string module, std::string name, std::string_view builtin_base = {}) {
  std::vector<std::string> mro = {concat(module, ".", name)};
  if (!builtin_base.empty()) mro.push_back(concat("builtins.", builtin_base));
  mro.insert(mro.end(), {"builtins.Exception", "builtins.BaseException", "builtins.object"});
  return std::make_shared<Class>(Class{std::move(module), std::move(name), std::move(mro)});
}

// Carets under the part of a source line that failed, unless that is all of it.
std::string underline(const TraceFrame& frame, int64_t indent, int64_t length) {
  int64_t start = frame.column - indent;
  int64_t end = std::min(frame.end_column - indent, length);
  if (start < 0 || end <= start || end - start == length) return "";
  return concat("    ", std::string(start, ' '), std::string(end - start, '^'), "\n");
}

std::string format_frame(const TraceFrame& frame) {
  std::string text = concat("  File \"", frame.file, "\", line ", frame.line, ", in ", frame.function, "\n");
  size_t first = frame.text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos) return text;
  std::string source = frame.text.substr(first, frame.text.find_last_not_of(" \t\r\n") + 1 - first);
  return concat(text, "    ", source, "\n", underline(frame, first, source.size()));
}

std::string report(const ProgramError& error) {
  const Class& cls = error.cls();
  const std::string detail = error.message();
  return concat(error.format_traceback(), cls.module == "builtins" ? cls.qualname : cls.full_name(),
                detail.empty() ? "" : ": ", detail);
}

}  // namespace

const ClassRef& error_class(ErrorKind kind) {
  // In the order of ErrorKind.
  static const std::array classes = {
      exception_class("builtins", "AssertionError"),
      exception_class("builtins", "AttributeError"),
      exception_class("builtins", "IndexError", "LookupError"),
      exception_class("builtins", "KeyError", "LookupError"),
      exception_class("builtins", "MemoryError"),
      exception_class("builtins", "NotImplementedError", "RuntimeError"),
      exception_class("builtins", "OverflowError", "ArithmeticError"),
      exception_class("builtins", "RecursionError", "RuntimeError"),
      exception_class("builtins", "RuntimeError"),
      exception_class("builtins", "TypeError"),
      exception_class("builtins", "ValueError"),
      exception_class("builtins", "ZeroDivisionError", "ArithmeticError"),
      exception_class("torch._C", "_LinAlgError", "RuntimeError"),
      exception_class("torch", "OutOfMemoryError", "RuntimeError"),
  };
  static_assert(classes.size() == static_cast<size_t>(OutOfMemoryError) + 1);
  return classes[static_cast<size_t>(kind)];
}

Value make_exception(ClassRef cls, std::vector<Value> args) {
  Value exception = Value::object(std::move(cls));
  exception.as_object().set_attribute("args", Value::tuple(std::move(args)));
  return exception;
}

bool is_exception(const Value& value) { return value.is(Kind::Object) && has_base(value, "builtins.BaseException"); }

ProgramError::ProgramError(Value exception) : exception_(std::move(exception)) {
  if (!is_exception(exception_)) {
    exception_ = make_exception(error_class(TypeError), {"exceptions must derive from BaseException"});
  }
}

ProgramError::ProgramError(ErrorKind kind, std::string_view message)
    : exception_(make_exception(error_class(kind), {unicode::replace_invalid(message)})) {}

std::string ProgramError::message() const { return str(exception_); }

std::optional<ProgramError> ProgramError::earlier() const {
  const Object& error = exception_.as_object();
  const Value* is_suppressed = error.find_attribute("__suppress_context__");
  const Value* found = error.find_attribute(is_suppressed && truth(*is_suppressed) ? "__cause__" : "__context__");
  return found && is_exception(*found) ? std::optional(ProgramError(*found)) : std::nullopt;
}

std::string ProgramError::format_traceback() const {
  constexpr int64_t kRepeatsShown = 3;
  if (traceback().empty()) return "";
  std::string text = "Traceback (most recent call last):\n";
  const std::vector<TraceFrame>& frames = traceback();
  for (size_t i = 0; i < frames.size();) {
    std::string entry = format_frame(frames[i]);
    int64_t repeats = 0;
    for (; i < frames.size() && format_frame(frames[i]) == entry; ++i) {
      if (++repeats <= kRepeatsShown) text += entry;
    }
    if (repeats > kRepeatsShown)
      text += concat("  [Previous line repeated ", repeats - kRepeatsShown, " more times]\n");
  }
  return text;
}

const char* ProgramError::what() const noexcept {
  try {
    constexpr int kLongestChain = 10;
    std::string text = report(*this);
    std::optional<ProgramError> link = earlier();
    for (int length = 1; link && length < kLongestChain; ++length, link = link->earlier()) {
      text = concat(report(*link), "\n\nThat led to the following exception:\n\n", text);
    }
    // Earlier callers may still hold the pointer.
    if (text != what_) what_ = std::move(text);
    return what_.c_str();
  } catch (...) {
    return cls().qualname.c_str();
  }
}

void raise_error(ErrorKind kind, std::string_view message) { throw ProgramError(kind, message); }

// An attribute, so that compiled code can set it too, and it survives a way through Python or the autograd engine.
constexpr const char* kPastLimit = "_is_past_limit";

void raise_past_limit(ErrorKind kind, std::string_view message) {
  const ProgramError error(kind, message);
  error.exception().as_object().set_attribute(kPastLimit, true);
  throw error;
}

bool is_past_limit(const ProgramError& error) { return error.exception().as_object().find_attribute(kPastLimit); }

void set_error_translator(ErrorTranslator translator) { installed_translator = translator; }

ProgramError current_error() {
  try {
    throw;
  } catch (const ProgramError& error) {
    return error;
  } catch (const EngineError& error) {
    return error.original;
  } catch (const c10::IndexError& error) {
    return {IndexError, error.what_without_backtrace()};
  } catch (const c10::ValueError& error) {
    return {ValueError, error.what_without_backtrace()};
  } catch (const c10::TypeError& error) {
    return {TypeError, error.what_without_backtrace()};
  } catch (const c10::NotImplementedError& error) {
    return {NotImplementedError, error.what_without_backtrace()};
  } catch (const c10::LinAlgError& error) {
    return {LinAlgError, error.what_without_backtrace()};
  } catch (const c10::OutOfMemoryError& error) {
    return {OutOfMemoryError, error.what_without_backtrace()};
  } catch (const c10::Error& error) {
    return {RuntimeError, error.what_without_backtrace()};
  } catch (const std::bad_alloc&) {
    return {MemoryError, "out of memory"};
  } catch (const std::length_error&) {
    return {MemoryError, "out of memory"};
  } catch (const std::exception& error) {
    if (ErrorTranslator translate = installed_translator) {
      if (std::optional<ProgramError> translated = translate()) return *translated;
    }
    return {RuntimeError, error.what()};
  } catch (...) {
    return {RuntimeError, "unknown C++ exception"};
  }
}

namespace values {
namespace {

constexpr int kMaxValueDepth = 500;
thread_local int value_depth = 0;

}  // namespace

DepthGuard::DepthGuard(std::string_view activity) {
  if (value_depth == kMaxValueDepth) fail(RecursionError, "maximum recursion depth exceeded ", activity);
  ++value_depth;
}

DepthGuard::~DepthGuard() { --value_depth; }

void fail_int_overflow() {
  fail_past_limit(OverflowError, "the result does not fit in 64 bits, the size of a compiled int");
}

void fail_missing_key(const Value& key) { throw ProgramError(make_exception(error_class(KeyError), {key})); }

}  // namespace values
}  // namespace torchscribe
