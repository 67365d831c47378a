#include "api/run/outputs.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "api/flat_tensors.h"
#include "api/run/json_values.h"
#include "api/run/npy.h"
#include "runtime/value_copier.h"

namespace torchscribe {
namespace {

void check_is_no_input(const Options& options) {
  std::vector<std::string> inputs = options.input_files;
  inputs.insert(inputs.end(), options.libraries.begin(), options.libraries.end());
  for (const auto& [name, given] : options.inputs) inputs.push_back(given);
  inputs.push_back(options.model);
  std::error_code error;
  for (const std::string& input : inputs) {
    if (std::filesystem::is_regular_file(input, error) && std::filesystem::equivalent(input, options.outputs, error)) {
      throw std::runtime_error("the output would replace the input " + input);
    }
  }
}

bool is_standard_output(const std::string& path) {
  struct stat named, standard;
  return stat(path.c_str(), &named) == 0 && fstat(STDOUT_FILENO, &standard) == 0 && !S_ISCHR(named.st_mode) &&
         named.st_dev == standard.st_dev && named.st_ino == standard.st_ino;
}

}  // namespace

Output::Output(const Options& options) : path_(options.outputs) {
  check_is_no_input(options);
  const bool is_json = path_.empty() || path_.ends_with(".json") || path_.ends_with(".jsonl");
  format_ = options.raw               ? Format::Raw
            : is_json                 ? Format::Json
            : path_.ends_with(".npy") ? Format::Npy
                                      : Format::Safetensors;
  if (path_.empty() ? options.bench : !is_standard_output(path_)) return;
  path_ = "/proc/self/fd/" + std::to_string(dup(STDOUT_FILENO));
  if (format_ != Format::Raw) dup2(STDERR_FILENO, STDOUT_FILENO);
}

std::string Output::line_for(const Value& value) const {
  if (format_ == Format::Raw && (value.is_str() || value.is_none())) return value.is_none() ? "" : value.as_str();
  return to_json(value).dump() + "\n";
}

void Output::write(const Value& result) const {
  if (path_.empty()) return;
  if (format_ == Format::Safetensors) {
    const Flat flat = flatten_result(result);
    safetensors::save_tensors(flat.tensors, path_, flat.texts);
  } else if (format_ == Format::Npy) {
    if (!result.is_tensor())
      throw std::runtime_error("a .npy file holds one tensor, not a " + std::string(type_name(result)));
    npy::save(result.as_tensor(), path_);
  } else {
    const std::string text = line_for(result);
    replace_file(path_, [&](const Sink& sink) { sink(text); });
  }
}

void Output::write_items(const Next& next) const {
  if (!path_.empty() && format_ <= Format::Raw) {
    return replace_file(path_, [&](const Sink& sink) {
      while (const std::optional<Value> item = next()) sink(line_for(*item));
    });
  }
  // The generator may go on to overwrite an item.
  const auto copy = [](const Value& leaf) { return leaf.is_tensor() ? leaf.as_tensor().detach().clone() : leaf; };
  std::vector<Value> items;
  while (const std::optional<Value> item = next()) items.push_back(ValueCopier(copy).copy(*item));
  write(Value::list(std::move(items)));
}

}  // namespace torchscribe
