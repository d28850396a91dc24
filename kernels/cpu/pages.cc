#include "cpu/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <new>

namespace recsys {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t RoundUp(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

char* MapAligned(size_t bytes, size_t alignment) {
  void* mapped = mmap(nullptr, bytes + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t head = RoundUp(reinterpret_cast<uintptr_t>(mapped), alignment) - reinterpret_cast<uintptr_t>(mapped);
  char* start = static_cast<char*>(mapped) + head;
  if (head) munmap(mapped, head);
  munmap(start + bytes, alignment - head);
  return start;
}

}  // namespace

void PreferHugePages(const void* data, size_t bytes) {
  constexpr size_t kLargestKept = size_t{32} << 20;  // malloc maps larger blocks afresh each time
  if (bytes < kHugePage / 2 || bytes >= kLargestKept) return;
  const uintptr_t first = reinterpret_cast<uintptr_t>(data), begin = first / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(begin), RoundUp(first + bytes, kHugePage) - begin, MADV_HUGEPAGE);
}

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Pages::~Pages() {
  if (data_) munmap(data_, size_);
}

void Pages::Reserve(size_t bytes) {
  if (bytes <= size_) return;
  const bool huge = bytes >= kHugePage / 2;
  const size_t page = huge ? kHugePage : sysconf(_SC_PAGESIZE);
  bytes = RoundUp(bytes, page);
  char* target = MapAligned(bytes, page);
  if (data_ && mremap(data_, size_, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED) {
    munmap(target, bytes);
    throw std::bad_alloc();
  }
  if (huge) madvise(target, bytes, MADV_HUGEPAGE);
  data_ = target;
  size_ = bytes;
}

}  // namespace recsys
