// Values in JSON, with their sharing and their cycles.
#pragma once

#include <unordered_map>
#include <vector>

#include "archive/tensors.h"
#include "values/value.h"

namespace torchscribe {

// Containers are numbered as they are met, so a reader must meet values in the order of the writer.
class ValueWriter {
 public:
  explicit ValueWriter(TensorWriter& tensors) : tensors_(tensors) {}

  Json write(const Value& value, int depth = 0);
  Json class_table() const;

 private:
  Json write_instance(const Value& value, int depth);
  size_t class_index(const ClassRef& cls);

  TensorWriter& tensors_;
  std::vector<ClassRef> classes_;
  std::unordered_map<const void*, size_t> numbers_;
};

class ValueReader {
 public:
  ValueReader(const Json& class_table, std::vector<at::Tensor> tensors);

  Value read(const Json& record);

 private:
  Value read_instance(Kind kind, const Json& record);
  ClassRef optional_class(const Json& record) const;

  std::vector<at::Tensor> tensors_;
  std::vector<ClassRef> classes_;
  std::vector<Value> instances_;
};

}  // namespace torchscribe
