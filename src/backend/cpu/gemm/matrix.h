// Describes the factors of a matrix product, and chooses how their blocks are packed.
#pragma once

#include "backend/cpu/loops/tile_kernel.h"

namespace frit::cpu {

/// The runs of evenly spaced elements that a form makes along some axes.
struct Runs {
  Runs(const Product& product, const Form& form, const AxisList& axes);

  int64_t step = 0;
  int64_t length = 1;
};

/// How blocks are packed. See templates/cpu/gemm/pack.cpp.
enum class PackMethod : uint8_t { Consecutive, EveryOther, Transposed, Elements };

/// The method for lanes that lie along the factor's own axes, or else along the depth.
PackMethod packMethod(const Product& product, const Factor& factor, bool lanesAlongDepth, int lanes);
/// How many consecutive elements the core can read at a time from the factor's rows, where they are. 0 if the
/// rows must be packed.
int64_t runInPlace(const Product& product, const Factor& factor);
/// The same for a core that reads the factor's own dtype.
int64_t runOfRows(const Product& product, const Factor& factor);
/// Whether the core can read the factor on the right, as panels whose lines lie evenly far apart.
bool hasEvenLines(const Product& product, const Factor& factor);
/// Whether the factor is the same in every call.
bool isConstant(const Factor& factor, const Schedule& schedule);

/// Which of a matrix's two functions will pack it.
enum class Packs : uint8_t { Nothing, Rows, Lines };

run::Matrix describeMatrix(const Product& product, const Factor& factor, Packs packs, PlanWriter& writer);

/// Asks for a kernel of templates/cpu/gemm, or of a folder that `file` names, with any preludes of its own.
int64_t gemmKernel(const char* file, std::vector<std::pair<std::string_view, std::string>> holes,
                   PlanWriter& writer, std::vector<const char*> preludes = {});

}  // namespace frit::cpu
