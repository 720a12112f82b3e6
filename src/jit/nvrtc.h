// Compiles CUDA kernels for one architecture, through the disk cache. It needs no GPU and no driver.
#pragma once

#include <frit/compiler.h>

#include <memory>
#include <string>
#include <vector>

#include "jit/disk_cache.h"
#include "jit/unit.h"

namespace frit {

struct DeviceCode {
  std::shared_ptr<const std::string> image;  ///< A CUBIN or PTX, which kernels compiled together share.
  std::string symbol;
};

class DeviceCompiler {
 public:
  /// `arch` is 90 for sm_90. Fails if NVRTC is missing, or is too new for that GPU.
  DeviceCompiler(const Config& config, int arch, int driverVersion);
  ~DeviceCompiler();

  /// In the order of `kernels`. Those that the cache lacks are compiled in at most one program per core.
  std::vector<DeviceCode> compile(const std::vector<KernelSource>& kernels) const;
  /// As "NVRTC 13.0 for sm_90".
  std::string describe() const;

 private:
  struct Nvrtc;
  struct Output {
    std::string image;
    std::string ptx;
  };

  Output build(const CompileUnit& unit) const;
  void printForDebugging(const CompileUnit& unit) const;

  std::unique_ptr<const Nvrtc> nvrtc_;
  DiskCache cache_;
  bool debug_;
  std::string target_;  ///< As sm_90; or as compute_90, for PTX, if the GPU is newer than NVRTC.
  std::vector<std::string> options_;
};

}  // namespace frit
