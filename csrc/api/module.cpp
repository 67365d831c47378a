#include <torchscribe/module.h>

#include "api/state_lock.h"
#include "archive/archive.h"
#include "values/error.h"
#include "values/ivalue_conversion.h"

namespace torchscribe {

struct Module::Impl {
  explicit Impl(Archive archive) : executable(std::move(archive.executable)), lock(*executable) {}

  std::shared_ptr<Executable> executable;
  StateLock lock;
};

c10::IValue Module::forward(const std::vector<c10::IValue>& arguments) const { return call("forward", arguments); }

c10::IValue Module::call(std::string_view method, const std::vector<c10::IValue>& arguments) const {
  std::unique_lock turn(impl_->lock.mutex(), std::defer_lock);
  if (impl_->lock.needed()) turn.lock();
  try {
    std::vector<Value> values;
    for (const c10::IValue& argument : arguments) values.push_back(from_ivalue(argument));
    return to_ivalue(impl_->executable->call(method, std::move(values)));
  } catch (const std::exception&) {
    const ProgramError error = current_error();
    throw Error(error.what(), error.cls().full_name());
  }
}

Module load(const std::string& path, std::optional<c10::Device> device) {
  return Module(std::make_shared<Module::Impl>(load_archive(path, {device})));
}

Module load_bytes(std::string_view bytes, std::optional<c10::Device> device) {
  return Module(std::make_shared<Module::Impl>(read_archive(bytes, {device})));
}

}  // namespace torchscribe
