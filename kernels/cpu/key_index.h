// A map from non-negative keys to rows: open addressing with linear probing, at most half full.
#pragma once

#include <cstdint>

#include "cpu/pages.h"
#include "random.h"

namespace recsys {

class KeyIndex {
 public:
  struct Entry {
    uint64_t tag;  // the key's complement, so that fresh zeroed memory is empty
    uint32_t row;
    uint32_t last_step;
  };

  KeyIndex() { Rebuild(4); }

  Entry* Home(int64_t key) const { return entries() + (Mix(key) >> (64 - bits_)); }

  Entry* Find(int64_t key) const {
    Entry* entry = Probe(key);
    return entry->tag ? entry : nullptr;
  }

  // `key` must be absent.
  void Insert(int64_t key, uint32_t row, uint32_t step);
  void Erase(Entry* entry);

 private:
  Entry* entries() const { return reinterpret_cast<Entry*>(pages_.data()); }
  uint64_t mask() const { return (uint64_t{1} << bits_) - 1; }
  Entry* Next(Entry* entry) const { return entries() + ((entry - entries() + 1) & mask()); }

  // The key's entry, or the empty one where it would go.
  Entry* Probe(int64_t key) const {
    Entry* entry = Home(key);
    while (entry->tag != ~static_cast<uint64_t>(key) && entry->tag) entry = Next(entry);
    return entry;
  }

  void Rebuild(int bits);

  Pages pages_;
  int bits_ = 0;
  uint64_t size_ = 0;
};

}  // namespace recsys
