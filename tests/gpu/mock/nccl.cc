// NCCL between threads or processes, whose messages are files. It also takes the host's memory if there is no mock GPU,
// and so serves emulated ones. It has what our ops call, and not all that TensorFlow's own use of NCCL does.
#include <nccl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "cuda/nccl.h"
#include "mock.h"

using namespace mock;

namespace {

// Our ops declare what they need of NCCL for themselves. Here the real header checks that, and the mock.
using Ours = recsys::device::Nccl;
static_assert(sizeof(Ours::Id) == sizeof(ncclUniqueId));
static_assert(int(Ours::Number::kInt64) == ncclInt64 && int(Ours::Number::kFloat16) == ncclFloat16 &&
              int(Ours::Number::kFloat32) == ncclFloat32 && int(Ours::Number::kFloat64) == ncclFloat64);

constexpr ncclResult_t kOk = ncclSuccess;
constexpr size_t kSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

}  // namespace

struct ncclComm {
  ncclComm(const char* name, int rank, int size) : rank(rank), size(size), name_(name), sent_(size), taken_(size) {}

  void Send(const void* data, size_t bytes, int to) {
    if (Moves(data)) Put(data, bytes, to);
  }

  void Put(const void* data, size_t bytes, int to) {
    const std::string path = Path(rank, to, sent_[to]++);
    const Access access;
    std::ofstream(path + ".partial").write(static_cast<const char*>(data), bytes);
    std::filesystem::rename(path + ".partial", path);
  }

  void Receive(void* data, size_t bytes, int from) {
    if (!Moves(data)) return;
    const std::vector<char> message = Take(bytes, from);
    const Access access;
    memcpy(data, message.data(), bytes);
  }

  std::vector<char> Take(size_t bytes, int from) {
    const std::string path = Path(from, rank, taken_[from]++);
    while (!std::filesystem::exists(path)) usleep(500);
    if (std::filesystem::file_size(path) != bytes) Fail("two ranks are in different collectives");
    std::vector<char> message(bytes);
    std::ifstream(path).read(message.data(), bytes);
    std::filesystem::remove(path);
    return message;
  }

  static bool Moves(const void* data) {
    if (HasDevices() && !OnDevice(data)) Fail("NCCL was given the host's memory");
    return !Idle();
  }

  const int rank, size;

 private:
  std::string Path(int from, int to, long number) const {
    return getenv("MOCK_FOLDER") + ("/" + name_) + "-" + std::to_string(from) + "-" + std::to_string(to) + "-" +
           std::to_string(number);
  }

  const std::string name_;
  std::vector<long> sent_, taken_;
};

namespace {

template <class T>
void Sum(ncclComm& peers, void* out, size_t count) {
  std::vector<T> sums(count);
  for (int from = 0; from < peers.size; ++from) {
    const std::vector<char> message = peers.Take(count * sizeof(T), from);
    for (size_t i = 0; i < count; ++i) sums[i] += reinterpret_cast<const T*>(message.data())[i];
  }
  const Access access;
  memcpy(out, sums.data(), count * sizeof(T));
}

// The sends and receives of the group that this thread has open.
struct Group {
  struct Receipt {
    void* data;
    size_t bytes;
    int from;
  };
  std::vector<Receipt> receipts;
  ncclComm* peers = nullptr;
  void* stream = nullptr;
  size_t sent = 0;
  bool open = false;
};
thread_local Group group;

}  // namespace

// A collective's note has the bytes that this rank sends to the others, for an all-reduce around a ring.
extern "C" {

const char* ncclGetErrorString(ncclResult_t) { return "the mock lacks this"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  return snprintf(id->internal, sizeof id->internal, "%d-%p", getpid(), NewHandle()), kOk;
}

ncclResult_t ncclCommInitRank(ncclComm_t* peers, int size, ncclUniqueId id, int rank) {
  *peers = new ncclComm(id.internal, rank, size);
  if (group.open) return kOk;  // one thread is making all the ranks
  for (int to = 0; to < size; ++to) (*peers)->Put(nullptr, 0, to);
  for (int from = 0; from < size; ++from) (*peers)->Take(0, from);
  return kOk;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t peers, cudaStream_t stream) {
  if (op != ncclSum) return ncclInvalidArgument;
  Note("collective", stream, 2 * count * kSizes[type] * (peers->size - 1) / peers->size, "all-reduce");
  if (!ncclComm::Moves(out)) return kOk;
  for (int to = 0; to < peers->size; ++to) peers->Send(in, count * kSizes[type], to);
  switch (type) {
    case ncclInt64: return Sum<int64_t>(*peers, out, count), kOk;
    case ncclFloat16: return Sum<_Float16>(*peers, out, count), kOk;
    case ncclFloat32: return Sum<float>(*peers, out, count), kOk;
    case ncclFloat64: return Sum<double>(*peers, out, count), kOk;
    default: return ncclInvalidArgument;
  }
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t peers,
                           cudaStream_t stream) {
  const size_t bytes = count * kSizes[type];
  Note("collective", stream, bytes * (peers->size - 1), "all-gather");
  for (int to = 0; to < peers->size; ++to) peers->Send(in, bytes, to);
  for (int from = 0; from < peers->size; ++from) peers->Receive(static_cast<char*>(out) + from * bytes, bytes, from);
  return kOk;
}

ncclResult_t ncclGroupStart() { return group = {}, group.open = true, kOk; }

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int to, ncclComm_t peers,
                      cudaStream_t stream) {
  group.peers = peers, group.stream = stream, group.sent += to == peers->rank ? 0 : count * kSizes[type];
  return peers->Send(data, count * kSizes[type], to), kOk;
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int from, ncclComm_t, cudaStream_t) {
  return group.receipts.push_back({data, count * kSizes[type], from}), kOk;
}

ncclResult_t ncclGroupEnd() {
  group.open = false;
  if (group.peers) Note("collective", group.stream, group.sent, "all-to-all");
  for (const auto& [data, bytes, from] : group.receipts) group.peers->Receive(data, bytes, from);
  return kOk;
}

}  // extern "C"
