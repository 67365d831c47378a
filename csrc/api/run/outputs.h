// Where torchscribe-run puts a result, or the items of a generator.
#pragma once

#include <functional>
#include <optional>

#include "api/run/options.h"
#include "values/value.h"

namespace torchscribe {

class Output {
 public:
  using Next = std::function<std::optional<Value>()>;

  // If the result goes to the standard output, and is not raw, whatever else is printed goes to stderr from now on.
  explicit Output(const Options& options);

  void write(const Value& result) const;
  void write_items(const Next& next) const;

 private:
  std::string line_for(const Value& value) const;

  enum class Format { Json, Raw, Npy, Safetensors } format_;
  std::string path_;
};

}  // namespace torchscribe
