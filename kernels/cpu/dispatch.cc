#include <cstdlib>
#include <string>

#include "checks.h"
#include "cpu/loops.h"

namespace recsys {

extern const Loops portable_loops, avx2_loops, avx512_loops;

std::vector<const Loops*> AvailableLoops() {
#ifdef RECSYS_X86
#define HAS __builtin_cpu_supports
  if (!HAS("avx2") || !HAS("fma") || !HAS("bmi") || !HAS("popcnt")) return {&portable_loops};
  if (!HAS("avx512f") || !HAS("avx512vl") || !HAS("avx512bw") || !HAS("avx512dq")) {
    return {&avx2_loops, &portable_loops};
  }
  if (!HAS("avx512bf16")) return {&avx512_loops, &avx2_loops, &portable_loops};
  static const Loops with_pairs = [] {
    Loops loops = avx512_loops;
    loops.name = "avx512_bf16", loops.multiplies_pairs = true;
    return loops;
  }();
  return {&with_pairs, &avx512_loops, &avx2_loops, &portable_loops};
#else
  return {&portable_loops};
#endif
}

const Loops& ChooseLoops() {
  const char* wanted = std::getenv("RECSYS_ISA");
  std::string names;
  for (const Loops* loops : AvailableLoops()) {
    if (!wanted || !*wanted || std::string(wanted) == loops->name) return *loops;
    names += std::string(names.empty() ? "" : ", ") + loops->name;
  }
  Refuse("RECSYS_ISA is '", wanted, "', but this processor runs only: ", names);
}

}  // namespace recsys
