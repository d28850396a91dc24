// Kernels whose warps work together. As in warp.h the work is spelt out in steps, which a GPU's threads run at once and
// the host runs in a loop. Each step ends with a barrier.
//
// Such a kernel names its `kThreads`, and the struct `Shared` that they have in common. Code outside the steps must be
// the same for all threads, and must use Read for what a later step changes.
#pragma once

#include "cuda/atomics.h"
#include "cuda/warp.h"

namespace recsys::device {

template <class Body>
struct Block {
  static constexpr int kThreads = Body::kThreads, kWarps = kThreads / kLanes;

  struct Memory {
    typename Body::Shared own;
    uint32_t counts[kWarps];
  };

  uint32_t index;
  Memory* memory;
  bool backwards;  // the order of the threads on the host

  RECSYS_PORTABLE typename Body::Shared& shared() const { return memory->own; }

  template <class Step>
  RECSYS_PORTABLE void Each(Step step) const {
#ifdef __CUDA_ARCH__
    step(static_cast<int>(threadIdx.x));
    __syncthreads();
#else
    for (int i = 0; i < kThreads; ++i) step(backwards ? kThreads - 1 - i : i);
#endif
  }

  // A step whose warps are numbered within the block.
  template <class Step>
  RECSYS_PORTABLE void EachWarp(Step step) const {
#ifdef __CUDA_ARCH__
    step(Warp{__shfl_sync(~0u, threadIdx.x / kLanes, 0), nullptr, false});
    __syncthreads();
#else
    for (uint32_t i = 0; i < kWarps; ++i) step(Warp{backwards ? kWarps - 1 - i : i, nullptr, backwards});
#endif
  }

  // A step that calls step(i) for each i below `count`.
  template <class Step>
  RECSYS_PORTABLE void For(uint32_t count, Step step) const {
    Each([&](int thread) {
      for (uint64_t i = thread; i < count; i += kThreads) step(static_cast<uint32_t>(i));
    });
  }

  template <class Step>
  RECSYS_PORTABLE void Once(Step step) const {
    For(1, [&](uint32_t) { step(); });
  }

  template <class T>
  RECSYS_PORTABLE T Read(const T& value) const {
    const T copy = value;
    Each([](int) {});
    return copy;
  }

  // Each warp's strip of `count` items: neighbours, in whole rounds of 32.
  struct Strip {
    RECSYS_PORTABLE Strip(Warp warp, uint32_t count) {
      const uint64_t size = (uint64_t{count} + kThreads - 1) / kThreads * kLanes, first = warp.index * size;
      begin = first < count ? first : count;
      end = first + size < count ? first + size : count;
    }
    uint32_t begin, end;
  };

  // Returns the sum of value(i) over the i below `count`.
  template <class Value>
  RECSYS_PORTABLE uint32_t Sum(uint32_t count, Value value) const {
    SumStrips(count, value);
    return Read(SumBefore(kWarps));
  }

  // The same, and it calls use(i, the sum of the values before it). That may change no value but its own.
  template <class Value, class Use>
  RECSYS_PORTABLE uint32_t Scan(uint32_t count, Value value, Use use) const {
    SumStrips(count, value);
    const uint32_t total = SumBefore(kWarps);
    EachWarp([&](Warp warp) {
      const Strip strip(warp, count);
      uint32_t before = SumBefore(warp.index);
      for (uint32_t first = strip.begin; first < strip.end; first += kLanes) {
        PerLane<uint32_t> own, sums;
        warp.Each([&](int lane) { own[lane] = sums[lane] = first + lane < strip.end ? value(first + lane) : 0; });
        const uint32_t round = warp.Accumulate(sums);
        warp.Each([&](int lane) {
          if (first + lane < strip.end) use(first + lane, before + sums[lane] - own[lane]);
        });
        before += round;
      }
    });
    return total;
  }

  // Returns true in the last of `blocks` blocks to get here, which then sees all that the others wrote before. The
  // counter starts at 0, and is left so.
  RECSYS_PORTABLE bool IsLast(uint32_t& counter, uint32_t blocks) const {
    Once([&] {
      Fence();
      memory->counts[0] = AtomicAdd(counter, 1) == blocks - 1;
      if (memory->counts[0]) counter = 0;
      Fence();
    });
    return Read(memory->counts[0]);
  }

 private:
  template <class Value>
  RECSYS_PORTABLE void SumStrips(uint32_t count, Value value) const {
    EachWarp([&](Warp warp) {
      const Strip strip(warp, count);
      PerLane<uint32_t> sums = {};
      warp.Each([&](int lane) {
        for (uint32_t i = strip.begin + lane; i < strip.end; i += kLanes) sums[lane] += value(i);
      });
      const uint32_t sum = warp.Total(sums);
      warp.Each([&](int lane) {
        if (lane == 0) memory->counts[warp.index] = sum;
      });
    });
  }

  RECSYS_PORTABLE uint32_t SumBefore(int warps) const {
    uint32_t sum = 0;
#ifdef __CUDA_ARCH__
    const int lane = threadIdx.x % kLanes;
    sum = __reduce_add_sync(~0u, lane < warps ? memory->counts[lane] : 0);
#else
    for (int i = 0; i < warps; ++i) sum += memory->counts[i];
#endif
    return sum;
  }

  RECSYS_PORTABLE static void Fence() {
#ifdef __CUDA_ARCH__
    __threadfence();
#endif
  }
};

template <class Body, class = void>
constexpr bool kTakesBlock = false;
template <class Body>
constexpr bool kTakesBlock<Body, std::void_t<typename Body::Shared>> = true;

}  // namespace recsys::device
