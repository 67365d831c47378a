// _C.Program and what is done with one: calling, freezing, saving and loading.
#include <pybind11/stl.h>

#include "archive/archive.h"
#include "archive/names.h"
#include "ir/link.h"
#include "ir/module_tree.h"
#include "ir/portable_path.h"
#include "ir/text.h"
#include "python/composition.h"
#include "python/host.h"
#include "runtime/arguments.h"
#include "runtime/frozen_weights.h"
#include "runtime/narrowing.h"
#include "runtime/profiler.h"
#include "runtime/suspension.h"
#include "values/narrow_weight.h"

namespace torchscribe::python {
namespace {

using ProgramRef = std::shared_ptr<BoundProgram>;

py::list describe_modules(const BoundProgram& program) {
  py::list modules;
  for (const ModuleInfo& module : program.executable().program().modules) {
    py::list children, attributes;
    for (const ModuleInfo::Child& child : module.children) children.append(py::make_tuple(child.name, child.module));
    for (const ModuleInfo::Attribute& attribute : module.attributes) {
      attributes.append(py::make_tuple(attribute.name, kRoleNames[static_cast<int>(attribute.role)], attribute.slot));
    }
    modules.append(
        py::make_tuple(module.class_name, children, attributes, module.baked, module.state_version, module.customs));
  }
  return modules;
}

// A default that the program knows only by name stays a Symbol, which is how it has to be passed back.
py::tuple describe_parameter(const Parameter& parameter) {
  const Value value = parameter.default_value.value_or(Value());
  const bool is_opaque = value.is(Kind::Symbol) && !value.as_symbol().cls;
  return py::make_tuple(parameter.name, kPassingNames[static_cast<int>(parameter.passing)],
                        parameter.default_value.has_value(),
                        is_opaque ? py::cast(BoundSymbol{value}) : Mirror().to_python(value));
}

py::dict describe_methods(const BoundProgram& bound) {
  const Program& program = bound.executable().program();
  py::dict methods;
  for (const Method& method : program.methods) {
    const Function& function = *program.find_function(method.function);
    py::list parameters, kinds, results;
    for (const Parameter& parameter : method.parameters) parameters.append(describe_parameter(parameter));
    for (VarId var : function.parameters()) kinds.append(function.variables[var].type.str());
    for (const Block& block : function.blocks) {
      const Terminator& end = block.terminator;
      if (end.kind == Terminator::Kind::Return) results.append(function.type_of(end.operands[0]).str());
    }
    methods[py::str(method.name)] = py::make_tuple(parameters, kinds, py::str("|").attr("join")(results));
  }
  return methods;
}

py::dict bind_methods(const ProgramRef& program) {
  py::dict methods;
  for (const Method& method : program->executable().program().methods) {
    const auto call = [program, name = method.name](const py::args& args, const py::kwargs& kwargs) {
      return program->call(name, args, kwargs);
    };
    methods[py::str(method.name)] = py::cpp_function(call, py::name(method.name.c_str()));
  }
  return methods;
}

bool is_absent(const BoundProgram& program, size_t index) {
  program.check_slot(index);
  return torchscribe::is_absent(program.executable().slot(index));
}

std::string print_everyday(Program program) {
  const std::vector<bool> everyday = find_everyday_functions(program);
  std::vector<Function> functions = std::exchange(program.functions, {});
  for (size_t index = 0; index < functions.size(); ++index) {
    if (everyday[index]) program.functions.push_back(std::move(functions[index]));
  }
  return print_program(program, Locations::Omit);
}

std::string graph_for(BoundProgram& program, const py::args& args, const py::kwargs& kwargs) {
  Mirror mirror;
  std::vector<Value> arguments;
  for (py::handle argument : args) arguments.push_back(mirror.to_value(argument));
  Keywords keywords;
  for (auto [name, argument] : kwargs) keywords.emplace_back(name.cast<std::string>(), mirror.to_value(argument));
  Program optimized;
  program.with_settings([&] { optimized = program.executable().optimized_for("forward", arguments, keywords); });
  return print_everyday(std::move(optimized));
}

py::list profile(const py::function& call) {
  Profiler profiler;
  call();
  py::list rows;
  for (const Profiler::Row& row : profiler.rows()) {
    rows.append(py::make_tuple(row.file, row.line, row.text, row.work, row.calls, row.seconds));
  }
  return rows;
}

ProgramRef frozen(BoundProgram& program, bool is_switched, const std::string& precision, std::set<size_t> spared) {
  const Narrowing narrowing{find_narrow_precision(precision).value_or(Precision::Float32), std::move(spared)};
  std::shared_ptr<Executable> copy;
  program.with_state([&](Mirror&) { copy = freeze(program.executable(), is_switched, narrowing); });
  return std::make_shared<BoundProgram>(std::move(copy));
}

// By slot, the operands of tensor::widen that follow the bytes.
std::map<int64_t, py::object> narrow_slots(BoundProgram& program) {
  std::map<int64_t, py::object> found;
  for (const auto& [slot, description] : find_narrow_slots(program.executable().program())) {
    found[slot] = Mirror().to_python(description);
  }
  return found;
}

py::object widen(py::handle operands) {
  const Value tuple = Mirror().to_value(operands);
  std::vector<const Value*> items;
  for (const Value& item : tuple.as_sequence().items) items.push_back(&item);
  if (items.size() != 5) throw py::value_error("widen takes the five operands of tensor::widen");
  return Mirror().to_python(NarrowWeight::from(Args(items.data(), items.size())).widen());
}

void save_to_path(BoundProgram& program, const std::string& path, const ExtraFiles& extra_files) {
  program.with_state([&](Mirror&) {
    const py::gil_scoped_release no_gil;
    save_archive(program.executable(), path, extra_files);
  });
}

void save_to_stream(BoundProgram& program, const py::function& write, const ExtraFiles& extra_files) {
  constexpr size_t kPiece = 16 << 20;  // the stream may keep what it is given, so it gets copies
  program.with_state([&](Mirror&) {
    write_archive(program.executable(), extra_files, [&](std::string_view bytes) {
      for (size_t at = 0; at < bytes.size(); at += kPiece) write(py::bytes(bytes.substr(at, kPiece)));
    });
  });
}

template <typename Load>
py::tuple load(Load&& read) {
  Archive archive;
  {
    const py::gil_scoped_release no_gil;
    archive = read();
  }
  py::dict extra_files;
  for (const auto& [name, content] : archive.extra_files) extra_files[py::str(name)] = py::bytes(content);
  return py::make_tuple(std::make_shared<BoundProgram>(std::move(archive.executable)), extra_files);
}

LoadOptions load_options(py::handle device, bool verify, bool map) {
  LoadOptions options{.verify = verify, .map = map};
  if (!device.is_none()) options.device = Mirror().to_value(device).as_device();
  return options;
}

void bind_errors(py::module_& module) {
  py::register_exception<IrError>(module, "IrError", PyExc_ValueError);
  static py::handle archive_error = py::exception<ArchiveError>(module, "ArchiveError", PyExc_RuntimeError).release();
  archive_error.attr("__module__") = "torchscribe";
  archive_error.attr("__doc__") = "A program cannot be saved, or a file cannot be loaded. The message gives the cause.";
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    Mirror mirror;
    try {
      std::rethrow_exception(thrown);
    } catch (const ArchiveError& error) {
      // Paths and the contents of damaged files need not be UTF-8.
      const py::object message = py::bytes(error.what()).attr("decode")("utf-8", "replace");
      PyErr_SetObject(archive_error.ptr(), message.ptr());
    } catch (const ProgramError& error) {
      set_python_error(error, mirror);
    } catch (const c10::Error&) {
      set_python_error(current_error(), mirror);
    }
  });
}

}  // namespace

