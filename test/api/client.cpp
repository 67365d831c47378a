// Uses the public C++ API on test_sdk.py's `Service`, and prints what it sees as "label: text".
// Usage: client SCENARIO MODEL.scribe
#include <ATen/ops/ones.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torchscribe/messages.h>
#include <torchscribe/module.h>

#include <fstream>
#include <iostream>
#include <thread>

namespace {

using c10::IValue;
using torchscribe::Module;

template <typename... Parts>
void show(const std::string& label, const Parts&... parts) {
  std::cout << "@" << label << ": " << c10::str(parts...) << "\n";
}

template <typename Action>
void show_error(const std::string& label, Action action) {
  try {
    action();
    show(label, "no error");
  } catch (const torchscribe::Cancelled& error) {
    show(label, "cancelled ", error.what());
  } catch (const torchscribe::Error& error) {
    show(label, error.python_class(), " ", error.what());
  } catch (const torchscribe::ArchiveError& error) {
    show(label, "archive ", error.what());
  }
}

double sum(const IValue& tensor) { return tensor.toTensor().sum().item<double>(); }

std::string names(const torchscribe::NamedTensors& tensors) {
  std::string text;
  for (const auto& [name, tensor] : tensors) text += name + " ";
  return text;
}

void loading(const Module& module, const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  show("from bytes", sum(torchscribe::load_bytes(bytes, at::kCPU).forward({at::ones({2})})));
  show("device", torchscribe::load(path, at::kMeta).parameters()[0].device());
  show("mapped", sum(torchscribe::load_mapped(path).forward({at::ones({2})})));
  show("extra", module.extra_files().at("labels.txt"));
  show_error("cut", [&] { torchscribe::load_bytes(bytes.substr(0, 100)); });
  show_error("unwritable", [&] { module.save(path + "/inside"); });
}

void calls(const Module& module) {
  const at::Tensor x = at::ones({2});
  for (const torchscribe::MethodInfo& method : module.methods()) {
    std::string text;
    for (const auto& [name, type, keyword_only, required, default_value] : method.parameters) {
      text += c10::str(keyword_only ? "*" : "", name, ":", type, required ? "" : "=");
      text += default_value ? c10::str(*default_value, " ") : " ";
    }
    show("method " + method.name, text);
  }
  show("defaults", sum(module.forward({x})));
  show("positional", sum(module.call("forward", {x, 3.0})));
  show("keywords", sum(module.forward({}, {{"shift", 2}, {"x", x}})));

  c10::impl::GenericDict options(c10::StringType::get(), c10::AnyType::get());
  options.insert("repeats", 3);
  options.insert("mode", "max");
  const IValue span = c10::ivalue::Tuple::create(x, x.mul(4));
  show("classes", module.call("describe", {span, options, at::kHalf}, {{"size", std::vector<int64_t>{2, 5}}}));
  show_error("wrong class", [&] { module.call("describe", {x, options, at::kHalf, std::vector<int64_t>{}}); });
  show_error("wrong shape", [&] { module.forward({at::ones({3})}); });
  show_error("wrong keyword", [&] { module.forward({x}, {{"offset", 1}}); });
  show_error("wrong method", [&] { module.call("missing"); });
}

void state(const Module& module) {
  const at::Tensor x = at::ones({2});
  show("parameters", names(module.named_parameters()));
  show("buffers", names(module.named_buffers()));
  module.forward({x});
  Module(module).forward({x});
  show("calls", module.get("calls"));
  module.set("head.bias", x.mul(10));
  module.set("limit", 15.0);
  show("after set", sum(module.forward({x})), " ", sum(module.get("head.bias")));
  show("training", module.is_training());
  module.train();
  show("after train", module.is_training(), " ", module.get("head.training"), " ", sum(module.forward({x})));
  module.eval();
  show("after eval", module.is_training());
  show_error("baked", [&] { module.set("head.in_features", 1); });
  show_error("unknown", [&] { module.get("tail.weight"); });
  show_error("wrong type", [&] { module.set("limit", "high"); });
  show_error("not a tensor", [&] { module.set("head.bias", 1); });
  show("kept", module.get("limit"));
}

void gradients(const Module& module) {
  const at::Tensor x = at::ones({2}).requires_grad_();
  module.forward({x, 2.0}).toTensor().sum().backward();
  show("gradients", sum(x.grad()), " ", sum(module.get("head.weight").toTensor().grad()));
  show_error("in backward", [&] { module.call("fail_in_backward", {x}).toTensor().backward(); });
  const c10::NoGradGuard no_grad;
  show("under no_grad", module.forward({x}).toTensor().requires_grad());
}

void cancelling(const Module& module) {
  for (const char* method : {"spin_on_numbers", "spin_on_tensors"}) {
    const at::Tensor started = at::ones({1});
    std::stop_source stop;
    const std::jthread canceller([&] {
      while (*static_cast<const volatile float*>(started.const_data_ptr()) != 0) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      stop.request_stop();
    });
    module.call(method, {at::ones({1}), 50'000});  // builds its kernels and machine code
    show_error(method, [&] { module.call(method, {started, -1}, {}, stop.get_token()); });
    show(c10::str("modes after ", method), c10::GradMode::is_enabled(), c10::InferenceMode::is_enabled(),
         module.forward({at::ones({2})}).toTensor().dtype());
    show(c10::str("cleaned up after ", method), sum(started));
    show_error("stopped before", [&] { module.forward({at::ones({2})}, {}, stop.get_token()); });
  }
}

void streams(const Module& module) {
  const at::Tensor progress = at::ones({1}).zero_();
  {
    torchscribe::Stream stream = module.stream("count", {progress, 3});
    show("opened", sum(progress));
    const double first = sum(*stream.next());
    show("first", first, " ", sum(progress));
  }
  const size_t holders = progress.use_count();
  show("dropped", sum(progress), " ", holders);

  std::string items;
  for (const IValue& item : module.stream("count", {progress.zero_(), 3})) items += c10::str(sum(item), " ");
  show("all", items);

  std::stop_source stop;
  torchscribe::Stream endless = module.stream("count", {progress, 2}, {}, stop.get_token());
  endless.next(), endless.next();
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    stop.request_stop();
  });
  show_error("stopped", [&] { endless.next(); });
  const size_t holders_after_stop = progress.use_count();
  show("after stop", sum(progress), " ", holders_after_stop, " ", endless.next().has_value());

  show_error("called", [&] { module.call("count", {progress, 1}); });
  for (const torchscribe::MethodInfo& method : module.methods()) {
    if (method.streams) show("streaming", method.name);
  }
}

void messages(const Module& module) {
  torchscribe::set_message_handler(
      [](const torchscribe::Message& message) { show(message.source, message.level, " ", message.text); }, 20);
  module.call("complain", {3});
}

}  // namespace

int main(int, char** words) {
  const std::string scenario = words[1];
  const Module module = torchscribe::load(words[2]);
  if (scenario == "loading") loading(module, words[2]);
  if (scenario == "calls") calls(module);
  if (scenario == "state") state(module);
  if (scenario == "gradients") gradients(module);
  if (scenario == "streams") streams(module);
  if (scenario == "messages") messages(module);
  if (scenario == "cancelling") cancelling(module);
}
