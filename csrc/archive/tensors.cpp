#include "archive/tensors.h"

#include <ATen/ops/_validate_sparse_compressed_tensor_args.h>
#include <ATen/ops/_validate_sparse_coo_tensor_args.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/sparse_compressed_tensor.h>
#include <ATen/ops/sparse_coo_tensor.h>
#include <ATen/ops/zeros.h>
#include <torchscribe/error.h>

#include "values/cuda_library.h"
#include "values/error.h"

namespace torchscribe {
namespace {

constexpr size_t kMaxRepeatedBytes = 1 << 20;

struct View {
  std::vector<int64_t> sizes, strides;
  int64_t offset = 0;

  bool fits(size_t storage_size, c10::ScalarType dtype) const {
    if (offset < 0 || sizes.size() != strides.size()) return false;
    int64_t last = offset;
    bool empty = false, overflow = false;
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] < 0 || strides[i] < 0) return false;
      int64_t reach = 0;
      overflow |=
          __builtin_mul_overflow(sizes[i] - 1, strides[i], &reach) || __builtin_add_overflow(last, reach, &last);
      empty |= sizes[i] == 0;
    }
    return empty || (!overflow && static_cast<size_t>(last) < storage_size / c10::elementSize(dtype));
  }
};

at::Tensor as_bytes(const c10::Storage& storage) {
  return at::empty({0}, at::dtype(at::kByte).device(storage.device())).set_(storage);
}

[[noreturn]] void refuse_device(c10::Device device, const std::string& cause) {
  throw ArchiveError("it cannot be put on " + device.str() + " (" + cause + "); name another device to load it onto");
}

void prepare_device(c10::Device device) {
  if (!device.is_cuda()) return;
  if (const std::optional<std::string> obstacle = prepare_cuda(device)) refuse_device(device, *obstacle);
}

c10::Storage move_to(const c10::Storage& storage, c10::Device device) try {
  return device.is_cpu() ? storage : as_bytes(storage).to(device).storage();
} catch (const c10::Error&) {
  refuse_device(device, current_error().message());
}

std::vector<c10::Storage> read_storages(const safetensors::File& file, const Json& table,
                                        std::optional<c10::Device> device) {
  std::unordered_map<std::string_view, const safetensors::Entry*> unused;
  for (const safetensors::Entry& entry : file.entries) unused[entry.name] = &entry;
  std::vector<c10::Storage> storages;
  for (const Json& record : table.array()) {
    const auto entry = unused.extract(record["entry"].string());
    if (!entry) throw ArchiveError("the entry '" + record["entry"].string() + "' is missing or used twice");
    const c10::Device target = device ? *device : parse_device(record["device"].string()).as_device();
    prepare_device(target);
    storages.push_back(move_to(file.storage(*entry.mapped()), target));
  }
  return storages;
}

at::Tensor read_view(const Json& record, const std::vector<c10::Storage>& storages,
                     const std::vector<at::Tensor>& earlier) {
  const c10::Storage& storage = storages[record["storage"].index(storages.size())];
  const c10::ScalarType dtype = read_torch_constant(record["dtype"], Kind::Dtype).as_dtype();
  if (c10::isQIntType(dtype)) throw ArchiveError("a tensor is quantized");
  const View view{record["sizes"].integers(), record["strides"].integers(), record["offset"].integer()};
  if (!view.fits(storage.nbytes(), dtype)) throw ArchiveError("a tensor reaches outside its storage");
  if (storage.nbytes() && reinterpret_cast<uintptr_t>(storage.data()) % c10::elementSize(dtype) != 0) {
    throw ArchiveError("a tensor is not aligned");
  }
  at::Tensor tensor = at::empty({0}, at::dtype(dtype).device(storage.device()));
  tensor.set_(storage, view.offset, view.sizes, view.strides);
  tensor._set_conj(record.flag("conj"));
  tensor._set_neg(record.flag("neg"));
  const Json* sibling = record.find("shares_version_with");
  tensor.unsafeGetTensorImpl()->set_version_counter(
      sibling ? earlier[sibling->index(earlier.size())].unsafeGetTensorImpl()->version_counter()
              : c10::VariableVersion(0));
  return tensor;
}

