// _C.Program: an Executable as Python sees it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "api/state_lock.h"
#include "python/convert.h"
#include "runtime/executable.h"
#include "values/error.h"

namespace torchscribe::python {

class BoundProgram {
 public:
  explicit BoundProgram(std::shared_ptr<Executable> executable);

  Executable& executable() const { return *executable_; }
  py::object call(const std::string& method, const py::args& args, const py::kwargs& kwargs);
  void check_slot(size_t index) const;  // IndexError if there is none
  py::object slot(size_t index);
  void set_slot(size_t index, py::handle object);

  // Runs `body` while the state is up to date with Python's edits and no other thread can change its containers.
  void with_state(const std::function<void(Mirror&)>& body);

 private:
  std::shared_ptr<Executable> executable_;
  StateLock lock_;
  Mirror state_;   // the state's containers that Python refers to
  int depth_ = 0;  // of with_state(), which a host call may enter again
};

// Makes `error` Python's current exception.
void set_python_error(const ProgramError& error, Mirror& mirror);

// Points print, host calls and exceptions from Python kernels at this interpreter.
void install_host();

}  // namespace torchscribe::python
