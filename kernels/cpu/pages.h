// Zeroed memory straight from the system, on huge pages where it offers them: random reads of a large table are
// otherwise bound by address translation.
#pragma once

#include <cstddef>
#include <utility>

namespace recsys {

// Asks for huge pages under memory from the heap, if it is large. It takes effect where nothing was written yet, and
// the heap keeps them for later steps.
void PreferHugePages(const void* data, size_t bytes);

class Pages {
 public:
  Pages() = default;
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  // Grows to at least `bytes`, keeping the contents without copying them. The address may change.
  void Reserve(size_t bytes);

  char* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace recsys
