//! Finds a thread's item. Threads past the last item repeat it, to keep barriers whole, and store nothing.
const int member = threadIdx.x / kSpacing % kTeam;
const I wanted = I(blockIdx.x) * (kThreads / kTeam) + threadIdx.x / (kSpacing * kTeam) * kSpacing + threadIdx.x % kSpacing;
const bool live = wanted < p.items;
if (kTeam == 1 && !live) return;
const I item = live ? wanted : p.items - 1;
I rest = item;
${digits}
