// A user's own operator library.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {

std::tuple<at::Tensor, int64_t> clip_and_count(const at::Tensor& x, double limit) {
  TORCH_CHECK_VALUE(limit >= 0, "the limit is negative");
  return {x.clamp(-limit, limit), x.abs().gt(limit).sum().item<int64_t>()};
}

void accumulate(at::Tensor& total, const at::Tensor& x) { total.add_(x.sum()); }

}  // namespace

TORCH_LIBRARY(scribe_test, library) {
  library.def("clip_and_count(Tensor x, float limit=0.5) -> (Tensor, int)", clip_and_count);
  library.def("accumulate(Tensor(a!) total, Tensor x) -> ()", accumulate);
}
