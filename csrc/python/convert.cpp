#include "python/convert.h"

#include <ATen/core/Generator.h>
#include <pybind11/stl.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/autograd/python_variable.h>

#include <unordered_set>

#include "archive/containers.h"
#include "values/cycles.h"
#include "values/error.h"
#include "values/ivalue_conversion.h"

namespace torchscribe::python {
namespace {

constexpr size_t kCachedClasses = 1024;

py::object steal(PyObject* object) {
  if (!object) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

void check(int status) {
  if (status < 0) throw py::error_already_set();
}

py::object borrow(const std::shared_ptr<void>& host) {
  return py::reinterpret_borrow<py::object>(static_cast<PyObject*>(host.get()));
}

// Reflection is written in Python. Its module is never released, since statics outlive the interpreter.
py::object reflect(const char* function) {
  static py::handle module;
  if (!module) module = py::module_::import("torchscribe._objects").release();
  return module.attr(function);
}

py::object torch_attribute(std::string_view name) { return py::module_::import("torch").attr(py::str(name)); }

struct RecursionGuard {
  RecursionGuard() {
    if (Py_EnterRecursiveCall(" while passing a value to or from a compiled program")) throw py::error_already_set();
  }
  ~RecursionGuard() { Py_LeaveRecursiveCall(); }
};

ClassRef to_class(py::handle type) {
  static auto& cache = *new std::unordered_map<PyObject*, ClassRef>;
  if (auto found = cache.find(type.ptr()); found != cache.end()) return found->second;
  using Names = std::vector<std::string>;
  auto [module, qualname, mro, fields] =
      reflect("describe_class")(type).cast<std::tuple<std::string, std::string, Names, Names>>();
  auto cls = std::make_shared<const Class>(Class{module, qualname, mro, fields, make_host(type)});
  if (cache.size() >= kCachedClasses) cache.clear();
  return cache[type.ptr()] = cls;
}

py::object to_type(const ClassRef& cls) {
  if (cls->host) return borrow(cls->host);
  static auto& cache = *new std::unordered_map<ClassRef, py::object>;
  if (auto found = cache.find(cls); found != cache.end()) return found->second;
  py::object type = reflect("find_class")(cls->module, cls->qualname, cls->mro, cls->fields);
  if (cache.size() >= kCachedClasses) cache.clear();
  return cache[cls] = type;
}

int64_t to_int(PyObject* object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow)
    raise_past_limit(ErrorKind::OverflowError, "an int of a compiled program has 64 bits; this one does not fit");
  return value;
}

std::string to_utf8(py::handle text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (!data) throw py::error_already_set();
  return std::string(data, size);
}

// Reads the storage of a container, whatever methods its class overrides. A dict gives key, value, key, ...
std::vector<py::object> raw_items(PyObject* object, Kind kind) {
  std::vector<py::object> items;
  if (kind == Kind::Tuple || kind == Kind::List) {
    const Py_ssize_t size = Py_SIZE(object);
    for (Py_ssize_t i = 0; i < size; ++i) {
      items.push_back(py::reinterpret_borrow<py::object>(PySequence_Fast_GET_ITEM(object, i)));
    }
  } else if (kind != Kind::Object) {
    PyTypeObject& base = kind == Kind::Set ? PySet_Type : PyODict_Check(object) ? PyODict_Type : PyDict_Type;
    for (py::handle key : steal(base.tp_iter(object))) {
      items.push_back(py::reinterpret_borrow<py::object>(key));
      if (kind == Kind::Set) continue;
      PyObject* value = PyDict_GetItem(object, key.ptr());
      if (!value) throw py::key_error("a key of this dict has changed since it was inserted");
      items.push_back(py::reinterpret_borrow<py::object>(value));
    }
  }
  return items;
}

void set_raw_items(PyObject* object, Kind kind, const py::list& items) {
  if (kind == Kind::List) {
    check(PyList_SetSlice(object, 0, PY_SSIZE_T_MAX, items.ptr()));
  } else if (kind == Kind::Set) {
    check(PySet_Clear(object));
    for (py::handle item : items) check(PySet_Add(object, item.ptr()));
  } else if (kind == Kind::Dict) {
    const bool ordered = PyODict_Check(object);
    if (ordered) {
      py::handle(reinterpret_cast<PyObject*>(&PyODict_Type)).attr("clear")(py::handle(object));
    } else {
      PyDict_Clear(object);
    }
    for (size_t i = 0; i < items.size(); i += 2) {
      check((ordered ? PyODict_SetItem : PyDict_SetItem)(object, items[i].ptr(), items[i + 1].ptr()));
    }
  }
}

}  // namespace

std::shared_ptr<void> make_host(py::handle object) {
  return std::shared_ptr<void>(object.inc_ref().ptr(), [](void* held) {
    if (!Py_IsInitialized()) return;
    py::gil_scoped_acquire gil;
    Py_DECREF(static_cast<PyObject*>(held));
  });
}

Mirror::Link& Mirror::link(const Value& value, py::handle object) {
  objects_[value.identity()] = object.ptr();
  return links_[object.ptr()] = Link{value, py::reinterpret_borrow<py::object>(object), value.as_instance().version};
}

Mirror::Link* Mirror::find_link(PyObject* object) {
  const auto found = links_.find(object);
  return found == links_.end() ? nullptr : &found->second;
}

void Mirror::unlink(PyObject* object) {
  auto node = links_.extract(object);  // releasing it may run Python code, so the maps are put in order first
  if (node) objects_.erase(node.mapped().value.identity());
}

std::vector<PyObject*> Mirror::linked_objects() const {
  std::vector<PyObject*> objects;
  for (const auto& entry : links_) objects.push_back(entry.first);
  return objects;
}

Value Mirror::tensor_to_value(py::handle tensor) const {
  if (!refused_) return THPVariable_Unpack(tensor.ptr());
  for (const std::string& name : *refused_) {
    if (!py::hasattr(tensor, name.c_str())) continue;
    throw py::type_error("this tensor has the Python attribute `" + name +
                         "`, which the program looks for but cannot " + "read. Pass its value as an argument");
  }
  return THPVariable_Unpack(tensor.ptr());
}

Value Mirror::to_value(py::handle object) {
  PyObject* raw = object.ptr();
  if (THPVariable_CheckExact(raw)) return tensor_to_value(object);
  if (object.is_none()) return Value();
  if (PyBool_Check(raw)) return Value(raw == Py_True);
  if (PyLong_CheckExact(raw)) return Value(to_int(raw));
  if (PyFloat_CheckExact(raw)) return Value(PyFloat_AS_DOUBLE(raw));
  if (PyUnicode_CheckExact(raw)) return Value(to_utf8(object));
  if (const Link* known = find_link(raw)) {
    CycleCollector::note_shared(known->value);
    return known->value;
  }

  const RecursionGuard guard;
  if (PyTuple_CheckExact(raw)) return instance_to_value(object, Kind::Tuple, nullptr);
  if (PyList_CheckExact(raw)) return instance_to_value(object, Kind::List, nullptr);
  if (PyDict_CheckExact(raw)) return instance_to_value(object, Kind::Dict, nullptr);
  if (PySet_CheckExact(raw)) return instance_to_value(object, Kind::Set, nullptr);
  return other_to_value(object);
}

Value Mirror::other_to_value(py::handle object) {
  PyObject* raw = object.ptr();
  if (PyComplex_CheckExact(raw)) {
    return Value(std::complex<double>(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw)));
  }
  if (raw == Py_Ellipsis) return Value::ellipsis();
  if (PySlice_Check(raw)) {
    return Value::slice(to_value(object.attr("start")), to_value(object.attr("stop")), to_value(object.attr("step")));
  }
  if (THPDtype_Check(raw)) return Value(reinterpret_cast<THPDtype*>(raw)->scalar_type);
  if (THPDevice_Check(raw)) return Value(reinterpret_cast<THPDevice*>(raw)->device);
  if (PyType_Check(raw)) return Value(to_class(object));
  if (py::isinstance<BoundSymbol>(object)) return object.cast<const BoundSymbol&>().symbol;

