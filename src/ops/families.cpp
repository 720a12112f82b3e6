#include "ops/families.h"

namespace frit {

void registerFamilies(Registrar& registrar) {
  // These come first, because an overload for tensors would take their numbers too.
  registerNumbers(registrar);
  registerFolded(registrar);
  registerReductions(registrar);  // max(x, 1) reduces a dimension

  registerViews(registrar);
  registerSlices(registrar);
  registerRearranging(registrar);
  registerPadding(registrar);
  registerCreation(registrar);
  registerCasts(registrar);
  registerArithmetic(registrar);
  registerRounding(registrar);
  registerTranscendental(registrar);
  registerActivations(registrar);
  registerLogic(registrar);
  registerQuantized(registrar);
  registerNormalising(registrar);
  registerLosses(registrar);
  registerIndexing(registrar);
  registerContractions(registrar);
  registerAttention(registrar);
  registerEinsum(registrar);
  registerConvolutions(registrar);
  registerWindows(registrar);
  registerPooling(registrar);
  registerUpsampling(registrar);
  registerGrids(registrar);
  registerRegions(registrar);
  registerBags(registrar);
  registerConvolutionGradients(registrar);

  registerSorting(registrar);
  registerBinning(registrar);
  registerSelecting(registrar);
  registerFourier(registrar);
  registerRandom(registrar);
  registerRecurrent(registrar);
  registerGrouped(registrar);

  registerOnnxNodes(registrar);
}

}  // namespace frit
