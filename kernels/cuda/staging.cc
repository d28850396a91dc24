#include "cuda/staging.h"

#include <cstring>

#include "checks.h"
#include "cuda/dense.h"

namespace recsys::device {

Staging::Staging(const Device& device)
    : copier_(device.NewStream()), results_(device.Mailbox(kTurns * kMostResults * sizeof(float) / sizeof(int64_t))) {
  for (Turn& turn : turns_) {
    turn.copied = device.NewEvent(), turn.unpacked = device.NewEvent(), turn.posted = device.NewEvent();
  }
}

void Staging::Send(const Device& device, const Allocator& pinned, const std::vector<Array>& arrays) {
  std::vector<int64_t> starts{0};
  for (const Array& array : arrays) {
    Require(array.count <= INT32_MAX, "an array of a batch holds at most ", INT32_MAX, " values");
    starts.push_back(starts.back() + (array.count * SizeOf(array.from_type) + 15) / 16 * 16);
  }
  const int64_t bytes = starts.back();
  if (bytes == 0) return;
  for (Turn& turn : turns_) {
    if (turn.bytes >= bytes) continue;
    device.WaitFor(turn.copied);
    turn.pinned = pinned(bytes), turn.copy = device.Allocate<char>(bytes), turn.bytes = bytes;
    device.Record(turn.unpacked);  // fresh memory may still be in the use of work that is queued
  }
  Turn& turn = turns_[sent_++ % kTurns];
  device.WaitFor(turn.copied);
  std::vector<Patch> patches;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Array& array = arrays[i];
    const uint32_t count = array.count;
    if (count)
      std::memcpy(static_cast<char*>(turn.pinned.get()) + starts[i], array.from, array.count * SizeOf(array.from_type));
    patches.push_back(
        {turn.copy.get() + starts[i], array.to, 1, count, 0, 0, 1, array.from_type, array.to_type, false});
  }
  copier_->Follow(turn.unpacked);
  copier_->Copy(turn.copy.get(), turn.pinned.get(), bytes);
  copier_->Record(turn.copied);
  device.Follow(turn.copied);
  Copy(device, patches);
  device.Record(turn.unpacked);
}

void Staging::Post(const Device& device, const float* results, int64_t count) {
  Require(count <= kMostResults, "a step has at most ", kMostResults, " results");
  Turn& turn = turns_[posted_ % kTurns];
  device.Copy(ResultsOf(posted_++), results, count * sizeof(float));
  device.Record(turn.posted);
  turn.result_count = count;
}

std::vector<float> Staging::Fetch(const Device& device, int64_t age) const {
  Require(age >= 0 && age < posted_ && age < kTurns, "no results of age ", age, " are held");
  const int64_t number = posted_ - 1 - age;
  const Turn& turn = turns_[number % kTurns];
  device.WaitFor(turn.posted);
  return {ResultsOf(number), ResultsOf(number) + turn.result_count};
}

}  // namespace recsys::device
