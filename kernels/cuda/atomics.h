// Atomics on whole numbers, in the GPU's main or shared memory. Each returns the old value.
//
// Kernels use them only where the order of the threads cannot reach a result: to count, and to claim scratch space.
#pragma once

#include <cstdint>
#include <type_traits>

#include "portable.h"

namespace recsys::device {

// CUDA's functions take `unsigned long long`, which is another type than uint64_t.
template <class T>
using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;

#ifdef __CUDA_ARCH__
#define RECSYS_ATOMIC(Name, on_host)                                  \
  template <class T>                                                  \
  RECSYS_PORTABLE inline T Atomic##Name(T& at, Word<T> value) {       \
    return atomic##Name(reinterpret_cast<Word<T>*>(&at), value);      \
  }
#else
#define RECSYS_ATOMIC(Name, on_host)                                  \
  template <class T>                                                  \
  RECSYS_PORTABLE inline T Atomic##Name(T& at, Word<T> value) {       \
    const Word<T> old = at;                                           \
    at = on_host;                                                     \
    return old;                                                       \
  }
#endif

RECSYS_ATOMIC(Add, old + value)
RECSYS_ATOMIC(Sub, old - value)
RECSYS_ATOMIC(Or, old | value)
RECSYS_ATOMIC(Min, old < value ? old : value)
RECSYS_ATOMIC(Max, old > value ? old : value)
#undef RECSYS_ATOMIC

// Stores the value if all the bits there are ones.
template <class T>
RECSYS_PORTABLE inline T AtomicClaim(T& at, T value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(reinterpret_cast<Word<T>*>(&at), ~Word<T>{0}, static_cast<Word<T>>(value));
#else
  const T old = at;
  if (old == ~T{0}) at = value;
  return old;
#endif
}

}  // namespace recsys::device
