// The only file that is compiled for the GPU. The emulator runs neither it nor the lines under __CUDA_ARCH__.
#include <cuda_runtime.h>

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <stdexcept>
#include <string>

#include "cuda/device.h"

namespace recsys::device {
namespace {

constexpr int kBlockWarps = 4, kBlockThreads = kBlockWarps * kLanes;
constexpr int kFreeSharedBytes = 48 << 10;               // a block must ask for more
constexpr int64_t kMostThreads = int64_t{kLanes} << 32;  // of one launch, whose warps are numbered in 32 bits

// How many of a kernel's warps a multiprocessor should hold at once. This limits their registers.
template <class Body, class = void>
constexpr int kResidentOf = kBlockWarps;
template <class Body>
constexpr int kResidentOf<Body, std::void_t<decltype(Body::kResident)>> = Body::kResident;

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

template <class Body>
__global__ void __launch_bounds__(Body::kThreads, (kResidentOf<Body> * kLanes - 1) / Body::kThreads + 1)
    ExecuteBlocks(const __grid_constant__ Body body) {
  extern __shared__ float4 shared[];
  body(Block<Body>{blockIdx.x, reinterpret_cast<typename Block<Body>::Memory*>(shared), false});
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads, kResidentOf<Body> / kBlockWarps)
    Execute(int64_t threads, const __grid_constant__ Body body) {
  const int64_t thread = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (thread >= threads) return;
  if constexpr (kTakesWarp<Body>) {
    // The shuffle tells the compiler that all lanes have the same index.
    Warp warp{__shfl_sync(~0u, static_cast<uint32_t>(thread / kLanes), 0), nullptr, false};
    if constexpr (kScratchOf<Body> > 0) {
      __shared__ alignas(16) float scratch[kBlockWarps][kScratchOf<Body>];
      warp.scratch = scratch[threadIdx.x / kLanes];
    }
    body(warp);
  } else {
    body(thread);
  }
}

class CudaDevice : public Device {
 public:
  CudaDevice(cudaStream_t stream, Allocator allocator) : Device(std::move(allocator)), stream_(stream) {}

  void Launch(int64_t count, const Kernel& kernel) const override {
    if (count) std::visit([&](const auto& body) { Queue(count, body); }, kernel);
  }

  void Sort(const SortTask& task) const override {
    if (task.count == 0) return;
    static_assert(sizeof(Source) == sizeof(uint64_t) && alignof(Source) == alignof(uint64_t));
    size_t bytes = 0;
    const auto sort = [&](void* scratch) {  // without scratch it only says how much it needs
      Check(cub::DeviceRadixSort::SortPairs(scratch, bytes, task.rows, task.sorted_rows,
                                            reinterpret_cast<const uint64_t*>(task.sources),
                                            reinterpret_cast<uint64_t*>(task.sorted_sources), task.count, 0, task.bits,
                                            stream_));
    };
    sort(nullptr);
    sort(Allocate<char>(std::max<size_t>(bytes, 1)).get());
  }

  void Copy(void* to, const void* from, size_t bytes) const override {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
  }

  void Wait() const override { Check(cudaStreamSynchronize(stream_)); }

  // These few words are never freed: a queued kernel may still write to them, and the thread that drops the tables may
  // have no context to wait in.
  std::shared_ptr<int64_t[]> Mailbox(size_t count) const override {
    int64_t* words = nullptr;
    Check(cudaHostAlloc(&words, count * sizeof(int64_t), cudaHostAllocPortable | cudaHostAllocMapped));
    std::fill_n(words, count, 0);
    return {words, [](int64_t*) {}};
  }

  void* stream() const override { return stream_; }

  // Of the highest priority, so that its blocks do not queue behind a long kernel's.
  std::unique_ptr<Device> NewStream() const override {
    int lowest, highest;
    cudaStream_t stream;
    Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest));
    auto device = std::make_unique<CudaDevice>(stream, nullptr);
    device->owned_ = {stream, cudaStreamDestroy};
    return device;
  }

  Event NewEvent() const override {
    cudaEvent_t event;
    Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return {event, cudaEventDestroy};
  }

  void Record(const Event& event) const override { Check(cudaEventRecord(Native(event), stream_)); }
  void Follow(const Event& event) const override { Check(cudaStreamWaitEvent(stream_, Native(event))); }
  void WaitFor(const Event& event) const override { Check(cudaEventSynchronize(Native(event))); }

 private:
  static cudaEvent_t Native(const Event& event) { return static_cast<cudaEvent_t>(event.get()); }

  template <class Body>
  void Queue(int64_t count, const Body& body) const {
    if constexpr (kTakesBlock<Body>) {
      constexpr int kBytes = sizeof(typename Block<Body>::Memory);
      if (kBytes > kFreeSharedBytes) {
        Check(cudaFuncSetAttribute(ExecuteBlocks<Body>, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
      }
      Start(ExecuteBlocks<Body>, count, Body::kThreads, kBytes, body);
    } else {
      const int64_t threads = kTakesWarp<Body> ? count * kLanes : count;
      if (threads > kMostThreads) throw std::invalid_argument("a kernel has too many threads");
      Start(Execute<Body>, (threads + kBlockThreads - 1) / kBlockThreads, kBlockThreads, 0, threads, body);
    }
  }

  template <class Function, class... Arguments>
  void Start(Function function, unsigned blocks, unsigned threads, size_t shared_bytes,
             const Arguments&... arguments) const {
    function<<<blocks, threads, shared_bytes, stream_>>>(arguments...);
    Check(cudaGetLastError());
  }

  const cudaStream_t stream_;
  std::shared_ptr<void> owned_;
};

}  // namespace

std::unique_ptr<Device> Gpu(void* stream, Allocator allocator) {
  return std::make_unique<CudaDevice>(static_cast<cudaStream_t>(stream), std::move(allocator));
}

int ToolkitVersion() { return CUDART_VERSION; }

}  // namespace recsys::device
