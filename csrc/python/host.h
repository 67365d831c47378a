// What a running program asks of this interpreter.
#pragma once

#include "python/convert.h"
#include "values/error.h"

namespace torchscribe::python {

// While it lives, what this thread's programs pass to Python and get back goes through `mirror`.
class ActiveMirror {
 public:
  explicit ActiveMirror(Mirror& mirror);
  ActiveMirror(const ActiveMirror&) = delete;
  ~ActiveMirror();

 private:
  Mirror* outer_;
};

py::object service(const char* name);  // a function of torchscribe._services

// Makes `error` Python's current exception.
void set_python_error(const ProgramError& error, Mirror& mirror);

void install_host();

}  // namespace torchscribe::python
