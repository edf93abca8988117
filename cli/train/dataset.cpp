#include "train/dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

namespace backplane::cli {

std::vector<std::size_t> shuffled(std::size_t count, std::uint32_t seed, std::uint64_t epoch) {
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(epoch << 32 | seed);
  for (std::size_t left = count; left > 1; --left) {
    std::swap(order[left - 1], order[random() % left]);
  }
  return order;
}

void hold_back(Dataset& data, double share, std::uint32_t seed) {
  Samples& train = data.train;
  std::map<std::int32_t, std::int64_t> wanted;
  for (const std::int32_t label : train.labels) ++wanted[label];
  for (auto& [label, count] : wanted) {
    const std::int64_t own = std::llround(share * static_cast<double>(count));
    count = std::min(std::max<std::int64_t>(own, 1), count - 1);
  }
  constexpr std::uint64_t no_epoch = UINT32_MAX;
  std::vector<bool> is_held(train.count());
  for (const std::size_t index : shuffled(train.count(), seed, no_epoch)) {
    is_held[index] = wanted[train.labels[index]]-- > 0;
  }

  data.test = {train.type, {}, {}, train.labels_path};
  const std::size_t size = train.type.bytes();
  std::size_t kept = 0;
  for (std::size_t index = 0; index < is_held.size(); ++index) {
    if (is_held[index]) {
      data.test.bytes.insert(data.test.bytes.end(), train.at(index), train.at(index) + size);
      data.test.labels.push_back(train.labels[index]);
    } else {
      std::memmove(&train.bytes[kept * size], train.at(index), size);
      train.labels[kept++] = train.labels[index];
    }
  }
  train.bytes.resize(kept * size);
  train.labels.resize(kept);
  if (data.test.count() == 0) {
    fail(BP_BAD_FILE, "in ", train.labels_path, " each class has only one of the ", data.noun,
         ", which leaves none to test with");
  }
}

std::uint32_t checksum(const Samples& samples) {
  // Checkpoints hold this number, so a label counts as the byte that it is in an IDX file.
  const std::vector<Bytef> labels(samples.labels.begin(), samples.labels.end());
  const uLong of_bytes =
      crc32_z(0, reinterpret_cast<const Bytef*>(samples.bytes.data()), samples.bytes.size());
  return static_cast<std::uint32_t>(crc32_z(of_bytes, labels.data(), labels.size()));
}

}  // namespace backplane::cli
