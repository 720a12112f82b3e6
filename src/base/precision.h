// The names that users give precisions.
#pragma once

#include <frit/graph.h>

#include <array>

#include "base/error.h"

namespace frit {

constexpr std::array kPrecisionNames{"exact", "bf16", "int8", "int4"};

inline const char* name(Precision precision) { return kPrecisionNames.at(static_cast<size_t>(precision)); }

inline Precision precisionNamed(std::string_view text) {
  for (size_t code = 0; code < kPrecisionNames.size(); ++code) {
    if (text == kPrecisionNames.at(code)) return static_cast<Precision>(code);
  }
  fail("the precision must be 'exact', 'bf16', 'int8' or 'int4', not '{}'", text);
}

}  // namespace frit
