// Kernels whose threads work together. The operator() of such a kernel does the work of one warp, and spells out what
// its 32 lanes do in steps: calls of Warp::Each. A GPU runs a step's lanes at once, and the host runs them in a loop.
//
// Code outside the steps must be the same for all lanes. Within a step no lane reads what another writes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "portable.h"

namespace recsys::device {

constexpr int kLanes = 32;

// A value that each lane keeps between steps. On a GPU it is a register, so only `[lane]` with one's own lane works.
template <class T>
struct PerLane {
#ifdef __CUDA_ARCH__
  static constexpr int kHeld = 1;
#else
  static constexpr int kHeld = kLanes;
#endif
  RECSYS_PORTABLE T& operator[](int lane) { return values[lane % kHeld]; }
  RECSYS_PORTABLE const T& operator[](int lane) const { return values[lane % kHeld]; }
  T values[kHeld];
};

struct Warp {
  uint32_t index;
  float* scratch;  // shared memory: the kernel's kScratch floats
  bool backwards;  // the order of the lanes on the host

  template <class Step>
  RECSYS_PORTABLE void Each(Step step) const {
#ifdef __CUDA_ARCH__
    step(static_cast<int>(threadIdx.x % kLanes));
    __syncwarp();
#else
    for (int i = 0; i < kLanes; ++i) step(backwards ? kLanes - 1 - i : i);
#endif
  }

  // A step that gives a bit for each lane.
  template <class Step>
  RECSYS_PORTABLE uint32_t Ballot(Step step) const {
#ifdef __CUDA_ARCH__
    return __ballot_sync(~0u, step(static_cast<int>(threadIdx.x % kLanes)));
#else
    uint32_t bits = 0;
    Each([&](int lane) { bits |= static_cast<uint32_t>(step(lane)) << lane; });
    return bits;
#endif
  }

  // Within a step, another lane's value. All lanes must make the call together.
  template <class T>
  RECSYS_PORTABLE T Shuffle(const PerLane<T>& values, int from) const {
#ifdef __CUDA_ARCH__
    return __shfl_sync(~0u, values[0], from);
#else
    return values[from];
#endif
  }

  // Gives each lane the sum over its aligned group of `lanes`, a power of two. All get the same bits.
  template <class T>
  RECSYS_PORTABLE void Sum(PerLane<T>& values, int lanes) const {
    for (int distance = 1; distance < lanes; distance *= 2) {
      const PerLane<T> before = values;
      Each([&](int lane) { values[lane] += Shuffle(before, lane ^ distance); });
    }
  }

  RECSYS_PORTABLE uint32_t Total(const PerLane<uint32_t>& values) const {
#ifdef __CUDA_ARCH__
    return __reduce_add_sync(~0u, values[0]);
#else
    uint32_t total = 0;
    for (int lane = 0; lane < kLanes; ++lane) total += values[lane];
    return total;
#endif
  }

  // Adds to each lane's value those of the lanes before it, and returns the total.
  RECSYS_PORTABLE uint32_t Accumulate(PerLane<uint32_t>& values) const {
#ifdef __CUDA_ARCH__
    RECSYS_UNROLL
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const uint32_t earlier = __shfl_up_sync(~0u, values[0], distance);
      if (threadIdx.x % kLanes >= distance) values[0] += earlier;
    }
#else
    for (int lane = 1; lane < kLanes; ++lane) values[lane] += values[lane - 1];
#endif
    return Shuffle(values, kLanes - 1);
  }
};

template <class Body>
constexpr bool kTakesWarp = std::is_invocable_v<Body, Warp>;

template <class Body, class = void>
constexpr int kScratchOf = 0;
template <class Body>
constexpr int kScratchOf<Body, std::void_t<decltype(Body::kScratch)>> = Body::kScratch;

// Divides a warp into groups of lanes, each of which works on one row.
struct LaneGroups {
  // The smallest groups that have a lane for each of a row's packs, or else the whole warp.
  static LaneGroups For(int packs) {
    LaneGroups groups{0};
    while (groups.lanes() < packs && groups.lanes() < kLanes) ++groups.shift;
    return groups;
  }

  RECSYS_PORTABLE int lanes() const { return 1 << shift; }
  RECSYS_PORTABLE int count() const { return kLanes >> shift; }
  RECSYS_PORTABLE int GroupOf(int lane) const { return lane >> shift; }
  RECSYS_PORTABLE int PlaceOf(int lane) const { return lane & (lanes() - 1); }

  int shift;
};

RECSYS_PORTABLE inline int CountBits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

// How many bits it takes to write the number.
RECSYS_PORTABLE inline int BitWidth(uint32_t number) {
#ifdef __CUDA_ARCH__
  return 32 - __clz(number);
#else
  return number ? 32 - __builtin_clz(number) : 0;
#endif
}

RECSYS_PORTABLE inline int LowestBit(uint32_t bits) { return BitWidth(bits & -bits) - 1; }

// The position of the set bit that has `below` set bits below it.
RECSYS_PORTABLE inline int NthBit(uint32_t bits, int below) {
  int position = 0;
  RECSYS_UNROLL
  for (int step = kLanes / 2; step > 0; step /= 2) {
    if (CountBits(bits << (kLanes - position - step)) <= below) position += step;
  }
  return position;
}

}  // namespace recsys::device
