// Multiply-adds that wait for nothing but the processor. floor.py compiles this for the processor at hand.
#ifdef __AVX512F__
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
typedef float Floats __attribute__((vector_size(4 * kLanes)));

extern "C" float multiply_adds(long count, float factor) {
  constexpr int kSums = 12;  // more than can be under way at once
  Floats sums[kSums], total = {};
  for (int i = 0; i < kSums; ++i) sums[i] = Floats{} + static_cast<float>(i);
  for (long done = 0; done < count; done += kSums * kLanes) {
#pragma GCC unroll 12
    for (Floats& sum : sums) sum = sum * factor + factor;
  }
  for (Floats sum : sums) total += sum;
  return total[0];
}
