#include "cpu/key_index.h"

namespace recsys {

void KeyIndex::Insert(int64_t key, uint32_t row, uint32_t step) {
  if (2 * size_ > mask()) Rebuild(bits_ + 1);
  *Probe(key) = {~static_cast<uint64_t>(key), row, step};
  ++size_;
}

// Later entries of the same run move back into the hole, so that no marker of the deletion lengthens future probes.
void KeyIndex::Erase(Entry* hole) {
  for (Entry* entry = Next(hole); entry->tag; entry = Next(entry)) {
    const uint64_t from_home = (entry - Home(~entry->tag)) & mask(), from_hole = (entry - hole) & mask();
    if (from_home < from_hole) continue;
    *hole = *entry;
    hole = entry;
  }
  hole->tag = 0;
  --size_;
}

void KeyIndex::Rebuild(int bits) {
  Pages other;
  other.Reserve(sizeof(Entry) << bits);
  std::swap(other, pages_);
  const uint64_t old_count = bits_ ? mask() + 1 : 0;
  bits_ = bits;
  const Entry* old = reinterpret_cast<const Entry*>(other.data());
  for (uint64_t i = 0; i < old_count; ++i) {
    if (old[i].tag) *Probe(~old[i].tag) = old[i];
  }
}

}  // namespace recsys
