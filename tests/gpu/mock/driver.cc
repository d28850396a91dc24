// What TensorFlow and recsys/runtime/gpus.py ask of CUDA's driver and runtime. Every GPU is an H100.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "mock.h"

using namespace mock;

namespace {

constexpr CUresult kOk = CUDA_SUCCESS;
constexpr int kMostGpus = 16;

size_t CardBytes() { return Setting("MOCK_GIB", 80) << 30; }
std::atomic<size_t> taken[kMostGpus];

bool Take(int device, size_t bytes) {
  if (taken[device] + bytes > CardBytes()) return false;
  taken[device] += bytes;
  Note("allocate", nullptr, bytes);
  return true;
}

CUcontext ContextOf(int device) { return reinterpret_cast<CUcontext>(device + 1L); }
void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

int Attribute(int attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65535;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2000000;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
    default: return 0;
  }
}

// A map that threads share, and that is never destroyed.
template <class Key, class Value>
struct Registry {
  void Set(Key key, Value value) {
    const std::lock_guard lock(mutex);
    values[key] = value;
  }
  Value AtOrBefore(Key key) {
    const std::lock_guard lock(mutex);
    const auto found = values.upper_bound(key);
    return found == values.begin() ? Value() : std::prev(found)->second;
  }
  std::mutex mutex;
  std::map<Key, Value> values;
};

auto& owners = *new Registry<CUdeviceptr, int>;
auto& kernel_names = *new Registry<const void*, const char*>;

// Callbacks run in order on a thread of their own, as a driver's do: their callers may hold locks.
class Callbacks {
 public:
  void Add(CUhostFn function, void* data) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(started_, true)) std::thread([this] { Serve(); }).detach();
    waiting_.emplace_back(function, data);
    changed_.notify_all();
  }

  void Drain() {
    std::unique_lock lock(mutex_);
    if (std::this_thread::get_id() != server_) changed_.wait(lock, [&] { return waiting_.empty(); });
  }

 private:
  void Serve() {
    std::unique_lock lock(mutex_);
    for (server_ = std::this_thread::get_id();; waiting_.pop_front(), changed_.notify_all()) {
      changed_.wait(lock, [&] { return !waiting_.empty(); });
      const auto [function, data] = waiting_.front();
      lock.unlock();
      function(data);
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<CUhostFn, void*>> waiting_;
  std::thread::id server_;
  bool started_ = false;
}& callbacks = *new Callbacks;

template <class T>
CUresult Give(T* out, const std::common_type_t<T>& value) {
  if (out) *out = value;
  return kOk;
}

template <class Handle>
CUresult GiveHandle(Handle* out) {
  return Give(out, static_cast<Handle>(NewHandle()));
}

template <class T>
CUresult Set(CUdeviceptr to, T value, size_t count, CUstream stream) {
  Note("launch", stream, count * sizeof(T), "memset");
  const Access access;
  if (!Idle()) std::fill_n(static_cast<T*>(Pointer(to)), count, value);
  return kOk;
}

CUresult Noted(const char* what, const void* stream, const void* number = nullptr, const char* detail = "") {
  Note(what, stream, reinterpret_cast<size_t>(number), detail);
  return kOk;
}

// TensorFlow looks for errors on its streams every few seconds, from a thread of its own that holds no step back.
bool IsStreamMonitor() {
  void* frames[16];
  return std::any_of(frames, frames + backtrace(frames, std::size(frames)), [](void* frame) {
    Dl_info found;
    return dladdr(frame, &found) && found.dli_sname && strstr(found.dli_sname, "StreamStatusMonitor");
  });
}

cudaError_t Runtime(CUresult result) { return static_cast<cudaError_t>(result); }

struct LaunchShape {
  dim3 grid, block;
  size_t shared_bytes;
  void* stream;
};
thread_local LaunchShape launch_shape;

}  // namespace

