// torchscribe-run: calls a saved program from the command line.
#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iomanip>
#include <iostream>

#include "api/run/inputs.h"
#include "api/run/outputs.h"
#include "archive/archive.h"
#include "runtime/arguments.h"
#include "runtime/modes.h"
#include "runtime/suspension.h"
#include "values/error.h"

namespace torchscribe {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr auto kBenchTime = std::chrono::seconds(1);
constexpr size_t kFewestBenchCalls = 3;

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

void wait_for(c10::Device device) {
  if (device.is_cuda()) modes::synchronize(device);
}

// Closes the generator if `use` fails.
template <typename Use>
void with_items(Executable& executable, Value state, Use&& use) {
  try {
    use([&] { return next_item(executable, state); });
  } catch (const std::exception&) {
    if (!state.is_none()) close(executable, *as_suspension(state));
    throw;
  }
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
  const Output output(options);
  LoadOptions load{.map = options.map};
  if (!options.device.empty()) load.device = explain("--device", [&] { return c10::Device(options.device); });
  if (options.threads) at::set_num_threads(*options.threads);
  for (const std::string& library : options.libraries) explain("--library", [&] { open_library(library); });
  const std::shared_ptr<Executable> executable = load_archive(options.model, load).executable;
  const Method& method = *explain("--method", [&] { return &get_method(executable->program(), options.method); });
  const c10::Device device = load.device.value_or(device_of(*executable));
  const Inputs inputs(executable->program(), method, options);

  const c10::AutoGradMode grad_mode(!options.requires_grad.empty());
  const auto time_one_call = [&](bool writes) -> Milliseconds {
    Call call = inputs.prepare(device);
    if (writes) warn_of_unknown_orders(executable->program(), method, call);
    wait_for(device);
    const Clock::time_point start = Clock::now();
    const Value result = executable->call(method.name, std::move(call.arguments), std::move(call.keywords));
    if (as_suspension(result)) {
      with_items(*executable, result, [&](const Output::Next& next) {
        if (writes) return output.write_items(next);
        while (next()) continue;
      });
    }
    wait_for(device);
    const Milliseconds time = Clock::now() - start;
    if (writes && !as_suspension(result)) output.write(result);
    return time;
  };
  const Milliseconds first = time_one_call(true);
  if (options.bench) bench(options, first, [&] { return time_one_call(false); });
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
