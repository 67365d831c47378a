// Runs a saved program from C++, with no Python.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <torchscribe/error.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace torchscribe {

// A loaded function or module. Copies share its state, and any number of threads may call it.
class __attribute__((visibility("default"))) Module {
 public:
  // These run in the calling thread's grad, inference and autocast modes, and throw Error.
  c10::IValue forward(const std::vector<c10::IValue>& arguments) const;
  c10::IValue call(std::string_view method, const std::vector<c10::IValue>& arguments) const;

  struct Impl;
  explicit Module(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

 private:
  std::shared_ptr<Impl> impl_;
};

// Tensors go to `device`, or else to where they were saved from. These throw ArchiveError.
Module load(const std::string& path, std::optional<c10::Device> device = std::nullopt);
Module load_bytes(std::string_view bytes, std::optional<c10::Device> device = std::nullopt);

}  // namespace torchscribe