extern "C" {

CUresult cuDriverGetVersion(int* version) { return Give(version, Setting("MOCK_DRIVER", 99000)); }
CUresult cuDeviceGetCount(int* count) { return Give(count, Setting("MOCK_GPUS", 0)); }
CUresult cuDeviceGet(CUdevice* device, int number) { return Give(device, number); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return snprintf(name, size, "Mock H100"), kOk; }
CUresult cuDeviceGetPCIBusId(char* bus, int size, CUdevice device) {
  return snprintf(bus, size, "FFFF:%02X:00.0", device), kOk;
}
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) { return memset(uuid, device, sizeof *uuid), kOk; }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return Give(bytes, CardBytes()); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) { return Give(value, Attribute(which)); }
CUresult cuDeviceCanAccessPeer(int* can, CUdevice, CUdevice) { return Give(can, 1); }
CUresult cuGetErrorName(CUresult, const char** name) { return Give(name, "MOCK_ERROR"); }
CUresult cuGetErrorString(CUresult, const char** text) { return Give(text, "the mock lacks this"); }

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) { return Give(flags, 0), Give(active, 0); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return Give(context, ContextOf(device)); }
CUresult cuCtxGetCurrent(CUcontext* context) { return Give(context, ContextOf(CurrentDevice())); }
CUresult cuCtxSetCurrent(CUcontext context) { return Give(&CurrentDevice(), reinterpret_cast<long>(context) - 1); }
CUresult cuCtxGetDevice(CUdevice* device) { return Give(device, CurrentDevice()); }
CUresult cuCtxGetStreamPriorityRange(int* lowest, int* highest) { return Give(lowest, 0), Give(highest, -5); }

CUresult cuMemGetInfo(size_t* free, size_t* all) {
  return Give(free, CardBytes() - taken[CurrentDevice()]), Give(all, CardBytes());
}
CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags) {
  return Give(bytes, 2 << 20);
}
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  return Give(address, reinterpret_cast<CUdeviceptr>(AllocateOnDevice(bytes)));
}
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* where,
                     unsigned long long) {
  if (!Take(where->location.id, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  return Give(handle, bytes * kMostGpus + where->location.id);
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return taken[handle % kMostGpus] -= handle / kMostGpus, kOk;
}
CUresult cuMemMap(CUdeviceptr address, size_t, size_t, CUmemGenericAllocationHandle handle, unsigned long long) {
  return owners.Set(address, handle % kMostGpus), kOk;
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (!Take(CurrentDevice(), bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  cuMemAddressReserve(address, bytes, 0, 0, 0);
  return owners.Set(*address, CurrentDevice()), kOk;
}
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) { return Give(memory, AllocatePinned(bytes)); }
CUresult cuPointerGetAttribute(void* out, CUpointer_attribute which, CUdeviceptr address) {
  const bool on_device = OnDevice(Pointer(address));
  if (!on_device && !IsPinned(Pointer(address))) return CUDA_ERROR_INVALID_VALUE;
  const int device = on_device ? owners.AtOrBefore(address) : CurrentDevice();
  if (which == CU_POINTER_ATTRIBUTE_CONTEXT) return Give(static_cast<CUcontext*>(out), ContextOf(device));
  if (which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return Give(static_cast<int*>(out), device);
  if (which != CU_POINTER_ATTRIBUTE_MEMORY_TYPE) return CUDA_ERROR_NOT_SUPPORTED;
  return Give(static_cast<unsigned*>(out), on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  if (bytes && OnDevice(from)) Fail("a copy to the GPU starts there");
  return Copy(Pointer(to), from, bytes, stream), kOk;
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (bytes && OnDevice(to)) Fail("a copy to the host ends on the GPU");
  return Copy(to, Pointer(from), bytes, stream), kOk;
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (bytes && !(OnDevice(Pointer(to)) && OnDevice(Pointer(from))))
    Fail("a copy within the GPU has an end on the host");
  return Copy(Pointer(to), Pointer(from), bytes, stream), kOk;
}
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes, CUstream stream) {
  return cuMemcpyDtoDAsync(to, from, bytes, stream);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream on) {
  return Set(to, value, count, on);
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream on) {
  return Set(to, value, count, on);
}

// TensorFlow learns that the GPU has done something by a callback or by polling, and its graph stands still until then.
CUresult cuStreamCreate(CUstream* stream, unsigned) { return GiveHandle(stream); }
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) { return GiveHandle(stream); }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* is) { return Give(is, CU_STREAM_CAPTURE_STATUS_NONE); }
CUresult cuEventCreate(CUevent* event, unsigned) { return GiveHandle(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return Noted("record", stream, event); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) { return Noted("follow", stream, event); }
CUresult cuEventSynchronize(CUevent event) { return Noted("wait", nullptr, event, "event"); }
CUresult cuEventQuery(CUevent event) { return Noted("wait", nullptr, event, "polled event"); }
CUresult cuStreamSynchronize(CUstream stream) {
  callbacks.Drain();
  return Noted(IsStreamMonitor() ? "monitor" : "wait", stream, nullptr, "stream");
}
CUresult cuCtxSynchronize() { return callbacks.Drain(), Noted("wait", nullptr, nullptr, "device"); }
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  Noted("wait", stream, nullptr, "callback");
  return callbacks.Add(function, data), kOk;
}

CUresult cuModuleLoadData(CUmodule* module, const void*) { return GiveHandle(module); }
CUresult cuModuleLoadFatBinary(CUmodule* module, const void*) { return GiveHandle(module); }
CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**) {
  return GiveHandle(module);
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return Give(function, reinterpret_cast<CUfunction>(strdup(name)));
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) { return Give(value, 0); }
CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream stream, void**, void**) {
  return Noted("launch", stream, nullptr, reinterpret_cast<const char*>(function));
}

