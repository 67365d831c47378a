// torchscribe-run: calls a saved program on the tensors of one safetensors file, and writes its result to another.
#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iomanip>
#include <iostream>

#include "api/flat_tensors.h"
#include "api/run/options.h"
#include "archive/archive.h"
#include "runtime/arguments.h"
#include "runtime/modes.h"
#include "values/error.h"

namespace torchscribe {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr auto kBenchTime = std::chrono::seconds(1);
constexpr size_t kFewestBenchCalls = 3;

// Runs a step that only the command line can make fail, so that its error is one line.
template <typename Step>
auto explain(const std::string& option, Step&& step) try {
  return step();
} catch (const std::exception&) {
  const std::string message = current_error().message();
  throw std::runtime_error(option + ": " + message.substr(0, message.find('\n')));
}

void open_library(const std::string& name) {
  // Without a slash, dlopen would not look in the present folder.
  const std::string path = std::filesystem::exists(name) ? std::filesystem::absolute(name).string() : name;
  if (!dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL)) throw std::runtime_error(dlerror());
}

// Inputs follow the weights, which are where they were saved from.
c10::Device device_of(const Executable& executable) {
  for (const Slot& slot : executable.slots()) {
    if (slot.value.is_tensor() && !slot.value.as_tensor().is_cpu()) return slot.value.as_tensor().device();
  }
  return c10::kCPU;
}

// A copy for each call, which may write to it.
safetensors::Tensors prepare_inputs(safetensors::Tensors inputs, c10::Device device, const Options& options) {
  explain("cannot put the inputs on " + device.str(), [&] {
    for (auto& [name, tensor] : inputs) tensor = tensor.to(tensor.options().device(device), false, /*copy=*/true);
  });
  for (const std::string& wanted : options.requires_grad) {
    bool found = false;
    for (const auto& [name, tensor] : inputs) {
      if (name != wanted && !name.starts_with(wanted + ".")) continue;
      explain("--requires-grad " + name, [&] { tensor.set_requires_grad(true); });
      found = true;
    }
    if (!found) throw std::runtime_error("--requires-grad names '" + wanted + "', which is not an input");
  }
  return inputs;
}

void wait_for(c10::Device device) {
  if (device.is_cuda()) modes::synchronize(device);
}

// Where to write the result. If that is the standard output, whatever else is printed goes to stderr.
std::string claim_output(const Options& options) {
  std::vector<std::string> inputs = options.libraries;
  inputs.insert(inputs.end(), {options.model, options.inputs});
  std::error_code error;
  for (const std::string& input : inputs) {
    if (std::filesystem::is_regular_file(input, error) && std::filesystem::equivalent(input, options.outputs, error)) {
      throw std::runtime_error("the output would replace the input " + input);
    }
  }
  struct stat named, standard;
  if (stat(options.outputs.c_str(), &named) < 0 || fstat(STDOUT_FILENO, &standard) < 0 || S_ISCHR(named.st_mode) ||
      named.st_dev != standard.st_dev || named.st_ino != standard.st_ino) {
    return options.outputs;
  }
  const int result = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  return "/proc/self/fd/" + std::to_string(result);
}

template <typename TimeOneCall>
void bench(const Options& options, Milliseconds first, TimeOneCall&& time_one_call) {
  std::vector<Milliseconds> times;
  const Clock::time_point deadline = Clock::now() + kBenchTime;
  while (options.bench_calls ? std::ssize(times) < *options.bench_calls
                             : times.size() < kFewestBenchCalls || Clock::now() < deadline) {
    times.push_back(time_one_call());
  }
  std::ranges::sort(times);
  std::cout << std::fixed << std::setprecision(4) << options.method << ": median " << times[times.size() / 2].count()
            << " ms, fastest " << times.front().count() << " ms, slowest " << times.back().count() << " ms; calls "
            << times.size() << ", threads " << at::get_num_threads() << ", first call " << first.count() << " ms\n";
}

void run(const Options& options) {
  const std::string output = claim_output(options);
  LoadOptions load{.map = options.map};
  if (!options.device.empty()) load.device = explain("--device", [&] { return c10::Device(options.device); });
  if (options.threads) at::set_num_threads(*options.threads);
  for (const std::string& library : options.libraries) explain("--library", [&] { open_library(library); });
  const std::shared_ptr<Executable> executable = load_archive(options.model, load).executable;
  const Method& method = *explain("--method", [&] { return &get_method(executable->program(), options.method); });
  const c10::Device device = load.device.value_or(device_of(*executable));
  const auto inputs = options.inputs.empty() ? safetensors::Tensors() : safetensors::load_tensors(options.inputs);

  const c10::AutoGradMode grad_mode(!options.requires_grad.empty());
  Value result;
  const auto time_one_call = [&]() -> Milliseconds {
    result = Value();
    Call call = gather_arguments(executable->program(), method, prepare_inputs(inputs, device, options));
    wait_for(device);
    const Clock::time_point start = Clock::now();
    result = executable->call(method.name, std::move(call.arguments), std::move(call.keywords));
    wait_for(device);
    return Clock::now() - start;
  };
  warn_of_unknown_orders(executable->program(), method, gather_arguments(executable->program(), method, inputs));
  const Milliseconds first = time_one_call();
  if (!options.outputs.empty()) safetensors::save_tensors(flatten_result(result), output);
  if (options.bench) bench(options, first, time_one_call);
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