  const py::handle type = py::type::handle_of(object);
  const auto form = reflect("form_of")(type).cast<std::string>();
  if (form == "tensor") return tensor_to_value(object);
  if (form == "generator") return wrap_generator(reinterpret_cast<THPGenerator*>(raw)->cdata);
  if (form == "torch constant") {
    const std::string name = py::str(object);
    if (auto constant = parse_torch_constant(name.substr(name.find('.') + 1))) return *constant;
    throw py::type_error("a compiled program cannot hold " + name);
  }
  if (form == "enum") {
    return Value::symbol(to_utf8(reflect("member_name")(object)), to_class(type), to_value(object.attr("_value_")),
                         make_host(object));
  }
  if (form == "symbol") return Value::symbol(to_utf8(reflect("symbol_name")(object)), nullptr, {}, make_host(object));
  return instance_to_value(object, parse_kind(form).value(), to_class(type));
}

std::vector<Value> Mirror::read_items(py::handle object, Kind kind) {
  std::vector<Value> items;
  for (const py::object& item : raw_items(object.ptr(), kind)) {
    const bool is_key = kind == Kind::Set || (kind == Kind::Dict && items.size() % 2 == 0);
    items.push_back(to_value(item));
    if (is_key && items.back().is(Kind::Object) && Py_TYPE(item.ptr())->tp_hash != PyBaseObject_Type.tp_hash) {
      throw py::type_error("a compiled program compares keys of class " + type_name(items.back()) +
                           " by identity, so it cannot hold one that defines __hash__");
    }
  }
  return items;
}

