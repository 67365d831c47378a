// Takes tensors into and out of a level of torch.func.
#include <ATen/WrapDimUtils.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>
#include <ATen/functorch/TensorWrapper.h>

#include "values/internal.h"

namespace torchscribe::values {
namespace {

using namespace at::functorch;

int64_t open_level(const Value& given) {
  const std::optional<DynamicLayer> layer = maybeCurrentDynamicLayer();
  if (!layer || given.as_int() < 1 || given.as_int() > layer->layerId()) fail(RuntimeError, "this transform has ended");
  return given.as_int();
}

Value batch(Args args) { return addBatchDim(args[0].as_tensor(), args[1].as_int(), open_level(args[2])); }

// What does not vary over the batch is repeated.
Value unbatch(Args args) {
  const at::Tensor& tensor = args[0].as_tensor();
  const BatchedTensorImpl* batched = maybeGetBatchedImpl(tensor);
  if (batched && batched->level() == args[1].as_int())
    return batched->value().movedim(batched->bdim(), args[3].as_int());
  std::vector<int64_t> sizes = tensor.sizes().vec();
  const int64_t dim = at::maybe_wrap_dim(args[3].as_int(), tensor.dim() + 1);
  sizes.insert(sizes.begin() + dim, args[2].as_int());
  return tensor.unsqueeze(dim).expand(sizes);
}

Value is_batched(Args args) { return isBatchedTensor(args[0].as_tensor()); }

Value is_wrapped(Args args) {
  return isBatchedTensor(args[0].as_tensor()) || maybeGetTensorWrapper(args[0].as_tensor());
}

Value wrap(Args args) { return makeTensorWrapper(args[0].as_tensor(), open_level(args[1])); }

Value unwrap(Args args) {
  const TensorWrapper* wrapper = maybeGetTensorWrapper(args[0].as_tensor());
  return wrapper && wrapper->level() == args[1].as_int() ? Value(wrapper->value()) : args[0];
}

constexpr uint32_t kMoves = kReadsTensorMetadata | kReadsModes | kFresh | kAliasesInput | kRaises;
constexpr Primitive kRows[] = {
    {"transform::batch", 3, 3, 1, kMoves, batch},
    {"transform::unbatch", 4, 4, 1, kMoves, unbatch},
    {"transform::is_batched", 1, 1, 1, kReadsTensorMetadata, is_batched},
    {"transform::is_wrapped", 1, 1, 1, kReadsTensorMetadata, is_wrapped},
    {"transform::wrap", 2, 2, 1, kMoves, wrap},
    {"transform::unwrap", 2, 2, 1, kMoves, unwrap},
};

}  // namespace

Rows transformed_tensor_rows() { return kRows; }

}  // namespace torchscribe::values
