//! net.cpp: a library of fixed sizes as one source file.
// A model built by Frit: the same as lib${name}.so, as one source file. It reads the same ${name}.weights.
//
//     c++ -std=c++20 -O3 -fno-math-errno -fno-exceptions -shared -fPIC -pthread ${name}.cpp -o lib${name}.so
//
// Give no -march and no -ffast-math. Each kernel names its own instructions, and ${name}_open checks for them.
#if __cplusplus < 202002L
#error "compile this file with -std=c++20"
#endif
#ifdef __FAST_MATH__
#error "compile this file without -ffast-math"
#endif
#pragma GCC diagnostic ignored "-Wpsabi"
#ifdef __clang__
#pragma clang diagnostic ignored "-Weverything"
#pragma clang fp contract(off)
#endif

${sections}
${main}
