// cuBLAS's float32 products, and the calls to CUDA's libraries that need only succeed.
#include <cstring>

#include "mock.h"

using namespace mock;

namespace {

constexpr int kTf32Math = 3;

struct Blas {
  void* stream = nullptr;
  int math = 0;
};

void NoteProduct(const Blas* blas) {
  Note("launch", blas->stream, 0, blas->math == kTf32Math ? "cuBLAS in TF32" : "cuBLAS in float32");
}

// In cuBLAS's terms, with columns contiguous.
int Multiply(bool turn_a, bool turn_b, int m, int n, int k, float alpha, const float* a, int lda, const float* b,
             int ldb, float beta, float* c, int ldc) {
  if (!(OnDevice(a) && OnDevice(b) && OnDevice(c))) Fail("cuBLAS was given the host's memory");
  if (Idle()) return 0;
  const Access access;
  for (long j = 0; j < n; ++j) {
    for (long i = 0; i < m; ++i) {
      float sum = 0;
      for (long l = 0; l < k; ++l) sum += a[turn_a ? l + i * lda : i + l * lda] * b[turn_b ? j + l * ldb : l + j * ldb];
      c[i + j * ldc] = alpha * sum + (beta ? beta * c[i + j * ldc] : 0);
    }
  }
  return 0;
}

}  // namespace

extern "C" {

int cublasCreate_v2(Blas** blas) { return *blas = new Blas, 0; }
int cublasLtCreate(void** handle) { return *handle = NewHandle(), 0; }
int cublasSetStream_v2(Blas* blas, void* stream) { return blas->stream = stream, 0; }
int cublasSetMathMode(Blas* blas, int math) { return blas->math = math, 0; }
int cublasGetMathMode(Blas* blas, int* math) { return *math = blas->math, 0; }
int cublasGetPointerMode_v2(Blas*, int* mode) { return *mode = 0, 0; }
int cublasGetProperty(int, int* value) { return *value = 12, 0; }
int cublasSgemm_v2(Blas* blas, int turn_a, int turn_b, int m, int n, int k, const float* alpha, const float* a, int lda,
                   const float* b, int ldb, const float* beta, float* c, int ldc) {
  NoteProduct(blas);
  return Multiply(turn_a, turn_b, m, n, k, *alpha, a, lda, b, ldb, *beta, c, ldc);
}
int cublasSgemmStridedBatched(Blas* blas, int turn_a, int turn_b, int m, int n, int k, const float* alpha,
                              const float* a, int lda, long a_step, const float* b, int ldb, long b_step,
                              const float* beta, float* c, int ldc, long c_step, int count) {
  NoteProduct(blas);
  for (long i = 0; i < count; ++i) {
    Multiply(turn_a, turn_b, m, n, k, *alpha, a + i * a_step, lda, b + i * b_step, ldb, *beta, c + i * c_step, ldc);
  }
  return 0;
}
int cublasSgemv_v2(Blas* blas, int turn, int m, int n, const float* alpha, const float* a, int lda, const float* x, int,
                   const float* beta, float* y, int) {
  NoteProduct(blas);
  return Multiply(turn, false, turn ? n : m, 1, turn ? m : n, *alpha, a, lda, x, 0, *beta, y, 0);
}

// Products in 16 bits are only counted.
int cublasGemmEx(Blas* blas) {
  if (!Idle()) Fail("it multiplies only in float32");
  return Note("launch", blas->stream, 0, "cuBLAS in 16 bits"), 0;
}
int cublasSgemmEx(Blas* blas) { return cublasGemmEx(blas); }
int cublasGemmStridedBatchedEx(Blas* blas) { return cublasGemmEx(blas); }
const char* cublasGetStatusString(int) { return "the mock lacks this"; }

int cudnnCreate(void** handle) { return *handle = NewHandle(), 0; }
int cudnnGetProperty(int part, int* value) { return *value = part == 0 ? 9 : 99, 0; }

int nvmlSystemGetDriverVersion(char* version, unsigned) { return strcpy(version, "580.0.0"), 0; }
const char* nvmlErrorString(int) { return "the mock lacks this"; }

#define SUCCEEDS(name) \
  int name() { return 0; }
SUCCEEDS(cuInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(cuMemSetAccess)
SUCCEEDS(cuMemUnmap)
SUCCEEDS(cuMemAddressFree)
SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuMemFreeHost)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuCtxEnablePeerAccess)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaUnregisterFatBinary)

}  // extern "C"
