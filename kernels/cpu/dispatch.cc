#include <cstdlib>
#include <string>

#include "checks.h"
#include "cpu/loops.h"

namespace recsys {

extern const Loops portable_loops, avx2_loops;

std::vector<const Loops*> AvailableLoops() {
#ifdef RECSYS_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return {&avx2_loops, &portable_loops};
#endif
  return {&portable_loops};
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
