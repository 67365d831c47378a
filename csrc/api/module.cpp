#include <torchscribe/module.h>

#include <algorithm>
#include <unordered_set>

#include "api/conform.h"
#include "api/state_lock.h"
#include "archive/archive.h"
#include "ir/module_tree.h"
#include "runtime/arguments.h"
#include "runtime/interruption.h"
#include "runtime/messages.h"
#include "runtime/suspension.h"
#include "values/error.h"
#include "values/ivalue_conversion.h"
#include "values/spec.h"

namespace torchscribe {
namespace {

using Role = ModuleInfo::Role;

enum class Access { Read, Write };

bool is_buffer(Role role) { return role == Role::Buffer || role == Role::TransientBuffer; }

MethodInfo::Parameter describe(const Parameter& parameter, Type type) {
  MethodInfo::Parameter info{parameter.name, type.str(), parameter.passing == Parameter::Passing::KeywordOnly,
                             !parameter.default_value};
  try {
    if (parameter.default_value) info.default_value = to_ivalue(*parameter.default_value);
  } catch (const ProgramError&) {
    // It is a function, say. A call can still leave the argument out.
  }
  return info;
}

}  // namespace

struct Module::Impl {
  explicit Impl(Archive archive)
      : lock(*archive.executable),
        executable(std::move(archive.executable)),
        extra_files(std::move(archive.extra_files)) {
    for (const Method& method : program().methods) specs.push_back(parameter_specs(program(), method));
  }

  const Program& program() const { return executable->program(); }

  // Runs `body` while no other call can change the state's containers, and gives its errors their public classes.
  template <typename Body>
  auto with_state(Body&& body) try {
    const StateLock::Turn turn(lock);
    return body();
  } catch (const std::exception&) {
    const ProgramError error = current_error();
    if (error.cls() == *cancelled_class()) throw Cancelled(error.what(), error.cls().full_name());
    throw Error(error.what(), error.cls().full_name());
  }

  // The same, for a body that runs the program until `stop` is stopped.
  template <typename Body>
  auto until(const std::stop_token& stop, Body&& body) {
    const Watch::Scope scope(stop);
    return with_state([&] {
      Watch::of_this_thread().check_token();
      try {
        auto result = body();
        if (!scope.has_cancelled()) return result;
      } catch (const ProgramError& error) {
        if (!scope.has_cancelled() || error.cls() == *cancelled_class()) throw;
      }
      throw cancellation();  // a handler has swallowed it
    });
  }

  Value call(std::string_view name, const std::vector<c10::IValue>& arguments, const Kwargs& keywords) {
    const Method& method = get_method(program(), name);
    const std::vector<Value>& expected = specs[&method - program().methods.data()];
    const auto convert = [&](const c10::IValue& argument, size_t index) {
      return index < expected.size() ? conform(from_ivalue(argument), expected[index]) : from_ivalue(argument);
    };
    std::vector<Value> positional;
    positional.reserve(arguments.size());
    for (const c10::IValue& argument : arguments) positional.push_back(convert(argument, positional.size()));
    Keywords named;
    for (const auto& [keyword, argument] : keywords) {
      const auto parameter = std::ranges::find(method.parameters, keyword, &Parameter::name);
      named.emplace_back(keyword, convert(argument, parameter - method.parameters.begin()));
    }
    return executable->call(name, std::move(positional), std::move(named));
  }

  // An attribute that is both state and baked in can be read only.
  const ModuleInfo::Attribute& attribute(std::string_view path, Access access) const {
    const size_t start = path.rfind('.') + 1;
    if (const ModuleInfo* module = find_module(program(), path.substr(0, start))) {
      const std::string_view name = path.substr(start);
      const auto found = std::ranges::find(module->attributes, name, &ModuleInfo::Attribute::name);
      const bool is_baked = std::ranges::count(module->baked, name);
      if (found != module->attributes.end() && (access == Access::Read || !is_baked)) return *found;
      if (is_baked) {
        raise_error(ErrorKind::AttributeError,
                    c10::str("the value of `", path, "` was baked into the compiled program. To keep it as state, ",
                             "compile with script(..., mutable=[\"", path, "\"])."));
      }
    }
    raise_error(ErrorKind::AttributeError, c10::str("the program has no parameter, buffer or state `", path, "`"));
  }

  template <typename Wanted>
  NamedTensors tensors(Wanted&& is_wanted) const {
    NamedTensors found;
    std::unordered_set<const void*> seen;
    for (const auto& [path, role, slot] : list_attributes(program())) {
      const Value value = is_wanted(role) ? executable->slot(slot) : Value();
      if (value.is_tensor() && seen.insert(value.identity()).second) found.emplace_back(path, value.as_tensor());
    }
    return found;
  }

  StateLock lock;
  std::shared_ptr<Executable> executable;
  ExtraFiles extra_files;
  std::vector<std::vector<Value>> specs;  // by method and parameter
};

c10::IValue Module::forward(const std::vector<c10::IValue>& arguments, const Kwargs& keywords,
                            const std::stop_token& stop) const {
  return call("forward", arguments, keywords, stop);
}

c10::IValue Module::call(std::string_view method, const std::vector<c10::IValue>& arguments, const Kwargs& keywords,
                         const std::stop_token& stop) const {
  return impl_->until(stop, [&] {
    const Value result = impl_->call(method, arguments, keywords);
    if (!as_suspension(result)) return to_ivalue(result);
    close(*impl_->executable, *as_suspension(result));
    raise_error(ErrorKind::TypeError, c10::str(method, "() gives a generator, so it has to be called as a stream"));
  });
}

struct Stream::Impl {
  ~Impl() {
    try {
      close();
    } catch (const Error& error) {
      messages::report_ignored(error.what());
    }
  }

