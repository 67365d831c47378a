#include "api/run/inputs.h"

#include <algorithm>

#include "api/conform.h"
#include "api/run/json_values.h"
#include "api/run/npy.h"
#include "runtime/value_copier.h"

namespace torchscribe {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

Json read_json(const std::string& path) {
  const Buffer file = read_whole_file(path == "-" ? "/dev/stdin" : path);
  return Json::parse(file.view().substr(file.view().starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
}

}  // namespace

Inputs::Inputs(const Program& program, const Method& method, const Options& options)
    : program_(program), method_(method), options_(options) {
  for (const std::string& path : options.input_files) add_file(path);
  for (const auto& [name, text] : options.texts) explain("--text " + name, [&] { values_.emplace_back(name, text); });
  for (const auto& [name, given] : options.inputs) {
    if (given.ends_with(".npy")) {
      tensors_.emplace_back(name, npy::load(given));
    } else {
      explain("--input " + name + " takes JSON or a .npy file, and --text any text",
              [&] { add_json(name, Json::parse(given)); });
    }
  }
}

void Inputs::add_file(const std::string& path) {
  if (path.ends_with(".npy")) {
    return void(tensors_.emplace_back(method_.parameters.empty() ? path : method_.parameters[0].name, npy::load(path)));
  }
  if (path != "-" && !path.ends_with(".json")) {
    return void(std::ranges::move(safetensors::load_tensors(path), std::back_inserter(tensors_)));
  }
  explain("cannot read " + path, [&] {
    const Json json = read_json(path);
    if (!json.holds<Json::Object>()) throw std::runtime_error("it must hold an object, whose keys are the parameters");
    for (const auto& [name, item] : json.object()) add_json(name, item);
  });
}

void Inputs::add_json(const std::string& name, const Json& json) {
  const size_t index = std::ranges::find(method_.parameters, name, &Parameter::name) - method_.parameters.begin();
  const std::vector<Value> specs = parameter_specs(program_, method_);
  values_.emplace_back(name, from_json(json, index < specs.size() ? specs[index] : "Any"));
}

Call Inputs::prepare(c10::Device device) const {
  std::vector<std::string> unmatched = options_.requires_grad;
  const auto copy = [&](const std::string& name, const at::Tensor& given) {
    const at::Tensor tensor = explain("cannot put the inputs on " + device.str(),
                                      [&] { return given.to(given.options().device(device), false, /*copy=*/true); });
    for (const std::string& wanted : options_.requires_grad) {
      if (name != wanted && !name.starts_with(wanted + ".")) continue;
      explain("--requires-grad " + name, [&] { tensor.set_requires_grad(true); });
      std::erase(unmatched, wanted);
    }
    return tensor;
  };
  safetensors::Tensors tensors = tensors_;
  for (auto& [name, tensor] : tensors) tensor = copy(name, tensor);
  Keywords values = values_;
  for (auto& [name, value] : values) {
    value = ValueCopier([&](const Value& leaf) {
              return leaf.is_tensor() ? copy(name, leaf.as_tensor()) : leaf;
            }).copy(value);
  }
  if (!unmatched.empty())
    throw std::runtime_error("--requires-grad names '" + unmatched[0] + "', which is not an input");
  return gather_arguments(program_, method_, tensors, values);
}

}  // namespace torchscribe
