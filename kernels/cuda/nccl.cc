#include "cuda/nccl.h"

#include <dlfcn.h>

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

Nccl::Id Nccl::NewId(const std::string& library) {
  Id id;
  (Library(library))("ncclGetUniqueId", &id);
  return id;
}

Nccl::Nccl(const Device& device, const std::string& library, const Id& id, int rank, int size)
    : library_(std::make_unique<Library>(library)),
      size_(size),
      beside_(device.NewStream()),
      started_(device.NewEvent()),
      finished_(device.NewEvent()) {
  (*library_)("ncclCommInitRank", &communicator_, size, id, rank);
}

// The communicator is left to the end of the process: closing it would wait for ranks that may have died.
Nccl::~Nccl() = default;

void Nccl::AllReduce(const Device& device, const void* in, void* out, size_t count, Number type) {
  (*library_)("ncclAllReduce", in, out, count, static_cast<int>(type), Library::kSum, communicator_, device.stream());
}

void Nccl::StartAllReduce(const Device& device, const void* in, void* out, size_t count, Number type) {
  device.Record(started_);
  beside_->Follow(started_);
  AllReduce(*beside_, in, out, count, type);
  beside_->Record(finished_);
}

void Nccl::AllGather(const Device& device, const void* in, void* out, size_t bytes) {
  (*library_)("ncclAllGather", in, out, bytes, Library::kBytes, communicator_, device.stream());
}

void Nccl::AllToAll(const Device& device, const void* in, void* out, size_t bytes) {
  const Library& call = *library_;
  call("ncclGroupStart");
  for (int peer = 0; peer < size_; ++peer) {
    const size_t at = peer * bytes;
    call("ncclSend", static_cast<const char*>(in) + at, bytes, Library::kBytes, peer, communicator_, device.stream());
    call("ncclRecv", static_cast<char*>(out) + at, bytes, Library::kBytes, peer, communicator_, device.stream());
  }
  call("ncclGroupEnd");
}

}  // namespace recsys::device
