//! The kernels of one target within net.cpp. Pragmas and macros stand in for the compiler's flags.
// The kernels for ${name}.
${macros}
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("${clangFeatures}"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("${gccFeatures}")
#pragma GCC optimize("O3", "fp-contract=off", "no-math-errno", "no-trapping-math", "no-tree-pre", "no-code-hoisting")
#endif
${kernels}
#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
