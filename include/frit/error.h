#pragma once

#include <stdexcept>

#define FRIT_API __attribute__((visibility("default")))

namespace frit {

/// What every failure in Frit throws.
class FRIT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace frit
