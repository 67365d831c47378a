#include "python/program.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/util/ScopeExit.h>

#include <optional>

#include "python/host.h"
#include "runtime/settings.h"
#include "runtime/suspension.h"

namespace torchscribe::python {
namespace {

// PyTorch keeps it in a TorchFunctionMode. Raises for any other such mode, which would not see the program's calls.
Value default_device() {
  using at::impl::PythonTorchFunctionTLS;
  const bool has_mode = PythonTorchFunctionTLS::stack_len() > 0 && at::impl::torch_function_mode_enabled();
  return has_mode ? Mirror().to_value(service("default_device")()) : Value();
}

std::vector<std::string> settings_of_python(const Program& program) {
  std::set<std::string> names;
  for (const Function& function : program.functions) {
    for (const Setting& setting : settings::find_steady(function)) {
      if (settings::needs_python(setting.name)) names.insert(setting.name);
    }
  }
  return {names.begin(), names.end()};
}

// Runs the program without the GIL, and then shows Python what it has done.
template <typename Run>
Value run_through(Mirror& mirror, Run&& run) {
  Value result;
  std::optional<ProgramError> error;
  {
    const ActiveMirror active(mirror);
    const py::gil_scoped_release no_gil;
    try {
      result = run();
    } catch (const std::exception&) {
      error = current_error();
    }
  }
  mirror.push();
  if (!error) return result;
  set_python_error(*error, mirror);
  throw py::error_already_set();
}

std::vector<Value> variables_of(const BoundStream& stream) {
  return stream.state.is_none() ? std::vector<Value>() : as_suspension(stream.state)->variables;
}

}  // namespace

BoundStream::~BoundStream() { program->forget(*this); }

BoundProgram::BoundProgram(std::shared_ptr<Executable> executable)
    : lock_(*executable), executable_(std::move(executable)), settings_(settings_of_python(executable_->program())) {
  state_.refuse_tensor_attributes(executable_->program().missing_attributes);
}

void BoundProgram::with_settings(const std::function<void()>& body) const {
  for (const std::string& name : settings_) {
    const py::object value = service("read_setting")(name);
    if (!value.is_none()) settings::publish(name, Mirror().to_value(value));
  }
  const Value outer = settings::swap_default_device(default_device());
  const auto restore = c10::make_scope_exit([&] { settings::swap_default_device(outer); });
  body();
}

void BoundProgram::watch(const py::list& entries, const py::object& on_change) {
  watched_.clear();
  for (py::handle entry : entries) watched_.push_back(entry.cast<py::tuple>());
  on_change_ = on_change;
}

void BoundProgram::catch_up() {
  const auto holds = [](const py::tuple& entry) {
    const auto part = [&](int index) { return PyTuple_GET_ITEM(entry.ptr(), index); };
    return PyDict_GetItem(part(0), part(1)) == part(2);
  };
  if (std::ranges::all_of(watched_, holds)) return;
  watched_.clear();
  const py::object react = on_change_;  // which may set another
  react(py::cast(this));
}

void BoundProgram::with_state(const std::function<void(Mirror&)>& body, Mirror* otherwise) {
  catch_up();
  const StateLock::Turn turn(lock_, [](const std::function<void()>& until_locked) {
    const py::gil_scoped_release no_gil;  // the holder needs it to finish
    until_locked();
  });
  if (!turn.is_exclusive() && otherwise) {
    otherwise->pull();
    return body(*otherwise);
  }
  if (!turn.is_exclusive()) {
    Mirror mirror;
    mirror.refuse_tensor_attributes(executable_->program().missing_attributes);
    return body(mirror);
  }
  state_.pull();
  ++depth_;
  const auto leave = c10::make_scope_exit([&] {
    if (--depth_ > 0 || state_.empty()) return;
    std::vector<Value> roots;
    for (Slot& slot : executable_->slots()) roots.push_back(std::move(slot.value));
    for (const BoundStream* stream : streams_) std::ranges::move(variables_of(*stream), std::back_inserter(roots));
    state_.keep_reachable(std::move(roots));
  });
  body(state_);
}

py::object BoundProgram::call(const std::string& method, const py::args& args, const py::kwargs& kwargs) {
  if (!obstacle_.empty() && !method.starts_with('#')) raise_error(ErrorKind::RuntimeError, obstacle_);
  py::object result;
  const auto body = [&](Mirror& mirror) {
    std::vector<Value> arguments;
    arguments.reserve(args.size());
    for (py::handle argument : args) arguments.push_back(mirror.to_value(argument));
    Keywords keywords;
    for (auto [name, argument] : kwargs) keywords.emplace_back(name.cast<std::string>(), mirror.to_value(argument));
    const Value value =
        run_through(mirror, [&] { return executable_->call(method, std::move(arguments), std::move(keywords)); });
    result = as_suspension(value) ? open_stream(value, mirror) : mirror.to_python(value);
  };
  const auto with_mirror = [&] { with_state(std::cref(body)); };
  with_settings(std::cref(with_mirror));
  return result;
}

py::object BoundProgram::open_stream(Value suspension, Mirror& mirror) {
  std::unique_ptr<BoundStream> stream(new BoundStream{shared_from_this(), std::move(suspension)});
  if (&mirror != &state_) stream->mirror = std::move(mirror);
  streams_.insert(stream.get());
  return service("as_generator")(py::cast(std::move(stream)));
}

py::tuple BoundProgram::resume(BoundStream& stream, py::handle sent, py::handle thrown) {
  if (stream.state.is_none()) throw py::value_error("the generator has ended");
  py::tuple outcome;
  const auto body = [&](Mirror& mirror) {
    const Value given = mirror.to_value(sent), error = thrown.is_none() ? Value() : mirror.exception_to_value(thrown);
    const Value state = std::exchange(stream.state, {});
    const Value value = run_through(mirror, [&] { return executable_->resume(*as_suspension(state), given, error); });
    Suspension* next = as_suspension(value);
    if (next) stream.state = value;
    outcome = py::make_tuple(!next, mirror.to_python(next ? std::exchange(next->item, {}) : value));
    stream.mirror.keep_reachable(variables_of(stream));
  };
  with_settings([&] { with_state(std::cref(body), &stream.mirror); });
  return outcome;
}

void BoundProgram::check_slot(size_t index) const {
  if (index >= executable_->program().slots.size()) throw py::index_error("the program has no such state slot");
}

py::object BoundProgram::slot(size_t index) {
  check_slot(index);
  catch_up();
  const Value value = executable_->slot(index);
  if (!value.is_instance()) return Mirror().to_python(value);
  lock_.admit(value);  // the code may never read it, but Python's edits must last
  py::object object;
  with_state([&](Mirror& mirror) { object = mirror.to_python(executable_->slot(index)); });
  return object;
}

void BoundProgram::set_slot(size_t index, py::handle object) {
  check_slot(index);
  Mirror checking;
  checking.refuse_tensor_attributes(executable_->program().missing_attributes);
  const Value value = checking.to_value(object);
  if (!value.is_instance()) return executable_->set_slot(index, value);
  lock_.admit(value);
  with_state([&](Mirror& mirror) { executable_->set_slot(index, mirror.to_value(object)); });
}

}  // namespace torchscribe::python
