// A stand-in for a machine with GPUs: CUDA's driver and runtime, cuBLAS, NCCL and kernels/cuda/gpu.cu in one library.
// TensorFlow runs its real GPU code on it: placement, allocators, streams and copies.
//
// Each call does its work at once and notes it in the process's log. Our kernels run in their emulator, and copies,
// matrix products and collectives are real. TensorFlow's own kernels do nothing. The GPU's memory is unreadable except
// during that work, so code on the host that touches it crashes.
//
// MOCK_FOLDER holds the logs and NCCL's messages. MOCK_GPUS, MOCK_GIB and MOCK_DRIVER describe the machine.
#pragma once

#include <cstddef>
#include <string>

namespace mock {

long Setting(const char* name, long otherwise);

// One line of the log. `number` counts bytes, or names an event.
void Note(const char* what, const void* stream = nullptr, size_t number = 0, const std::string& detail = "");

[[noreturn]] void Fail(const std::string& why);

// Once idle, it computes and moves nothing, and the host reads zeros. Steps of any size then take no time.
bool Idle();

bool OnDevice(const void* address);
bool HasDevices();
void* NewHandle();

// While one exists, the GPU's memory can be read and written.
struct Access {
  Access();
  ~Access();
};

void* AllocateOnDevice(size_t bytes);
void* AllocatePinned(size_t bytes);
bool IsPinned(const void* address);
void Copy(void* to, const void* from, size_t bytes, const void* stream);

int& CurrentDevice();  // of this thread, or -1

}  // namespace mock
