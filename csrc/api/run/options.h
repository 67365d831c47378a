// The command line of torchscribe-run.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "values/error.h"

namespace torchscribe {

extern const std::string_view kUsage;

struct Options {
  std::string model, outputs, device;
  std::string method = "forward";
  std::vector<std::string> input_files, requires_grad, libraries;
  std::vector<std::pair<std::string, std::string>> inputs, texts;  // by name
  bool raw = false;
  std::optional<int> threads;
  bool map = false;
  bool bench = false;
  std::optional<int> bench_calls;
  bool help = false;
};

// Runs a step that only the command line can make fail, so that its error is one line.
template <typename Step>
auto explain(const std::string& option, Step&& step) try {
  return step();
} catch (const std::exception&) {
  const std::string message = current_error().message();
  throw std::runtime_error(option + ": " + message.substr(0, message.find('\n')));
}

// Throws std::runtime_error, with one line, for a mistake.
Options parse_options(std::span<char*> words);

}  // namespace torchscribe