  void close() {
    if (state.is_none()) return;
    module->with_state([&] { torchscribe::close(*module->executable, *as_suspension(std::exchange(state, {}))); });
  }

  std::shared_ptr<Module::Impl> module;
  std::stop_token stop;
  Value state;  // a Suspension, or None
};

Stream Module::stream(std::string_view method, const std::vector<c10::IValue>& arguments, const Kwargs& keywords,
                      const std::stop_token& stop) const {
  std::unique_ptr<Stream::Impl> made(new Stream::Impl{impl_, stop});
  impl_->until(stop, [&] {
    const Value result = impl_->call(method, arguments, keywords);
    if (!as_suspension(result)) raise_error(ErrorKind::TypeError, c10::str(method, "() gave no generator"));
    return made->state = result;
  });
  return Stream(std::move(made));
}

Stream::Stream(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

std::optional<c10::IValue> Stream::next() try {
  if (!impl_ || impl_->state.is_none()) return std::nullopt;
  return impl_->module->until(impl_->stop, [&]() -> std::optional<c10::IValue> {
    const std::optional<Value> item = next_item(*impl_->module->executable, impl_->state);
    if (!item) return std::nullopt;
    return to_ivalue(*item);
  });
} catch (const Error&) {
  impl_.reset();
  throw;
}

void Stream::close() {
  if (impl_) impl_->close();
}

std::vector<MethodInfo> Module::methods() const {
  return impl_->with_state([&] {
    std::vector<MethodInfo> methods;
    for (const Method& method : impl_->program().methods) {
      if (method.is_upkeep()) continue;
      const Function& function = *impl_->program().find_function(method.function);
      MethodInfo& info =
          methods.emplace_back(MethodInfo{.name = method.name, .streams = may_stream(impl_->program(), method)});
      for (VarId var : function.parameters()) {
        info.parameters.push_back(describe(method.parameters[info.parameters.size()], function.variables[var].type));
      }
    }
    return methods;
  });
}

std::vector<at::Tensor> Module::parameters() const {
  std::vector<at::Tensor> tensors;
  for (auto& [name, tensor] : named_parameters()) tensors.push_back(std::move(tensor));
  return tensors;
}

NamedTensors Module::named_parameters() const {
  return impl_->tensors([](Role role) { return role == Role::Parameter; });
}

NamedTensors Module::named_buffers() const { return impl_->tensors(is_buffer); }

c10::IValue Module::get(std::string_view name) const {
  return impl_->with_state([&] {
    const Value value = impl_->executable->slot(impl_->attribute(name, Access::Read).slot);
    if (is_absent(value)) raise_error(ErrorKind::AttributeError, c10::str("no call has assigned `", name, "` yet"));
    return to_ivalue(value);
  });
}

void Module::set(std::string_view name, const c10::IValue& value) const {
  impl_->with_state([&] {
    const auto& [_, role, slot] = impl_->attribute(name, Access::Write);
    const auto is_twin = [&](const ModuleInfo::Attribute& other) { return other.slot == slot && other.role == role; };
    if (role != Role::Attribute && std::ranges::count_if(list_attributes(impl_->program()), is_twin) > 1) {
      raise_error(ErrorKind::RuntimeError,
                  c10::str("`", name, "` cannot be untied in this program. Copy into it instead."));
    }
    const Value spec = role == Role::Attribute  ? slot_spec(impl_->program(), slot)
                       : role == Role::Training ? Value("bool")
                                                : Value::tuple({"union", "Tensor", "None"});
    const Value converted = conform(from_ivalue(value), spec);
    if (!matches_spec(converted, spec)) {
      raise_error(ErrorKind::TypeError, c10::str("`", name, "` was not compiled to hold this ", type_name(converted)));
    }
    impl_->lock.admit(converted);
    impl_->executable->set_slot(slot, converted);
  });
}

void Module::train(bool on) const {
  impl_->with_state([&] { set_training(*impl_->executable, on); });
}

void Module::eval() const {
  impl_->with_state([&] { set_training(*impl_->executable, std::nullopt); });
}

bool Module::is_training() const {
  const ModuleInfo* root = find_module(impl_->program(), "");
  return root && std::ranges::any_of(root->attributes, [&](const ModuleInfo::Attribute& attribute) {
           return attribute.role == Role::Training && same_constant(impl_->executable->slot(attribute.slot), true);
         });
}

const std::map<std::string, std::string>& Module::extra_files() const { return impl_->extra_files; }

void Module::save(const std::string& path) const {
  const StateLock::Turn turn(impl_->lock);
  save_archive(*impl_->executable, path, impl_->extra_files);
}

Module load(const std::string& path, std::optional<c10::Device> device) {
  return Module(std::make_shared<Module::Impl>(load_archive(path, {device})));
}

Module load_mapped(const std::string& path, std::optional<c10::Device> device) {
  return Module(std::make_shared<Module::Impl>(load_archive(path, {.device = device, .map = true})));
}

Module load_bytes(std::string_view bytes, std::optional<c10::Device> device) {
  return Module(std::make_shared<Module::Impl>(read_archive(bytes, {device})));
}

}  // namespace torchscribe