Value Mirror::instance_to_value(py::handle object, Kind kind, ClassRef cls) {
  Value value;
  if (kind == Kind::Tuple) {
    value = Value::tuple(read_items(object, kind), std::move(cls));
    // One of the items may have led back to this tuple.
    if (const Link* known = find_link(object.ptr())) return known->value;
  } else {
    value = make_empty(kind, std::move(cls));
  }
  try {
    read(link(value, object));
  } catch (...) {
    unlink(object.ptr());
    throw;
  }
  return value;
}

// Converts everything before it changes anything, so a failure leaves the value as it was.
void Mirror::read(Link& link) {
  const Kind kind = link.value.kind();
  Instance& instance = link.value.as_instance();
  std::vector<Value> items = kind == Kind::Tuple ? std::vector<Value>() : read_items(link.object, kind);
  if (instance.cls) {
    std::vector<std::pair<std::string, Value>> attributes;
    for (auto [name, attribute] : py::dict(reflect("read_attributes")(link.object))) {
      attributes.emplace_back(to_utf8(name), to_value(attribute));
    }
    instance.attributes = std::move(attributes);
  }
  if (kind != Kind::Tuple) set_flat_items(link.value, std::move(items));
  link.version = instance.version;
}

Value Mirror::exception_to_value(py::handle exception) {
  try {
    return to_value(exception);
  } catch (const std::exception&) {
    const Value value = make_exception(to_class(py::type::handle_of(exception)), {to_utf8(py::repr(exception))});
    link(value, exception).pulled = false;
    return value;
  }
}

py::object Mirror::to_python(const Value& value) {
  switch (value.kind()) {
    case Kind::Tensor: return steal(THPVariable_Wrap(value.as_tensor()));
    case Kind::None: return py::none();
    case Kind::Bool: return py::bool_(value.as_bool());
    case Kind::Int: return py::int_(value.as_int());
    case Kind::Float: return py::float_(value.as_float());
    case Kind::Complex: return steal(PyComplex_FromDoubles(value.as_complex().real(), value.as_complex().imag()));
    case Kind::Str: return py::str(value.as_str());
    case Kind::Ellipsis: return py::ellipsis();
    case Kind::Dtype:
    case Kind::Layout:
    case Kind::MemoryFormat: return torch_attribute(torch_name(value));
    case Kind::Device: return steal(THPDevice_New(value.as_device()));
    case Kind::Class: return to_type(value.as_class());
    case Kind::Symbol: return symbol_to_python(value);
    case Kind::Slice: {
      const RecursionGuard guard;
      const Slice& slice = value.as_slice();
      return steal(PySlice_New(to_python(slice.start).ptr(), to_python(slice.stop).ptr(), to_python(slice.step).ptr()));
    }
    case Kind::Opaque:
      if (auto generator = unwrap_generator(value)) return steal(THPGenerator_Wrap(*generator));
      throw py::type_error("a " + std::string(value.as_opaque().type_name()) + " cannot leave a compiled program");
    case Kind::Object: return reflect("unboxed")(instance_to_python(value));
    default: return instance_to_python(value);
  }
}

