#include "api/run/options.h"

#include <charconv>
#include <stdexcept>

namespace torchscribe {
namespace {

// OpenMP ends the process if it cannot start the threads that it is asked for.
constexpr int kMostThreads = 1024;
constexpr int kMostCalls = 100'000'000;

[[noreturn]] void misuse(const std::string& what) { throw std::runtime_error(what + " (see --help)"); }

bool is_number(std::string_view word) { return !word.empty() && word.find_first_not_of("-0123456789") == word.npos; }

int parse_count(const std::string& option, const std::string& word, int most) {
  int count = 0;
  const char* end = word.data() + word.size();
  if (std::from_chars(word.data(), end, count).ptr != end || count < 1 || count > most) {
    misuse(option + " takes a number from 1 to " + std::to_string(most) + ", not '" + word + "'");
  }
  return count;
}

}  // namespace

const std::string_view kUsage =
    R"(usage: torchscribe-run MODEL.scribe [OPTION]...

Runs a saved program without Python, and prints its result as JSON. A generator gives a line for each item, as it comes.

  --text NAME=TEXT      a string for that parameter
  --input NAME=VALUE    JSON for that parameter, or a tensor from a file that ends in .npy
  --inputs FILE         .json or `-` for stdin: an object of arguments; .npy: the first argument; otherwise safetensors,
                        with a tensor for each parameter, and `x.0`, `x.mask`, ... for the parts of a container
  --outputs FILE        receives the result instead: .json, .npy, or otherwise safetensors, where a lone result is
                        `output`, and parts of one are `output.0`, `output.logits`, ...
  --raw                 writes a string as it is, with no quotes and no line end
  --method NAME         calls that method instead of `forward`
  --requires-grad NAME  makes that input require grad, and runs with autograd on instead of under no_grad
  --library FILE        first opens a shared library of custom operators; may be repeated
  --device DEVICE       puts the weights and the inputs on `cpu`, `cuda`, `cuda:1`, ...
  --threads N           how many threads an operator may use
  --mmap                maps the model instead of reading it; the file must then not change
  --bench [N]           times N more calls, or as many as fit in a second, and prints no result
  -h, --help            shows this text
)";

Options parse_options(std::span<char*> words) {
  Options options;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i];
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const auto operand = [&] {
      const std::string value = equals != word.npos ? word.substr(equals + 1) : ++i < words.size() ? words[i] : "";
      if (value.empty()) misuse(name + " needs a value");
      return value;
    };
    if (word == "-h" || word == "--help") {
      return {.help = true};
    } else if (name == "--inputs") {
      options.input_files.push_back(operand());
    } else if (name == "--input" || name == "--text") {
      const std::string pair = operand();
      const size_t end = pair.find('=');
      if (end == pair.npos) misuse(name + " takes a parameter's name, `=` and its value");
      (name == "--text" ? options.texts : options.inputs).emplace_back(pair.substr(0, end), pair.substr(end + 1));
    } else if (word == "--raw") {
      options.raw = true;
    } else if (name == "--outputs") {
      options.outputs = operand();
    } else if (name == "--method") {
      options.method = operand();
    } else if (name == "--requires-grad") {
      options.requires_grad.push_back(operand());
    } else if (name == "--library") {
      options.libraries.push_back(operand());
    } else if (name == "--device") {
      options.device = operand();
    } else if (name == "--threads") {
      options.threads = parse_count(name, operand(), kMostThreads);
    } else if (word == "--mmap") {
      options.map = true;
    } else if (name == "--bench") {
      options.bench = true;
      const bool has_count = equals != word.npos || (i + 1 < words.size() && is_number(words[i + 1]));
      if (has_count) options.bench_calls = parse_count(name, operand(), kMostCalls);
    } else if (word.starts_with("-")) {
      misuse("unknown option " + word);
    } else if (options.model.empty()) {
      options.model = word;
    } else {
      misuse("unexpected argument " + word);
    }
  }
  if (options.model.empty()) misuse("no model was given");
  return options;
}

}  // namespace torchscribe
