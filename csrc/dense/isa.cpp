#include "dense/isa.h"

#include <ATen/Version.h>

namespace torchscribe::dense {

Isa host_isa() {
  static const Isa isa = [] {
    const std::string name = at::get_cpu_capability();
    return name == "AVX512" ? Isa::Avx512 : name == "AVX2" ? Isa::Avx2 : Isa::Baseline;
  }();
  return isa;
}

}  // namespace torchscribe::dense
