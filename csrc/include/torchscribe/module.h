// Runs a saved program from C++, with no Python.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <torchscribe/error.h>
#include <torchscribe/messages.h>

#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace torchscribe {

using Kwargs = std::unordered_map<std::string, c10::IValue>;
using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

struct MethodInfo {
  struct Parameter {
    std::string name;
    std::string type;  // such as "Tensor" or "None|int"
    bool keyword_only = false;
    bool required = true;
    std::optional<c10::IValue> default_value;  // also empty if no IValue can hold it
  };

  std::string name;
  std::vector<Parameter> parameters;
  bool streams = false;  // it gives a generator, so it is called through Module::stream
};

// The items of a generator, each computed when it is asked for. One thread at a time may use it.
class __attribute__((visibility("default"))) Stream {
 public:
  struct Impl;
  explicit Stream(std::unique_ptr<Impl> impl);
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();  // closes it. An error of that goes to the message handler

  // Runs in the calling thread's modes. It is empty at the end, and after an error.
  std::optional<c10::IValue> next();
  // Runs the `finally` and `__exit__` code around the last `yield`.
  void close();

  struct Iterator {
    const c10::IValue& operator*() const { return *item; }
    void operator++() { item = stream->next(); }
    bool operator==(std::default_sentinel_t) const { return !item; }

    Stream* stream;
    std::optional<c10::IValue> item;
  };
  Iterator begin() { return {this, next()}; }
  std::default_sentinel_t end() const { return {}; }

 private:
  std::unique_ptr<Impl> impl_;
};

// A loaded function or module. Copies share its state, and any number of threads may call it.
// Its methods throw Error, with the class that Python would raise.
class __attribute__((visibility("default"))) Module {
 public:
  // These run in the calling thread's grad, inference and autocast modes. They throw Cancelled once `stop` is stopped.
  c10::IValue forward(const std::vector<c10::IValue>& arguments, const Kwargs& keywords = {},
                      const std::stop_token& stop = {}) const;
  c10::IValue call(std::string_view method, const std::vector<c10::IValue>& arguments = {}, const Kwargs& keywords = {},
                   const std::stop_token& stop = {}) const;
  // For a method that gives a generator. `stop` holds for all its items.
  Stream stream(std::string_view method, const std::vector<c10::IValue>& arguments = {}, const Kwargs& keywords = {},
                const std::stop_token& stop = {}) const;
  std::vector<MethodInfo> methods() const;

  // The module's own tensors, not copies, in the order and under the names that nn.Module gives.
  std::vector<at::Tensor> parameters() const;
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;

  // A parameter, a buffer or an attribute that is state, by a name such as "layers.0.weight".
  c10::IValue get(std::string_view name) const;
  void set(std::string_view name, const c10::IValue& value) const;

  void train(bool on = true) const;
  void eval() const;
  bool is_training() const;

  const std::map<std::string, std::string>& extra_files() const;  // name to content
  // Writes the program with its present state and its extra files. Throws ArchiveError.
  void save(const std::string& path) const;

  struct Impl;
  explicit Module(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

 private:
  std::shared_ptr<Impl> impl_;
};

// Tensors go to `device`, or else to where they were saved from. These throw ArchiveError.
Module load(const std::string& path, std::optional<c10::Device> device = std::nullopt);
// Leaves the weights in the file, whose memory all who map it share. It must not change while the module lives.
Module load_mapped(const std::string& path, std::optional<c10::Device> device = std::nullopt);
Module load_bytes(std::string_view bytes, std::optional<c10::Device> device = std::nullopt);

}  // namespace torchscribe
