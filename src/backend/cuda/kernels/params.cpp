#include "backend/cuda/kernels/params.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace frit::cuda {

bool Params::declare(const std::string& type, const std::string& name) {
  if (!positions_.try_emplace(name, words_.size()).second) return false;
  fields_ += fmt::format("alignas(8) {} {};\n", type, name);
  return true;
}

std::string Params::number(const std::string& type, const std::string& name, int64_t bits) {
  if (declare(type, name)) words_.push_back(bits);
  return "p." + name;
}

std::string Params::pointer(const std::string& type, const std::string& name, Address address) {
  if (!positions_.contains(name)) patches_.push_back({words_.size(), address, false});
  return number(type + "*", name, 0);
}

std::string Params::scalar(const std::string& name, Address address) {
  if (!positions_.contains(name)) patches_.push_back({words_.size(), address, true});
  return number("f64", name, 0);
}

// For N-bit numbers, x / value is x * (2^N + multiplier) >> (N + shift), by Granlund and Montgomery.
std::string Params::divisor(const std::string& name, int64_t value, bool isWide) {
  if (declare(isWide ? "Divisor<i64>" : "Divisor<i32>", name)) {
    const auto shift = static_cast<int>(std::bit_width(static_cast<uint64_t>(value - 1)));
    const __uint128_t excess = (__uint128_t{1} << shift) - value;
    const auto multiplier = static_cast<int64_t>((excess << (isWide ? 64 : 32)) / value + 1);
    words_.insert(words_.end(), {value, multiplier, shift});
  }
  return "p." + name;
}

void Params::fill(const uintptr_t* bases, int64_t* words) const {
  std::ranges::copy(words_, words);
  for (const auto& [position, address, isScalar] : patches_) {
    const char* place = address.in(bases);
    words[position] = isScalar ? std::bit_cast<int64_t>(*reinterpret_cast<const double*>(place))
                               : reinterpret_cast<int64_t>(place);
  }
}

}  // namespace frit::cuda