cudaError_t cudaGetDeviceCount(int* count) { return Runtime(cuDeviceGetCount(count)); }
cudaError_t cudaSetDevice(int device) { return Runtime(Give(&CurrentDevice(), device)); }
cudaError_t cudaGetDevice(int* device) { return Runtime(Give(device, std::max(CurrentDevice(), 0))); }
cudaError_t cudaRuntimeGetVersion(int* version) { return Runtime(Give(version, CUDART_VERSION)); }
cudaError_t cudaDriverGetVersion(int* version) { return Runtime(cuDriverGetVersion(version)); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  return Runtime(Give(value, Attribute(which)));
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* low, int* high) {
  return Runtime(cuCtxGetStreamPriorityRange(low, high));
}
const char* cudaGetErrorString(cudaError_t) { return "the mock lacks this"; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {};
  card->major = Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  card->multiProcessorCount = Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  card->warpSize = Attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  card->maxThreadsPerBlock = Attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  card->maxThreadsPerMultiProcessor = Attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  card->sharedMemPerBlock = Attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* kernel, const void*) {
  *kernel = {};
  kernel->maxThreadsPerBlock = 1024, kernel->ptxVersion = kernel->binaryVersion = 90;
  return cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  return Runtime(Give(blocks, 2));
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return Copy(to, from, bytes, stream), cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return Runtime(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(to), value, bytes, stream));
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return Runtime(cuStreamSynchronize(stream)); }
cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* stub) {
  return Runtime(cuModuleGetFunction(function, nullptr, kernel_names.AtOrBefore(stub)));
}
cudaError_t cudaLaunchKernel(const void* stub, dim3, dim3, void**, size_t, cudaStream_t stream) {
  const char* name = kernel_names.AtOrBefore(stub);
  return Runtime(Noted("launch", stream, nullptr, name ? name : "a stock kernel"));
}

// What nvcc's generated code calls.
void** __cudaRegisterFatBinary(void*) { return new void*; }
void __cudaRegisterFunction(void**, const char* stub, char*, const char* name) { kernel_names.Set(stub, name); }
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  return launch_shape = {grid, block, shared_bytes, stream}, 0;
}
int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  *grid = launch_shape.grid, *block = launch_shape.block;
  *shared_bytes = launch_shape.shared_bytes, *stream = launch_shape.stream;
  return 0;
}

}  // extern "C"
