// The mock's memory and its log.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "mock.h"

namespace mock {
namespace {

constexpr size_t kAddresses = size_t{1} << 42, kPage = 2 << 20;

struct Machine {
  static char* Map(size_t bytes, int protection) {
    void* memory = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) Fail("no addresses are left");
    return static_cast<char*>(memory);
  }

  void Protect() const {
    if (mprotect(memory, used, readers ? PROT_READ | PROT_WRITE : PROT_NONE)) Fail("mprotect failed");
  }

  char* const memory = Map(kAddresses + kPage, PROT_NONE);
  std::mutex mutex;
  size_t used = -reinterpret_cast<size_t>(memory) % kPage;
  int readers = 0;
  std::map<const char*, size_t> pinned;
  std::atomic<bool> idle{false};
};

Machine& TheMachine() {
  static Machine& machine = *new Machine;  // other threads outlive the destructors
  return machine;
}

}  // namespace

long Setting(const char* name, long otherwise) {
  const char* value = getenv(name);
  return value ? atol(value) : otherwise;
}

void Note(const char* what, const void* stream, size_t number, const std::string& detail) {
  static const std::string path = std::string(getenv("MOCK_FOLDER")) + "/" + std::to_string(getpid()) + ".log";
  static const int log = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644);
  dprintf(log, "%s\t%zu\t%zu\t%.200s\n", what, reinterpret_cast<size_t>(stream), number, detail.c_str());
}

void Fail(const std::string& why) {
  fprintf(stderr, "mock GPU: %s\n", why.c_str());
  abort();
}

bool Idle() { return TheMachine().idle; }

bool OnDevice(const void* address) {
  return static_cast<size_t>(static_cast<const char*>(address) - TheMachine().memory) < kAddresses;
}

bool HasDevices() { return Setting("MOCK_GPUS", 0) > 0; }

void* NewHandle() {
  static std::atomic<size_t> last{0x1000};
  return reinterpret_cast<void*>(last += 16);
}

Access::Access() {
  const std::lock_guard lock(TheMachine().mutex);
  if (TheMachine().readers++ == 0) TheMachine().Protect();
}

Access::~Access() {
  const std::lock_guard lock(TheMachine().mutex);
  if (--TheMachine().readers == 0) TheMachine().Protect();
}

void* AllocateOnDevice(size_t bytes) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  char* start = machine.memory + machine.used;
  machine.used += (bytes + kPage - 1) / kPage * kPage;
  if (machine.used > kAddresses) Fail("the GPUs' addresses are used up");
  machine.Protect();
  return start;
}

void* AllocatePinned(size_t bytes) {
  char* memory = Machine::Map(bytes + 1, PROT_READ | PROT_WRITE);
  const std::lock_guard lock(TheMachine().mutex);
  TheMachine().pinned[memory] = bytes;
  return memory;
}

bool IsPinned(const void* address) {
  const std::lock_guard lock(TheMachine().mutex);
  auto found = TheMachine().pinned.upper_bound(static_cast<const char*>(address));
  return found != TheMachine().pinned.begin() && (--found, address < found->first + found->second);
}

void Copy(void* to, const void* from, size_t bytes, const void* stream) {
  const bool up = OnDevice(to), down = OnDevice(from);
  if (bytes == 0) return;
  if (!up && !down) Fail("a copy has neither end on a GPU");
  if (up && down) {
    Note("launch", stream, bytes, "copy within the GPU");
  } else {
    Note(up ? "to device" : "to host", stream, bytes, IsPinned(up ? from : to) ? "pinned" : "pageable");
  }
  if (Idle()) return void(up || memset(to, 0, bytes));
  const Access access;
  memmove(to, from, bytes);
}

int& CurrentDevice() {
  thread_local int device = -1;
  return device;
}

}  // namespace mock

// For Python.
extern "C" void MockIdle() { mock::TheMachine().idle = true; }
extern "C" void MockStep(size_t step) { mock::Note("step", nullptr, step); }
