// Copies many rectangles between matrices in one launch: what slices, casts, sums and a concatenation would do in many.
#pragma once

#include "cuda/job_list.h"
#include "cuda/row_kernels.h"

namespace recsys::device {

// Floats go to floats, rounded to the nearest. Whole numbers go to whole numbers, and stop at the type's limits.
enum class Type : uint8_t { kFloat32, kBfloat16, kInt32, kInt64 };

RECSYS_PORTABLE constexpr int SizeOf(Type type) { return type == Type::kInt64 ? 8 : type == Type::kBfloat16 ? 2 : 4; }

struct Patch {
  const void* from;  // null for zeros
  void* to;
  uint32_t rows, width, from_stride, to_stride;
  uint32_t terms;  // floats are the sum of this many rectangles, each right below the last
  Type from_type, to_type;
  bool wide;  // whether it moves in packs of four

  RECSYS_PORTABLE uint32_t packs() const { return rows * (wide ? width / 4 : width); }
};

struct CopyPatches {
  static constexpr int kInFlight = 4, kResident = 32;
  static constexpr uint32_t kWarpItems = kInFlight * kLanes;

  JobList<Patch> patches;

  RECSYS_PORTABLE void operator()(Warp warp) const {
    const auto [number, nth] = patches.Of(warp);
    const Patch& patch = patches.jobs[number];
    warp.Each([&, nth = nth](int lane) {
      const uint32_t first = nth * kWarpItems + lane;
      if (patch.from_type == Type::kFloat32) return From<float, float, uint16_t>(patch, first);
      if (patch.from_type == Type::kBfloat16) return From<uint16_t, float, uint16_t>(patch, first);
      if (patch.from_type == Type::kInt32) return From<int32_t, int32_t, int64_t>(patch, first);
      From<int64_t, int32_t, int64_t>(patch, first);
    });
  }

  template <class Source, class Word, class Other>
  RECSYS_PORTABLE static void From(const Patch& patch, uint32_t first) {
    if constexpr (std::is_same_v<Word, float>) {
      if (patch.wide && SizeOf(patch.to_type) == 4) return Move<4, Source, Word>(patch, first);
      if (patch.wide) return Move<4, Source, Other>(patch, first);
    }
    SizeOf(patch.to_type) == 4 ? Move<1, Source, Word>(patch, first) : Move<1, Source, Other>(patch, first);
  }

  template <int N, class Source, class Target>
  RECSYS_PORTABLE static void Move(const Patch& patch, uint32_t first) {
    constexpr bool kWhole = std::is_signed_v<Source> && std::is_integral_v<Source>;
    const uint32_t across = patch.width / N;
    Pack<N, std::conditional_t<kWhole, int64_t, float>> packs[kInFlight] = {};
    for (uint32_t term = 0; patch.from && term < patch.terms; ++term) {
      RECSYS_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        const uint32_t i = first + k * kLanes, row = i / across;
        if (row >= patch.rows) continue;
        const int64_t at = (int64_t{term} * patch.rows + row) * patch.from_stride + (i - row * across) * N;
        const Pack<N, Source> found = Load<N>(static_cast<const Source*>(patch.from) + at);
        if constexpr (kWhole) {
          packs[k][0] = found[0];
        } else {
          term ? AddScaled(packs[k], 1, Widen(found)) : void(packs[k] = Widen(found));
        }
      }
    }
    RECSYS_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      const uint32_t i = first + k * kLanes, row = i / across;
      if (row >= patch.rows) continue;
      Pack<N, Target> result;
      RECSYS_UNROLL
      for (int j = 0; j < N; ++j) result[j] = Narrow<Target>(packs[k][j]);
      Store(static_cast<Target*>(patch.to) + int64_t{row} * patch.to_stride + (i - row * across) * N, result);
    }
  }

  template <class Target, class Value>
  RECSYS_PORTABLE static Target Narrow(Value value) {
    if constexpr (std::is_same_v<Target, uint16_t>) {
      return NearestBfloat16(value);
    } else if constexpr (std::is_same_v<Target, int32_t>) {
      return value > INT32_MAX ? INT32_MAX : value < INT32_MIN ? INT32_MIN : value;
    } else {
      return value;
    }
  }
};

}  // namespace recsys::device