at::Tensor read_sparse(const Json& record, const std::vector<at::Tensor>& earlier) {
  const c10::Layout layout = read_torch_constant(record["layout"], Kind::Layout).as_layout();
  const std::vector<int64_t> sizes = record["sizes"].integers();
  const auto part = [&](std::string_view name) {
    const at::Tensor& tensor = earlier[record[name].index(earlier.size())];
    // Checking the indices takes time for each, and a stride of 0 would make any number of them.
    const bool repeats = tensor.layout() != at::kStrided ||
                         (name != "values" && tensor.nbytes() > tensor.storage().nbytes() + kMaxRepeatedBytes);
    if (repeats) throw ArchiveError("the " + std::string(name) + " of a sparse tensor are not stored one by one");
    return tensor;
  };
  const at::Tensor indices = part("indices"), values = part("values");
  const at::TensorOptions options = values.options().layout(layout);
  if (layout == at::kSparse) {
    at::_validate_sparse_coo_tensor_args(indices, values, sizes, record.flag("coalesced"));
    return at::sparse_coo_tensor(indices, values, sizes, options, record.flag("coalesced"));
  }
  at::_validate_sparse_compressed_tensor_args(part("compressed_indices"), indices, values, sizes, layout);
  return at::sparse_compressed_tensor(part("compressed_indices"), indices, values, sizes, options);
}

}  // namespace

Value read_torch_constant(const Json& name, Kind kind) {
  const std::optional<Value> constant = parse_torch_constant(name.string());
  if (constant && constant->is(kind)) return *constant;
  throw ArchiveError("this PyTorch has no " + std::string(kind_name(kind)) + " named " + name.string());
}

Json::Object TensorWriter::describe_view(const at::Tensor& tensor) {
  const View view{tensor.sizes().vec(), tensor.strides().vec(), tensor.storage_offset()};
  if (!view.fits(tensor.storage().nbytes(), tensor.scalar_type()))
    throw ArchiveError("a tensor's storage has been freed");
  const auto [found, is_new] = storage_indices_.emplace(tensor.storage().unsafeGetStorageImpl(), storages_.size());
  if (is_new) storages_.push_back({tensor.storage()});
  size_t& alignment = storages_[found->second].entry.alignment;
  alignment = std::max(alignment, tensor.itemsize());

  Json::Object record{{"storage", found->second},
                      {"dtype", torch_name(tensor.scalar_type())},
                      {"sizes", Json::array_of(view.sizes)},
                      {"strides", Json::array_of(view.strides)},
                      {"offset", view.offset}};
  if (tensor.is_conj()) record.emplace_back("conj", true);
  if (tensor.is_neg()) record.emplace_back("neg", true);
  // Views of one base share a version counter, which is how autograd notices a write through any of them.
  const void* base = tensor.is_view() ? tensor._base().unsafeGetTensorImpl() : tensor.unsafeGetTensorImpl();
  if (const auto [first, is_first] = first_views_.emplace(base, records_.size()); !is_first) {
    record.emplace_back("shares_version_with", first->second);
  }
  return record;
}

Json::Object TensorWriter::describe_sparse(const at::Tensor& tensor) {
  Json::Object record{{"layout", torch_name(tensor.layout())}, {"sizes", Json::array_of(tensor.sizes())}};
  const at::Tensor data = tensor.detach();
  if (tensor.layout() == at::kSparse) {
    record.emplace_back("indices", add(data._indices()));
    record.emplace_back("values", add(data._values()));
    record.emplace_back("coalesced", data.is_coalesced());
  } else {
    const bool by_rows = tensor.layout() == at::kSparseCsr || tensor.layout() == at::kSparseBsr;
    record.emplace_back("compressed_indices", add(by_rows ? data.crow_indices() : data.ccol_indices()));
    record.emplace_back("indices", add(by_rows ? data.col_indices() : data.row_indices()));
    record.emplace_back("values", add(data.values()));
  }
  return record;
}

