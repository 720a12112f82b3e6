#include "ops/families.h"

namespace frit {

void registerFamilies(Registrar& registrar) {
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
