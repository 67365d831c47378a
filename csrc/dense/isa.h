// Every file in dense/simd/ and kernels/simd/ is compiled once for each instruction set, into a namespace of that name.
// Such a file must call no inline function or template from outside that namespace: the linker could keep its AVX-512
// copy for everyone.
#pragma once

namespace torchscribe::dense {

enum class Isa { Baseline, Avx2, Avx512 };  // on ARM, the baseline is NEON

// The one that PyTorch's own kernels use, so ATEN_CPU_CAPABILITY lowers it.
Isa host_isa();
// Whether the CPU sums products of bytes in one instruction, on vectors of that width.
bool host_sums_byte_products();
// Whether it has products of bfloat16, with which PyTorch's oneDNN outruns any in float32.
bool host_multiplies_bfloat16();

}  // namespace torchscribe::dense

// Inside torchscribe::dense, TORCHSCRIBE_PER_ISA(void f(int);) declares f for each instruction set, and
// TORCHSCRIBE_HOST_ISA(f) is the one to call.
#if defined(__x86_64__)
#define TORCHSCRIBE_PER_ISA(...) \
  namespace baseline {           \
  __VA_ARGS__                    \
  }                              \
  namespace avx2 {               \
  __VA_ARGS__                    \
  }                              \
  namespace avx512 {             \
  __VA_ARGS__                    \
  }
#define TORCHSCRIBE_HOST_ISA_IN(space, name)                                                   \
  (::torchscribe::dense::host_isa() == ::torchscribe::dense::Isa::Avx512 ? space::avx512::name \
   : ::torchscribe::dense::host_isa() == ::torchscribe::dense::Isa::Avx2 ? space::avx2::name   \
                                                                         : space::baseline::name)
#else
#define TORCHSCRIBE_PER_ISA(...) \
  namespace baseline {           \
  __VA_ARGS__                    \
  }
#define TORCHSCRIBE_HOST_ISA_IN(space, name) (space::baseline::name)
#endif
#define TORCHSCRIBE_HOST_ISA(name) TORCHSCRIBE_HOST_ISA_IN(::torchscribe::dense, name)