void bind_program(py::module_& module) {
  bind_errors(module);
  install_host();

  py::class_<BoundSymbol>(module, "Symbol")
      .def(py::init([](std::string name, py::handle object) {
        return BoundSymbol{Value::symbol(std::move(name), nullptr, {}, make_host(object))};
      }))
      .def_property_readonly("name", [](const BoundSymbol& self) { return self.symbol.as_symbol().name; })
      .def("__repr__", [](const BoundSymbol& self) { return "<symbol " + self.symbol.as_symbol().name + ">"; });

  py::class_<BoundStream>(module, "Stream").def("resume", [](BoundStream& self, py::handle sent, py::handle thrown) {
    return self.program->resume(self, sent, thrown);
  });

  py::class_<BoundProgram, ProgramRef>(module, "Program")
      .def("methods", &bind_methods)
      .def("signatures", &describe_methods)
      .def("types", [](BoundProgram& self) { return Mirror().to_python(self.executable().program().types); })
      .def("modules", &describe_modules)
      .def("slot", &BoundProgram::slot)
      .def("set_slot", &BoundProgram::set_slot)
      .def("is_absent", &is_absent)
      .def("graph", [](BoundProgram& self) { return print_everyday(self.executable().program()); })
      .def("optimized_graph", [](BoundProgram& self) { return print_everyday(self.executable().optimized()); })
      .def("graph_for", &graph_for)
      .def("is_constant",
           [](BoundProgram& self, size_t index) { return self.executable().program().slots.at(index).constant; })
      .def("snapshot", [](BoundProgram& self) { return self.executable().program().snapshot; })
      .def("sealed",
           [](const ProgramRef& self) {
             seal_constants(self->executable().slots());
             return self;
           })
      .def("watch", &BoundProgram::watch)
      .def_property("obstacle", &BoundProgram::obstacle, &BoundProgram::set_obstacle)
      .def("slots_used", &slots_used)
      .def("may_stream",
           [](BoundProgram& self, const std::string& method) {
             const Program& program = self.executable().program();
             return may_stream(program, get_method(program, method));
           })
      .def("calls_python", &calls_python)
      .def("copy", &copy_program, py::arg("tensors"), py::arg("objects") = py::none())
      .def("narrow_slots", &narrow_slots)
      .def("freeze", &frozen)
      .def("save_to_path", &save_to_path)
      .def("save_to_stream", &save_to_stream);

  module.def("widen", &widen);
  module.def("profile", &profile);
  module.def("draws", [](const std::string& name) {
    const Operator* op = find_operator(name);
    return op && op->is_dispatched() && op->name_space() == "aten" && (op->effects.writes & Effects::kRandom);
  });
  module.def("portable_path", &portable_path);
  module.def("is_sealed", [](py::handle tensor) { return is_sealed(Mirror().to_value(tensor).as_tensor()); });
  module.def("seal", [](py::handle tensor) { seal(Mirror().to_value(tensor).as_tensor()); });
  module.def("load_path", [](const std::string& path, py::handle device, bool verify, bool map) {
    return load([&, options = load_options(device, verify, map)] { return load_archive(path, options); });
  });
  module.def("load_bytes", [](const py::bytes& bytes, py::handle device, bool verify) {
    const std::string_view view = bytes;
    return load([&, options = load_options(device, verify, false)] { return read_archive(view, options); });
  });
}

}  // namespace torchscribe::python