size_t TensorWriter::add(const at::Tensor& tensor) {
  if (auto found = tensor_indices_.find(tensor.unsafeGetTensorImpl()); found != tensor_indices_.end()) {
    return found->second;
  }
  const char* obstacle = tensor.is_quantized()                            ? "is quantized"
                         : tensor.is_nested()                             ? "is nested"
                         : tensor.is_mkldnn()                             ? "has oneDNN's layout"
                         : tensor.is_meta()                               ? "is on the meta device, with no data"
                         : tensor.key_set().has(c10::DispatchKey::Python) ? "is of a Python subclass"
                                                                          : nullptr;
  if (obstacle) throw ArchiveError(std::string("a tensor ") + obstacle);

  Json::Object record = tensor.layout() == at::kStrided ? describe_view(tensor) : describe_sparse(tensor);
  if (tensor.requires_grad()) record.emplace_back("requires_grad", true);
  if (tensor.is_leaf() && tensor.grad_dtype() != tensor.scalar_type()) {
    record.emplace_back("grad_dtype", tensor.grad_dtype() ? Json(torch_name(*tensor.grad_dtype())) : Json());
  }
  records_.push_back(std::move(record));
  tensors_.push_back(tensor);
  return tensor_indices_[tensor.unsafeGetTensorImpl()] = records_.size() - 1;
}

void TensorWriter::offer_name(const at::Tensor& tensor, const std::string& name) {
  if (tensor.layout() != at::kStrided || name.starts_with(kReservedPrefix) || name == safetensors::kMetadataKey) return;
  safetensors::Entry& entry = storages_[storage_indices_.at(tensor.storage().unsafeGetStorageImpl())].entry;
  const bool covers = tensor.is_contiguous() && tensor.nbytes() == tensor.storage().nbytes();
  const bool plain = safetensors::has_dtype(tensor.scalar_type()) && !tensor.is_conj() && !tensor.is_neg();
  if (entry.name.empty() && covers && plain && tensor.nbytes() % entry.alignment == 0) {
    entry = {name, tensor.scalar_type(), tensor.sizes().vec(), {}, entry.alignment};
  }
}

Json TensorWriter::storage_table(std::vector<safetensors::Entry>& entries) {
  Json::Array table;
  for (auto& [storage, entry, bytes] : storages_) {
    bytes = as_bytes(storage).cpu();
    if (const int64_t padding = -storage.nbytes() % entry.alignment) {
      const at::Tensor padded = at::zeros({bytes.numel() + padding}, at::kByte);
      padded.narrow(0, 0, bytes.numel()).copy_(bytes);
      bytes = padded;
    }
    entry.bytes = {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
    if (entry.name.empty()) {
      entry.name = c10::str(kReservedPrefix, "storage.", table.size());
      entry.shape = {bytes.numel()};
    }
    entries.push_back(entry);
    table.push_back(Json::Object{{"entry", entry.name}, {"device", storage.device().str()}});
  }
  return table;
}

std::vector<at::Tensor> read_tensors(const safetensors::File& file, const Json& storage_table, const Json& tensor_table,
                                     std::optional<c10::Device> device) {
  if (device) prepare_device(*device);
  const std::vector<c10::Storage> storages = read_storages(file, storage_table, device);
  std::vector<at::Tensor> tensors;
  for (const Json& record : tensor_table.array()) {
    const at::Tensor tensor =
        record.find("layout") ? read_sparse(record, tensors) : read_view(record, storages, tensors);
    if (record.flag("requires_grad")) tensor.set_requires_grad(true);
    if (const Json* name = record.find("grad_dtype")) {
      tensor.set_grad_dtype(name->is_null() ? std::nullopt
                                            : std::optional(read_torch_constant(*name, Kind::Dtype).as_dtype()));
    }
    tensors.push_back(tensor);
  }
  return tensors;
}

}  // namespace torchscribe
