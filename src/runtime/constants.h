// Constant folding: what depends only on bound tensors is computed once, for all the plans of a graph.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/brief_mutex.h"
#include "runtime/devices.h"

namespace frit {

class FoldedConstants {
 public:
  /// Replaces the constant stages that others read by their values, which last while a plan holds them.
  std::vector<std::shared_ptr<const Tensor>> fold(Program& program, Devices& devices);

 private:
  BriefMutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const Tensor>, DigestHash> values_;
};

}  // namespace frit
