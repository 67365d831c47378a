// The arguments of torchscribe-run's call, from its files and its command line.
#pragma once

#include "api/flat_tensors.h"
#include "api/run/options.h"

namespace torchscribe {

class Inputs {
 public:
  Inputs(const Program& program, const Method& method, const Options& options);

  // A copy for each call, which may write to it.
  Call prepare(c10::Device device) const;

 private:
  void add_file(const std::string& path);
  void add_json(const std::string& name, const Json& json);

  const Program& program_;
  const Method& method_;
  const Options& options_;
  safetensors::Tensors tensors_;
  Keywords values_;
};

}  // namespace torchscribe
