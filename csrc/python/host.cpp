#include "python/host.h"

#include <torch/csrc/Exceptions.h>

#include <optional>

#include "system/forking.h"
#include "values/host.h"

namespace torchscribe::python {
namespace {

// The mirror of the innermost call on this thread.
thread_local Mirror* active_mirror = nullptr;

// Clears Python's current exception, and gives it in the form that a program can catch.
ProgramError take_python_error(Mirror& mirror) {
  const py::error_already_set error;
  if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
  return ProgramError(mirror.exception_to_value(error.value()));
}

// Runs Python code for a program, and turns its exception into one that the program can catch.
template <typename Body>
Value run_in_python(Body&& body) {
  const Activity waiting(false);
  const py::gil_scoped_acquire gil;
  Mirror own;  // a hook may run when no call is active
  Mirror& mirror = active_mirror ? *active_mirror : own;
  try {
    return body(mirror);
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  }
  throw take_python_error(mirror);
}

class PythonHost final : public Host {
 public:
  Value call(const Value& symbol, const Value& args, const Value& kwargs) const override {
    return run_in_python([&](Mirror& mirror) {
      mirror.push();
      py::object result;
      try {
        result = mirror.to_python(symbol)(*mirror.to_python(args), **mirror.to_python(kwargs));
      } catch (const py::error_already_set&) {
        mirror.pull();
        throw;
      }
      mirror.pull();
      return mirror.to_value(result);
    });
  }

  Value serve(const char* name, std::vector<Value> arguments) const override {
    return run_in_python([&](Mirror&) {
      Mirror copies;
      return copies.to_value(service(name)(*copies.to_python(Value::tuple(std::move(arguments)))));
    });
  }

  void add_hook(const Value& tensor, std::function<Value(Value)> hook) const override {
    const auto from_python = [hook = std::move(hook)](py::handle given) {
      Mirror own;
      Value gradient = own.to_value(given);
      try {
        const py::gil_scoped_release released;
        gradient = hook(std::move(gradient));
      } catch (const ProgramError& error) {
        set_python_error(error, active_mirror ? *active_mirror : own);
        throw py::error_already_set();
      }
      return own.to_python(gradient);
    };
    run_in_python([&](Mirror&) {
      Mirror().to_python(tensor).attr("register_hook")(py::cpp_function(from_python, py::name("hook")));
      return Value();
    });
  }

  void pass_to_engine(const ProgramError& error) const override {
    if (active_mirror) return;
    const py::gil_scoped_acquire gil;
    Mirror mirror;
    set_python_error(error, mirror);
    python_error raised;
    raised.persist();
    throw raised;
  }
};

// An exception of Python code that PyTorch ran for an operator: a hook, or a kernel registered from Python.
std::optional<ProgramError> translate_python_error() {
  const auto convert = [](auto& error) -> std::optional<ProgramError> {
    const py::gil_scoped_acquire gil;
    error.restore();
    if (!PyErr_Occurred()) return std::nullopt;
    Mirror own;
    return take_python_error(active_mirror ? *active_mirror : own);
  };
  try {
    throw;
  } catch (py::error_already_set& error) {
    return convert(error);
  } catch (python_error& error) {
    return convert(error);
  } catch (...) {
    return std::nullopt;
  }
}

// An exception, with the tracebacks of the compiled code on it and on those that led to it.
py::object with_tracebacks(const Value& error, Mirror& mirror) {
  constexpr int kLongestChain = 100;
  const py::object add_traceback = py::module_::import("torchscribe._objects").attr("add_traceback");
  std::optional<ProgramError> link(error);
  for (int length = 0; link && length < kLongestChain; ++length, link = link->earlier()) {
    const std::string traceback = link->format_traceback();
    if (!traceback.empty()) add_traceback(mirror.to_python(link->exception()), traceback);
  }
  return mirror.to_python(error);
}

}  // namespace

ActiveMirror::ActiveMirror(Mirror& mirror) : outer_(std::exchange(active_mirror, &mirror)) {}

ActiveMirror::~ActiveMirror() { active_mirror = outer_; }

py::object service(const char* name) {
  static py::handle module;  // never released, since statics outlive the interpreter
  if (!module) module = py::module_::import("torchscribe._services").release();
  return module.attr(name);
}

void set_python_error(const ProgramError& error, Mirror& mirror) {
  if (!PyExceptionInstance_Check(mirror.to_python(error.exception()).ptr())) {
    throw py::type_error(error.cls().full_name() + " is not an exception class, but the program raised it");
  }
  const py::object exception = with_tracebacks(error.exception(), mirror);
  const py::object context = py::reinterpret_steal<py::object>(PyException_GetContext(exception.ptr()));
  PyErr_SetObject(py::type::handle_of(exception).ptr(), exception.ptr());
  // That has made what the caller is handling its context, which is right only for the first of a chain.
  if (context) PyException_SetContext(exception.ptr(), context.inc_ref().ptr());
}

void install_host() {
  static const PythonHost host;
  Host::install(&host);
  set_error_translator(translate_python_error);
}

}  // namespace torchscribe::python
