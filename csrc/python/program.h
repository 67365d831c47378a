// _C.Program: an Executable as Python sees it.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "api/state_lock.h"
#include "python/convert.h"
#include "runtime/executable.h"
#include "values/error.h"

namespace torchscribe::python {

class BoundProgram;

// _C.Stream: a generator of a program, between two of its items.
struct BoundStream {
  ~BoundStream();

  std::shared_ptr<BoundProgram> program;
  Value state;    // a Suspension, or None
  Mirror mirror;  // its variables that Python refers to, unless the program's state has a mirror
};

class BoundProgram : public std::enable_shared_from_this<BoundProgram> {
 public:
  explicit BoundProgram(std::shared_ptr<Executable> executable);

  Executable& executable() const { return *executable_; }
  py::object call(const std::string& method, const py::args& args, const py::kwargs& kwargs);
  // Gives (whether the generator has ended, its item or its result).
  py::tuple resume(BoundStream& stream, py::handle sent, py::handle thrown);
  void forget(const BoundStream& stream) { streams_.erase(&stream); }
  void check_slot(size_t index) const;  // IndexError if there is none
  py::object slot(size_t index);
  void set_slot(size_t index, py::handle object);

  // Runs `body` while the state is up to date with Python's edits and no other thread can change its containers.
  void with_state(const std::function<void(Mirror&)>& body, Mirror* otherwise = nullptr);
  // Runs `body` while the runtime knows the settings of PyTorch's that only Python can read.
  void with_settings(const std::function<void()>& body) const;

  // Each entry is (dict, key, value). Once a dict has another value, `on_change(program)` runs before the state is
  // used.
  void watch(const py::list& entries, const py::object& on_change);
  // Unless it is empty, calls raise a RuntimeError with this message.
  void set_obstacle(std::string message) { obstacle_ = std::move(message); }
  const std::string& obstacle() const { return obstacle_; }

 private:
  void catch_up();
  py::object open_stream(Value suspension, Mirror& mirror);

  StateLock lock_;
  std::shared_ptr<Executable> executable_;
  std::vector<std::string> settings_;
  std::vector<py::tuple> watched_;
  py::object on_change_;
  std::string obstacle_;
  Mirror state_;  // the state's containers that Python refers to
  std::set<const BoundStream*> streams_;
  int depth_ = 0;  // of with_state(), which a host call may enter again
};

}  // namespace torchscribe::python
