#include "ops/families.h"

namespace frit {

void registerFamilies(Registrar& registrar) {
  // These come first, because an overload for tensors would take their numbers too.
  registerNumbers(registrar);
  registerFolded(registrar);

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
  registerReductions(registrar);
  registerNormalising(registrar);
  registerLosses(registrar);
  registerIndexing(registrar);
  registerContractions(registrar);
  registerEinsum(registrar);
  registerConvolutions(registrar);
  registerWindows(registrar);
  registerUpsampling(registrar);
}

}  // namespace frit
