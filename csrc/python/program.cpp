#include "python/program.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/Exceptions.h>

#include <optional>

namespace torchscribe::python {
namespace {

// The mirror of the innermost call on this thread.
thread_local Mirror* active_mirror = nullptr;

// Holds back the warnings of a call until the GIL is held again.
class WarningBuffer : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { warnings_.push_back(warning); }

  void replay() const {
    for (const c10::Warning& warning : warnings_) {
      const bool deprecation = std::holds_alternative<c10::DeprecationWarning>(warning.type());
      if (PyErr_WarnEx(deprecation ? PyExc_DeprecationWarning : PyExc_UserWarning, warning.msg().c_str(), 1) < 0) {
        throw py::error_already_set();
      }
    }
  }

 private:
  std::vector<c10::Warning> warnings_;
};

py::object call_through(Mirror& mirror, Executable& executable, const std::string& method, const py::args& args,
                        const py::kwargs& kwargs) {
  std::vector<Value> arguments;
  arguments.reserve(args.size());
  for (py::handle argument : args) arguments.push_back(mirror.to_value(argument));
  Keywords keywords;
  for (auto [name, argument] : kwargs) keywords.emplace_back(name.cast<std::string>(), mirror.to_value(argument));

  Value result;
  std::optional<ProgramError> error;
  WarningBuffer warnings;
  {
    const auto restore =
        c10::make_scope_exit([outer = std::exchange(active_mirror, &mirror)] { active_mirror = outer; });
    const c10::WarningUtils::WarningHandlerGuard handler(&warnings);
    const py::gil_scoped_release no_gil;
    try {
      result = executable.call(method, std::move(arguments), std::move(keywords));
    } catch (const std::exception&) {
      error = current_error();
    }
  }
  mirror.push();
  warnings.replay();
  if (!error) return mirror.to_python(result);
  set_python_error(*error, mirror);
  throw py::error_already_set();
}

// Clears Python's current exception, and gives it in the form that a program can catch.
ProgramError take_python_error(Mirror& mirror) {
  const py::error_already_set error;
  if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
  return ProgramError(mirror.exception_to_value(error.value()));
}

// Runs Python code for a program, and turns its exception into one that the program can catch.
template <typename Body>
Value run_in_python(Body&& body) {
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

Value host_call(const Value& symbol, const Value& args, const Value& kwargs) {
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

void print(const std::string& text) {
  run_in_python([&](Mirror&) {
    py::print(text, py::arg("end") = "");
    return Value();
  });
}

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

}  // namespace

BoundProgram::BoundProgram(std::shared_ptr<Executable> executable)
    : executable_(std::move(executable)), lock_(*executable_) {}

void BoundProgram::with_state(const std::function<void(Mirror&)>& body) {
  if (!lock_.needed()) {
    Mirror mirror;
    return body(mirror);
  }
  std::unique_lock lock(lock_.mutex(), std::try_to_lock);
  if (!lock) {
    const py::gil_scoped_release no_gil;  // the holder needs it to finish
    lock = lock_.wait_for_turn();
  }
  state_.pull();
  ++depth_;
  const auto leave = c10::make_scope_exit([&] {
    if (--depth_ > 0 || state_.empty()) return;
    std::vector<Value> roots;
    for (Slot& slot : executable_->slots()) roots.push_back(std::move(slot.value));
    state_.keep_reachable(std::move(roots));
  });
  body(state_);
}

py::object BoundProgram::call(const std::string& method, const py::args& args, const py::kwargs& kwargs) {
  py::object result;
  const auto body = [&](Mirror& mirror) { result = call_through(mirror, *executable_, method, args, kwargs); };
  with_state(std::cref(body));
  return result;
}

void BoundProgram::check_slot(size_t index) const {
  if (index >= executable_->program().slots.size()) throw py::index_error("the program has no such state slot");
}

py::object BoundProgram::slot(size_t index) {
  check_slot(index);
  const Value value = executable_->slot(index);
  if (!value.is_instance()) return Mirror().to_python(value);
  lock_.admit(value);  // the code may never read it, but Python's edits must last
  py::object object;
  with_state([&](Mirror& mirror) { object = mirror.to_python(executable_->slot(index)); });
  return object;
}

void BoundProgram::set_slot(size_t index, py::handle object) {
  check_slot(index);
  const Value value = Mirror().to_value(object);
  if (!value.is_instance()) return executable_->set_slot(index, value);
  lock_.admit(value);
  with_state([&](Mirror& mirror) { executable_->set_slot(index, mirror.to_value(object)); });
}

void set_python_error(const ProgramError& error, Mirror& mirror) {
  const py::object exception = mirror.to_python(error.exception());
  if (!PyExceptionInstance_Check(exception.ptr())) {
    throw py::type_error(error.cls().full_name() + " is not an exception class, but the program raised it");
  }
  if (const std::string traceback = error.format_traceback(); !traceback.empty()) {
    py::module_::import("torchscribe._objects").attr("add_traceback")(exception, traceback);
  }
  PyErr_SetObject(py::type::handle_of(exception).ptr(), exception.ptr());
}

void install_host() {
  set_host({print, host_call});
  set_error_translator(translate_python_error);
}

}  // namespace torchscribe::python
