// Joins the jobs of a plan's segments and loops into one, for `explain` and `source`. It cannot be run.
#pragma once

#include "backend/backend.h"

namespace frit {

/// Appends the kernels of `part`. Its arguments from `firstHidden` up to `endHidden` become temporaries.
/// `ending`, unless it is null, says why its last kernel ends.
void appendShown(BackendJob& shown, BackendJob part, int firstHidden, int endHidden, const char* ending);

}  // namespace frit
