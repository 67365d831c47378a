// The errors of torchscribe's C++ API.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace torchscribe {

// A program cannot be saved, or a file cannot be loaded. what() gives the cause.
class __attribute__((visibility("default"))) ArchiveError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A program has raised. what() gives the Python traceback, the exception's class and its message.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  Error(const std::string& text, std::string python_class)
      : std::runtime_error(text), python_class_(std::move(python_class)) {}

  const std::string& python_class() const { return python_class_; }  // such as "builtins.IndexError"

 private:
  std::string python_class_;
};

// A call was ended through its stop token. what() shows the line that it had reached.
class __attribute__((visibility("default"))) Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace torchscribe
