#include "dense/isa.h"

#include <ATen/Version.h>
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace torchscribe::dense {

Isa host_isa() {
  static const Isa isa = [] {
    const std::string name = at::get_cpu_capability();
    return name == "AVX512" ? Isa::Avx512 : name == "AVX2" ? Isa::Avx2 : Isa::Baseline;
  }();
  return isa;
}

bool host_multiplies_bfloat16() {
#if defined(__x86_64__)
  return host_isa() == Isa::Avx512 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

bool host_sums_byte_products() {
#if defined(__x86_64__)
  constexpr unsigned kAvxVnni = 1 << 4;
  unsigned features, unused;
  if (host_isa() == Isa::Avx512) return __builtin_cpu_supports("avx512vnni");
  return host_isa() == Isa::Avx2 && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) &&
         features & kAvxVnni;
#elif defined(__aarch64__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return false;
#endif
}

}  // namespace torchscribe::dense
