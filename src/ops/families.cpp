#include "ops/families.h"

namespace frit {

void registerFamilies(Registrar& registrar) {
  registerArithmetic(registrar);
  registerRounding(registrar);
  registerTranscendental(registrar);
  registerActivations(registrar);
  registerLogic(registrar);
  registerQuantized(registrar);
}

}  // namespace frit
