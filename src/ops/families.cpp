#include "ops/families.h"

namespace frit {

void registerFamilies([[maybe_unused]] Registrar& registrar) {
}

}  // namespace frit
