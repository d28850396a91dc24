// Marks for code that both processors compile.
#pragma once

#ifdef __CUDACC__
#define RECSYS_PORTABLE __host__ __device__
#else
#define RECSYS_PORTABLE
#endif

#ifdef __CUDA_ARCH__
#define RECSYS_UNROLL _Pragma("unroll")
#define RECSYS_NO_UNROLL _Pragma("unroll 1")
#else
#define RECSYS_UNROLL
#define RECSYS_NO_UNROLL
#endif
