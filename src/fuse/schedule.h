// What fusion produces, and a back end runs: kernels in order, and the memory that they use.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expr/kernel.h"
#include "expr/program.h"

namespace frit {

struct Buffer {
  /// Of a Band, which linked kernels hand on, only a few rows exist at a time.
  enum class Kind : uint8_t { Argument, Constant, Workspace, Band };

  Kind kind = Kind::Workspace;
  int argument = -1;             ///< Argument: the position among the call's inputs and then outputs.
  int band = -1;                 ///< Band: which of the linked kernels writes it.
  std::optional<Tensor> tensor;  ///< Constant.
  Digest content;                ///< Constant: the same in every plan of one graph that holds these values.
  int64_t offset = 0;            ///< Workspace: in bytes, a multiple of kWorkspaceAlignment.
  DType dtype = DType::Bool;
  Shape shape;

  int64_t bytes() const { return numel(shape) * elementSize(dtype); }
};

constexpr int64_t kWorkspaceAlignment = 256;

/// An affine function of a kernel's axes: an offset into a buffer, in elements, or a plain index.
struct Form {
  int buffer = -1;
  int64_t offset = 0;
  Shape strides;
};

/// Why a Check fails.
struct Failure {
  int origin = -1;
  const char* message = nullptr;
};

/// A fusion group, normalised: its axes are sorted from the widest stride to the narrowest, and merged.
struct FusedKernel {
  enum class Kind : uint8_t {
    Plain,        ///< A map if it has no reduced axes.
    Contraction,  ///< Its one Reduce sums products of two loads. What follows is the epilogue.
    Serial,       ///< The steps along its reduced axes must run in order: a fold, a scan or a scatter.
    Routine,      ///< Its code only lists its slots. See routine.h.
  };

  Kind kind = Kind::Plain;
  Routine routine = Routine::Order;
  Kernel code;
  Shape extents;  ///< The parallel axes, and then the reduced ones. None has extent 1.
  size_t parallelAxes = 0;
  std::vector<Form> forms;  ///< By slot. Each belongs to one instruction.
  std::vector<Scalar> parameters;
  std::vector<Failure> failures;
  bool inPlace = false;     ///< It writes elements that it reads, so no element may be computed twice.
  bool hasWindow = false;   ///< See asWindow.
  bool readsBytes = false;  ///< A factor of unsigned bytes is read as it is, and not by a prologue.
  bool linked = false;      ///< It runs as one with the next kernel. See attention.h and expansion.h.

  // For `explain`.
  std::vector<int> origins;
  const char* ending = nullptr;

  int64_t parallelSize() const { return numel({extents.begin(), extents.begin() + parallelAxes}); }
  int64_t reducedSize() const { return numel({extents.begin() + parallelAxes, extents.end()}); }
  /// How many elements a form visits, not counting repeats along axes where its stride is 0.
  int64_t footprint(const Form& form) const;
};

/// A kernel, or several that are linked.
using Launch = std::span<const FusedKernel>;

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<FusedKernel> kernels;
  int64_t workspaceBytes = 0;

  std::vector<Launch> launches() const;
};

/// A stage that the call must leave in the memory of one of its arguments.
struct Result {
  StageRef value;
  int argument = 0;
  Shape strides;
  std::vector<int> overlaps;  ///< The input arguments that share memory with it.
  std::vector<int> sameAs;    ///< Those among them that have the same address, dtype, sizes and strides.
};

/// Splits a program into kernels. Without `fusing`, no kernel holds the work of two graph ops. With
/// `prologues`, the factors of a contraction may be formulas.
Schedule fuse(const Program& program, std::vector<Result> results, bool fusing, bool prologues = false);

}  // namespace frit