py::object Mirror::symbol_to_python(const Value& value) {
  const Symbol& symbol = value.as_symbol();
  if (symbol.host) return borrow(symbol.host);
  if (symbol.cls) {
    const RecursionGuard guard;
    return reflect("find_member")(to_type(symbol.cls), symbol.name, to_python(symbol.payload));
  }
  py::object found = reflect("find_symbol")(symbol.name);
  return found.is_none() ? py::cast(BoundSymbol{value}) : found;
}

py::object Mirror::instance_to_python(const Value& value) {
  const auto known = [&] {
    auto found = objects_.find(value.identity());
    return found == objects_.end() ? py::object() : py::reinterpret_borrow<py::object>(found->second);
  };
  if (py::object object = known()) return object;

  const RecursionGuard guard;
  const ClassRef& cls = value.as_instance().cls;
  py::object object;
  switch (value.kind()) {
    case Kind::Tuple: {
      const std::vector<Value>& items = value.as_tuple().items;
      object = py::tuple(items.size());
      for (size_t i = 0; i < items.size(); ++i) PyTuple_SET_ITEM(object.ptr(), i, to_python(items[i]).release().ptr());
      if (py::object earlier = known()) return earlier;  // one of the items led back to this tuple
      break;
    }
    case Kind::List: object = py::list(); break;
    case Kind::Dict: object = py::dict(); break;
    case Kind::Set: object = py::set(); break;
    default: object = py::none();
  }
  if (cls) object = reflect("new_instance")(to_type(cls), kind_name(value.kind()), object);
  // The empty tuple is one object in Python, and any number of values here.
  if (find_link(object.ptr())) return object;
  try {
    write(link(value, object));
  } catch (...) {
    unlink(object.ptr());
    throw;
  }
  return object;
}

void Mirror::write(Link& link) {
  const Instance& instance = link.value.as_instance();
  link.version = instance.version;
  if (!link.value.is(Kind::Tuple)) {
    py::list items;
    for (const Value& item : flat_items(link.value)) items.append(to_python(item));
    set_raw_items(link.object.ptr(), link.value.kind(), items);
  }
  if (instance.cls) {
    py::dict attributes;
    for (const auto& [name, attribute] : instance.attributes) attributes[py::str(name)] = to_python(attribute);
    reflect("write_attributes")(link.object, attributes);
  }
}

void Mirror::pull() {
  for (PyObject* object : linked_objects()) {
    Link* link = find_link(object);
    if (!link) continue;
    if (link->pulled) read(*link);
    // Python cannot change it again. An exception stays for the sake of its traceback.
    if (Py_REFCNT(object) == 1 && !is_exception(link->value)) unlink(object);
  }
}

void Mirror::push() {
  for (PyObject* object : linked_objects()) {
    if (Link* link = find_link(object); link && link->version != link->value.as_instance().version) write(*link);
  }
}

void Mirror::keep_reachable(std::vector<Value> roots) {
  std::unordered_set<const void*> reached;
  while (!roots.empty()) {
    const Value value = std::move(roots.back());
    roots.pop_back();
    if (!value.is_instance() || !reached.insert(value.identity()).second) continue;
    for (Value& item : flat_items(value)) roots.push_back(std::move(item));
    for (const auto& attribute : value.as_instance().attributes) roots.push_back(attribute.second);
  }
  for (PyObject* object : linked_objects()) {
    if (const Link* link = find_link(object); link && !reached.contains(link->value.identity())) unlink(object);
  }
}

}  // namespace torchscribe::python
