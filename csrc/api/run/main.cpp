// torchscribe-run: calls a saved program on the tensors of one safetensors file, and writes its result to another.
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <iostream>
#include <span>

#include "archive/archive.h"
#include "archive/safetensors.h"
#include "values/error.h"

namespace torchscribe {
namespace {

constexpr std::string_view kUsage =
    R"(usage: torchscribe-run MODEL.scribe --inputs IN.safetensors --outputs OUT.safetensors [--requires-grad NAME]...

Runs a saved program without Python.

  --inputs FILE         one tensor for each parameter, named after it; leave out if the program needs none
  --outputs FILE        receives a lone result as `output`, and parts of one as `output.0`, `output.logits`, ...
  --requires-grad NAME  makes that input require grad, and runs with autograd on instead of under no_grad
  -h, --help            shows this text
)";

constexpr int kMaxResultNesting = 100;

struct Options {
  std::string model, inputs, outputs;
  std::vector<std::string> requires_grad;
  bool help = false;
};

[[noreturn]] void misuse(const std::string& what) { throw std::runtime_error(what + " (see --help)"); }

Options parse_options(std::span<char*> words) {
  Options options;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i];
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const auto operand = [&]() -> std::string {
      if (equals != word.npos) return word.substr(equals + 1);
      if (++i == words.size()) misuse(name + " needs a value");
      return words[i];
    };
    if (word == "-h" || word == "--help") {
      return {.help = true};
    } else if (name == "--inputs") {
      options.inputs = operand();
    } else if (name == "--outputs") {
      options.outputs = operand();
    } else if (name == "--requires-grad") {
      options.requires_grad.push_back(operand());
    } else if (word.starts_with("-")) {
      misuse("unknown option " + word);
    } else if (options.model.empty()) {
      options.model = word;
    } else {
      misuse("unexpected argument " + word);
    }
  }
  if (options.model.empty()) misuse("no model was given");
  if (options.outputs.empty()) misuse("--outputs is required");
  return options;
}

safetensors::Tensors read_inputs(const Options& options) {
  safetensors::Tensors inputs;
  if (!options.inputs.empty()) inputs = safetensors::load_tensors(options.inputs);
  for (const std::string& name : options.requires_grad) {
    const auto input = std::ranges::find(inputs, name, &safetensors::Tensors::value_type::first);
    if (input == inputs.end()) throw std::runtime_error("--requires-grad names '" + name + "', which is not an input");
    input->second.set_requires_grad(true);
  }
  return inputs;
}

// Inputs follow the weights, which are where they were saved from.
c10::Device device_of(const Executable& executable) {
  for (const Slot& slot : executable.slots()) {
    if (slot.value.is_tensor() && !slot.value.as_tensor().is_cpu()) return slot.value.as_tensor().device();
  }
  return c10::kCPU;
}

// A file holds only tensors, so one of a single element stands for a number where the parameter takes no tensor.
Value to_argument(const at::Tensor& tensor, Type type) {
  if (type.may_be(Kind::Tensor) || tensor.numel() != 1) return tensor;
  const at::Scalar number = tensor.item();
  if (number.isBoolean()) return number.toBool();
  if (number.isIntegral(false)) return number.toLong();
  return number.isFloatingPoint() ? Value(number.toDouble()) : Value(tensor);
}

Value call_forward(Executable& executable, safetensors::Tensors inputs) {
  const Method* method = executable.program().find_method("forward");
  if (!method) throw std::runtime_error("the program has no forward method");
  const Function& function = *executable.program().find_function(method->function);
  const c10::Device device = device_of(executable);

  std::vector<Value> arguments;
  Keywords keywords;
  std::string names, missing;
  for (size_t i = 0; i < method->parameters.size(); ++i) {
    const Parameter& parameter = method->parameters[i];
    names += (i ? ", " : "") + parameter.name;
    std::optional<Value> value = parameter.default_value;
    const auto input = std::ranges::find(inputs, parameter.name, &safetensors::Tensors::value_type::first);
    if (input != inputs.end()) {
      value = to_argument(input->second.to(device), function.variables[function.parameters()[i]].type);
      inputs.erase(input);
    }
    if (!value) {
      missing = parameter.name;
    } else if (parameter.passing == Parameter::Passing::KeywordOnly) {
      keywords.emplace_back(parameter.name, *value);
    } else {
      arguments.push_back(*value);
    }
  }
  if (!inputs.empty()) {
    throw std::runtime_error("the input '" + inputs[0].first + "' is not a parameter of forward(" + names + ")");
  }
  if (!missing.empty()) throw std::runtime_error("no input is named '" + missing + "', for forward(" + names + ")");
  return executable.call("forward", std::move(arguments), std::move(keywords));
}

void collect(const Value& value, const std::string& name, int depth, safetensors::Tensors& outputs) {
  if (depth > kMaxResultNesting) throw std::runtime_error("the result nests too deeply, or holds itself");
  const auto part = [&](const std::string& key, const Value& item) {
    collect(item, name + "." + key, depth + 1, outputs);
  };
  if (value.is_tensor()) {
    outputs.emplace_back(name, value.as_tensor());
  } else if (value.is_integral()) {
    outputs.emplace_back(name, at::scalar_tensor(value.as_int(), value.is_bool() ? at::kBool : at::kLong));
  } else if (value.is_float()) {
    outputs.emplace_back(name, at::scalar_tensor(value.as_float(), at::kDouble));
  } else if (value.is_sequence()) {
    const Sequence& sequence = value.as_sequence();
    const bool named = sequence.cls && sequence.cls->fields.size() == sequence.items.size();
    for (size_t i = 0; i < sequence.items.size(); ++i) {
      part(named ? sequence.cls->fields[i] : std::to_string(i), sequence.items[i]);
    }
  } else if (value.is(Kind::Dict)) {
    for (const Table::Entry& entry : value.as_dict()) part(str(entry.key), entry.value);
  } else if (value.is(Kind::Object)) {
    for (const auto& [key, attribute] : value.as_object().attributes) part(key, attribute);
  } else if (!value.is_none()) {
    std::cerr << "torchscribe-run: warning: " << name << " is left out, since safetensors cannot hold a "
              << type_name(value) << "\n";
  }
}

void run(const Options& options) {
  const Archive archive = load_archive(options.model, {});
  const c10::AutoGradMode grad_mode(!options.requires_grad.empty());
  safetensors::Tensors outputs;
  collect(call_forward(*archive.executable, read_inputs(options)), "output", 0, outputs);
  safetensors::save_tensors(outputs, options.outputs);
}

}  // namespace
}  // namespace torchscribe

int main(int count, char** words) {
  using namespace torchscribe;
  try {
    const Options options = parse_options({words + 1, words + count});
    if (options.help) {
      std::cout << kUsage;
    } else {
      run(options);
    }
    return 0;
  } catch (const ProgramError& error) {
    std::cerr << error.what() << "\n";
  } catch (const c10::Error&) {
    std::cerr << current_error().what() << "\n";
  } catch (const std::exception& error) {
    std::cerr << "torchscribe-run: " << error.what() << "\n";
  }
  return 1;
}
