// Conversion between Python objects and Values. Everything here needs the GIL.
#pragma once

#include <set>
#include <unordered_map>
#include <vector>

#include "python/bindings.h"
#include "values/value.h"

namespace torchscribe::python {

// _C.Symbol: stands for a Python object that a program knows only by name.
struct BoundSymbol {
  Value symbol;
};

// Keeps a Python object alive from code that may let go of it without holding the GIL.
std::shared_ptr<void> make_host(py::handle object);

// Converts both ways and remembers which container became which, so that identity and mutation carry across.
class Mirror {
 public:
  Value to_value(py::handle object);
  py::object to_python(const Value& value);
  // Never fails for what the exception holds, and to_python() gives the same exception back.
  Value exception_to_value(py::handle exception);

  void pull();  // takes over what Python has done to the containers, and forgets those that it has let go of
  void push();  // shows Python what the program has done to them
  // Forgets containers that `roots` do not reach.
  void keep_reachable(std::vector<Value> roots);
  // From now on a tensor that has a Python attribute of one of these names raises TypeError. The set must last.
  void refuse_tensor_attributes(const std::set<std::string>& names) { refused_ = names.empty() ? nullptr : &names; }
  bool empty() const { return links_.empty(); }

 private:
  struct Link {
    Value value;
    py::object object;
    uint64_t version = 0;  // the value's, when the two last agreed
    bool pulled = true;
  };

  Link& link(const Value& value, py::handle object);
  Link* find_link(PyObject* object);
  void unlink(PyObject* object);
  std::vector<PyObject*> linked_objects() const;  // a copy, since converting and releasing change the links

  Value tensor_to_value(py::handle tensor) const;
  Value other_to_value(py::handle object);
  Value instance_to_value(py::handle object, Kind kind, ClassRef cls);
  py::object instance_to_python(const Value& value);
  py::object symbol_to_python(const Value& value);
  std::vector<Value> read_items(py::handle object, Kind kind);
  void read(Link& link);
  void write(Link& link);

  std::unordered_map<PyObject*, Link> links_;
  std::unordered_map<const void*, PyObject*> objects_;  // by Value::identity()
  const std::set<std::string>* refused_ = nullptr;
};

}  // namespace torchscribe::python
