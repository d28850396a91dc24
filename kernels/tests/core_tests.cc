// The core without TensorFlow, for the sanitizers: awkward shapes on every instruction set, against plain loops.
#include <cstdio>

#include "tests/testing.h"

int main() {
  using namespace recsys;
  int failed = 0;
  for (const Loops* loops : AvailableLoops()) {
    for (const auto& [tests, seeds] : {std::pair{TableTests(), 40}, {DenseTests(), 40}, {LayerTests(), 16}}) {
      for (auto test : tests) {
        for (int seed = 0; seed < seeds; ++seed) {
          engine.seed(seed);
          try {
            test(*loops);
          } catch (const std::exception& error) {
            std::printf("%s, seed %d: %s\n", loops->name, seed, error.what());
            ++failed;
          }
        }
      }
    }
    std::printf("ran %s\n", loops->name);
  }
  return failed != 0;
}
