// Routines: stages that are not formulas. Each has a template in templates/cpu/routines, and a plain twin in
// src/interp/routines.cpp.
#pragma once

#include <cstdint>

namespace frit {

/// Each takes its operands and settings in the order given here.
enum class Routine : uint8_t {
  /// Keys [..., n] in a compute type other than Bool; the setting is 1 for descending order. Gives Int64
  /// [..., k]: the positions of each row's first k keys. Equal keys keep their order, and NaN is the largest.
  Order,
  /// A Bool mask [n], and for each block of kCompactBlock elements the Int64 count of true ones up to its
  /// end. The settings are a shape of n elements. Gives Int64 [count, rank]: where in it the mask is true.
  Compact,
  /// Boxes [n, 4], the best first, and a Float64 limit. Gives Bool [n]: whether a box stays, which it does
  /// unless its intersection over union with an earlier one that stays is above the limit.
  Suppress,
  /// Real parts [rows, n], imaginary parts [rows, n], and exp(-2 pi i k / n) as pairs [n, 2]. The setting is
  /// 0 if the imaginary parts are to count as 0. Gives [rows, 2 * count]: the first terms of each row's
  /// discrete Fourier transform, as pairs.
  Fourier,
  /// A table [rows, n], Int64 row numbers [entries], Int64 bounds [bags + 1] on the entries, and weights of
  /// the compute type, [entries] or []. Gives [bags, n] in that type: each bag's weighted sum. The setting is
  /// a row to skip.
  Bag,
};

/// Large enough to repay a task, and small enough that its positions stay in the first cache.
constexpr int64_t kCompactBlock = 4096;

constexpr const char* name(Routine routine) {
  switch (routine) {
    case Routine::Order: return "order";
    case Routine::Compact: return "compact";
    case Routine::Suppress: return "suppress";
    case Routine::Fourier: return "fourier";
    case Routine::Bag: return "bag";
  }
  return "";
}

}  // namespace frit
