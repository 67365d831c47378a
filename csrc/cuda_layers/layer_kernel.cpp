#include "cuda_layers/layer_kernel.h"

#include <map>
#include <mutex>

#include "kernels/cuda_prelude.h"
#include "system/forking.h"
#include "values/stand_in.h"

namespace torchscribe::cuda_layers {
namespace {

std::string source_for(c10::ScalarType dtype, std::initializer_list<Constant> constants,
                       std::initializer_list<std::string_view> parts) {
  const std::string name = dtype == c10::kHalf ? "f16" : "bf16";
  std::string source(kernels::kCudaPrelude);
  source += dtype == c10::kFloat ? "typedef f32 T;\n#define WIDE(x) (x)\n#define STORED(x) (x)\n"
                                 : c10::str("typedef unsigned short T;\n#define WIDE widen_", name,
                                            "\n#define STORED(x) narrow_", name, "(round_", name, "(x))\n");
  source += c10::str("constexpr int THREADS = ", kThreads, ", LANES = ", kernels::kCudaVectorBytes, " / sizeof(T);\n");
  for (const auto& [constant, value] : constants) source += c10::str("constexpr int ", constant, " = ", value, ";\n");
  for (std::string_view part : parts) source += part;
  return source;
}

}  // namespace

const kernels::CudaKernel* find_kernel(const at::Tensor& result, std::initializer_list<Constant> constants,
                                       std::initializer_list<std::string_view> parts) {
  std::vector<int64_t> key = {result.device().index(), static_cast<int64_t>(result.scalar_type())};
  for (std::string_view part : parts) key.push_back(reinterpret_cast<intptr_t>(part.data()));
  for (const Constant& constant : constants) key.push_back(constant.value);
  static auto& known = *new std::map<std::vector<int64_t>, std::optional<kernels::CudaKernel>>();
  static Mutex mutex;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known.try_emplace(std::move(key));
  try {
    if (is_new) entry->second.emplace(source_for(result.scalar_type(), constants, parts), result.device().index());
  } catch (const kernels::BuildError& error) {
    kernels::warn_unbuilt(kernels::Target::Cuda, error.what());
  }
  return entry->second ? &*entry->second : nullptr;
}

int64_t address_of(const at::Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<intptr_t>(tensor.const_data_ptr()) : 0;
}

bool has_aligned_rows(const at::Tensor& tensor) {
  const auto is_whole = [&](int64_t count) { return count * tensor.element_size() % kernels::kCudaVectorBytes == 0; };
  return kernels::is_aligned(tensor.const_data_ptr()) && tensor.stride(-1) == 1 && is_whole(tensor.size(-1)) &&
         std::ranges::all_of(tensor.strides().slice(0, tensor.dim() - 1), is_whole);
}

const at::Tensor* tensor_on(c10::Device device, const Value& value) {
  const at::Tensor* tensor = stand_in::plain_tensor(value);
  return tensor && tensor->device() == device && !stand_in::is_intercepted() ? tensor : nullptr;
}

}  // namespace torchscribe::cuda_layers
