// The file's tables of storages and of the tensors that view them.
#pragma once

#include <optional>
#include <unordered_map>

#include "archive/safetensors.h"
#include "values/value.h"

namespace torchscribe {

inline constexpr std::string_view kReservedPrefix = "__torchscribe__.";

class TensorWriter {
 public:
  // The tensor's index in the table. Adding it again gives the same index.
  size_t add(const at::Tensor& tensor);
  // Offers a state_dict name for the storage of a tensor that has been added.
  void offer_name(const at::Tensor& tensor, const std::string& name);

  Json tensor_table() const { return records_; }
  // Appends one entry a storage, whose bytes live as long as this writer, and returns the storage table.
  Json storage_table(std::vector<safetensors::Entry>& entries);

 private:
  struct Stored {
    c10::Storage storage;
    safetensors::Entry entry;  // has no name until one is offered
    at::Tensor bytes;
  };

  Json::Object describe_view(const at::Tensor& tensor);
  Json::Object describe_sparse(const at::Tensor& tensor);

  Json::Array records_;
  std::vector<at::Tensor> tensors_;  // keeps the addresses below unique
  std::vector<Stored> storages_;
  std::unordered_map<const void*, size_t> tensor_indices_, storage_indices_, first_views_;
};

// A dtype, layout or memory format, from its name.
Value read_torch_constant(const Json& name, Kind kind);

std::vector<at::Tensor> read_tensors(const safetensors::File& file, const Json& storage_table, const Json& tensor_table,
                                     std::optional<c10::Device> device);

}  // namespace torchscribe
