// The command line of torchscribe-run.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace torchscribe {

extern const std::string_view kUsage;

struct Options {
  std::string model, inputs, outputs, device;
  std::string method = "forward";
  std::vector<std::string> requires_grad, libraries;
  std::optional<int> threads;
  bool map = false;
  bool bench = false;
  std::optional<int> bench_calls;
  bool help = false;
};

// Throws std::runtime_error, with one line, for a mistake.
Options parse_options(std::span<char*> words);

}  // namespace torchscribe
