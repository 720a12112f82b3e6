// The methods of convolution other than the GEMM. Each fills in the steps of a convolution that suits it.
#pragma once

#include "backend/cpu/plan_writer.h"
#include "contraction/convolution.h"

namespace frit::cpu {

/// For tiles with that many results a side: 2 or 4.
void addWinogradSteps(const Convolution& convolution, int64_t side, PlanWriter& writer);
int64_t countTiles(const Convolution& convolution, int64_t side);
/// For a convolution that is depthwise, or `hasNarrowGroups`. With an `expansion`, that product makes its
/// image.
void addDepthwiseStep(Convolution convolution, PlanWriter& writer, run::List<run::Product> expansion = {});
/// For how many lines of results an expansion should make pixels at a time. 0 if that does not pay.
int64_t resultLinesInBand(const Convolution& convolution);
/// Whether it has constant filters in groups that lie side by side in a vector, and keep their size.
bool hasNarrowGroups(const Convolution& convolution, const PlanWriter& writer);

/// Whether the image's channels are consecutive, in the dtype of the sums, and fill a vector.
bool hasChannelsInPlace(const Convolution& convolution, const PlanWriter& writer);
/// Unless `inPlace`, it has room to pack so many pixels of so many channels.
run::Image describeImage(const Convolution& convolution, bool inPlace, int64_t pixels, int64_t channels,
                         PlanWriter& writer);

}  // namespace frit::cpu
