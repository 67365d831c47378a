// NVIDIA's runtime headers include this one, which comes only with its compiler.
#pragma once

#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __inline__ inline
#define CUDARTAPI
#define CUDARTAPI_CDECL
