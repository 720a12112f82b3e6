// Lets the host stop a call whose length depends on data.
#pragma once

namespace frit {

/// Calls the host's check, if it has one and this thread has not just done so. The check may throw.
void pollInterrupt();

}  // namespace frit
