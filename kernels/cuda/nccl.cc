#include "cuda/nccl.h"

#include <dlfcn.h>

#include <condition_variable>
#include <map>
#include <mutex>

#include "checks.h"

namespace recsys::device {

// The functions as nccl.h has declared them since version 2.7.
struct Nccl::Library {
  static constexpr int kBytes = 1, kSum = 0;

  explicit Library(const std::string& name) : handle(dlopen(name.c_str(), RTLD_NOW)) {
    if (!handle) Refuse("NCCL does not load: ", dlerror());
  }

  template <class Result = int, class... Arguments>
  Result Call(const char* name, Arguments... arguments) const {
    void* function = dlsym(handle, name);
    Require(function, "this NCCL lacks ", name, "; version 2.7 or later is needed");
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  template <class... Arguments>
  void operator()(const char* name, Arguments... arguments) const {
    if (const int error = Call(name, arguments...)) {
      Refuse(name, " failed: ", Call<const char*>("ncclGetErrorString", error), "; NCCL_DEBUG=INFO shows more");
    }
  }

  void* const handle;
};

// The ranks of one communicator that are threads of this process.
class Nccl::Threads {
 public:
  static std::shared_ptr<Threads> Join(const Id& id) {
    static std::mutex mutex;
    static std::map<Id, std::shared_ptr<Threads>> all;
    const std::lock_guard lock(mutex);
    const auto threads = all.try_emplace(id, std::make_shared<Threads>()).first->second;
    return ++threads->count_, threads;
  }

  void Meet() {
    std::unique_lock lock(mutex_);
    const int64_t full = (arrivals_++ / count_ + 1) * count_;
    arrived_.notify_all();
    arrived_.wait(lock, [&] { return arrivals_ >= full; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  int64_t count_ = 0, arrivals_ = 0;
};

// An allocation may hold the process's driver until a GPU is idle, and a GPU in a collective is not until the other
// threads have launched theirs. So no thread goes on to other work while one has launched and another has not.
template <class Body>
void Nccl::Together(Body body) {
  threads_->Meet();
  body();
  threads_->Meet();
}

Nccl::Id Nccl::NewId(const std::string& library) {
  Id id;
  (Library(library))("ncclGetUniqueId", &id);
  return id;
}

Nccl::Nccl(const Device& device, const std::string& library, const Id& id, int rank, int size)
    : library_(std::make_unique<Library>(library)),
      threads_(Threads::Join(id)),
      size_(size),
      beside_(device.NewStream()),
      started_(device.NewEvent()),
      finished_(device.NewEvent()) {
  (*library_)("ncclCommInitRank", &communicator_, size, id, rank);
}

// The communicator is left to the end of the process: closing it would wait for ranks that may have died.
Nccl::~Nccl() = default;

void Nccl::AllReduce(const Device& device, const void* in, void* out, size_t count, Number type) {
  Together([&] {
    (*library_)("ncclAllReduce", in, out, count, static_cast<int>(type), Library::kSum, communicator_, device.stream());
  });
}

void Nccl::StartAllReduce(const Device& device, const void* in, void* out, size_t count, Number type) {
  device.Record(started_);
  beside_->Follow(started_);
  AllReduce(*beside_, in, out, count, type);
  beside_->Record(finished_);
}

void Nccl::AllGather(const Device& device, const void* in, void* out, size_t bytes) {
  Together([&] { (*library_)("ncclAllGather", in, out, bytes, Library::kBytes, communicator_, device.stream()); });
}

void Nccl::AllToAll(const Device& device, const void* in, void* out, size_t bytes) {
  const Library& call = *library_;
  call("ncclGroupStart");
  for (int peer = 0; peer < size_; ++peer) {
    const size_t at = peer * bytes;
    call("ncclSend", static_cast<const char*>(in) + at, bytes, Library::kBytes, peer, communicator_, device.stream());
    call("ncclRecv", static_cast<char*>(out) + at, bytes, Library::kBytes, peer, communicator_, device.stream());
  }
  Together([&] { call("ncclGroupEnd"); });
}

}  // namespace recsys::device
