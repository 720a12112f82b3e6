#include "aot/sizes.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace frit::aot {

SizeSpace::SizeSpace(const std::vector<Input>& inputs) {
  for (size_t input = 0; input < inputs.size(); ++input) {
    Shape& shape = fixed_.emplace_back();
    for (const Range& range : inputs[input].sizes) {
      shape.push_back(range.least);
      if (range.least == range.most) continue;
      auto like = std::ranges::find_if(variables_, [&](const Variable& other) {
        return other.range == range && other.places.back().first != input;
      });
      if (like == variables_.end()) like = variables_.insert(like, {range});
      like->places.emplace_back(input, shape.size() - 1);
    }
  }
}

void SizeSpace::untie(const std::function<bool(const Sizes&)>& accepts) {
  for (size_t number = 0; number < variables_.size(); ++number) {
    const Range range = variables_[number].range;
    for (size_t k = variables_[number].places.size(); k-- > 1;) {
      const auto [input, dim] = variables_[number].places[k];
      Sizes sizes = largest();
      sizes[input][dim] = std::clamp<int64_t>(range.most / 2, range.least, range.most - 1);
      if (!accepts(sizes)) continue;
      std::erase(variables_[number].places, std::pair(input, dim));
      variables_.push_back({range, {{input, dim}}});
    }
  }
}

bool SizeSpace::hasTies() const {
  return std::ranges::any_of(variables_, [](const Variable& each) { return each.places.size() > 1; });
}

double SizeSpace::count() const {
  double count = 1;
  for (const Variable& variable : variables_)
    count *= static_cast<double>(variable.range.most - variable.range.least + 1);
  return count;
}

Sizes SizeSpace::choose(const std::function<int64_t(const Range&)>& pick) const {
  Sizes sizes = fixed_;
  for (const auto& [range, places] : variables_) {
    const int64_t size = pick(range);
    for (const auto& [input, dim] : places) sizes[input][dim] = size;
  }
  return sizes;
}

Sizes SizeSpace::nth(int64_t number) const {
  return choose([&](const Range& range) {
    const int64_t length = range.most - range.least + 1;
    return range.least + std::exchange(number, number / length) % length;
  });
}

Sizes SizeSpace::largest() const {
  return choose([](const Range& range) { return range.most; });
}

Sizes SizeSpace::draw(std::mt19937_64& random) const {
  constexpr uint64_t kOddsOfEqualSizes = 8;
  int64_t last = -1;
  return choose([&](const Range& range) {
    const bool repeats = last >= range.least && last <= range.most && random() % kOddsOfEqualSizes == 0;
    return last = repeats ? last : drawSize(range, random);
  });
}

int64_t drawSize(const Range& range, std::mt19937_64& random) {
  const auto length = static_cast<uint64_t>(range.most - range.least + 1);
  const uint64_t scale = uint64_t{1} << random() % (std::bit_width(length) + 1);
  const int64_t any = range.least + static_cast<int64_t>(random() % length);
  switch (random() % 8) {
    case 0: return random() % 2 == 0 ? range.least : range.most;
    case 1: return std::max(any - any % static_cast<int64_t>(scale), range.least);
    case 2:
    case 3:
    case 4: return range.least + static_cast<int64_t>(random() % std::min(scale, length));
    default: return any;
  }
}

}  // namespace frit::aot
