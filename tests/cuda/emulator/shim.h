// Goes before a kernel's CUDA text, so that the host compiler takes it. It includes no header, to be quick.
// clang-format off
#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another

extern "C" {
extern struct Dim { unsigned x, y, z; } emulatedPosition[4];
void __syncthreads();
unsigned long long emulatedShuffle(unsigned long long bits, int distance);
void* memcpy(void*, const void*, unsigned long);

#define DECLARE_1(name) double name(double); float name##f(float);
#define DECLARE_2(name) double name(double, double); float name##f(float, float);
DECLARE_1(fabs) DECLARE_1(sqrt) DECLARE_1(floor) DECLARE_1(ceil) DECLARE_1(rint) DECLARE_1(trunc)
DECLARE_1(exp) DECLARE_1(exp2) DECLARE_1(expm1) DECLARE_1(log) DECLARE_1(log2) DECLARE_1(log10)
DECLARE_1(log1p) DECLARE_1(sin) DECLARE_1(cos) DECLARE_1(tan) DECLARE_1(asin) DECLARE_1(acos) DECLARE_1(atan)
DECLARE_1(sinh) DECLARE_1(cosh) DECLARE_1(tanh) DECLARE_1(asinh) DECLARE_1(acosh) DECLARE_1(atanh)
DECLARE_1(erf) DECLARE_1(erfc) DECLARE_1(lgamma)
DECLARE_2(fmod) DECLARE_2(pow) DECLARE_2(atan2) DECLARE_2(hypot) DECLARE_2(copysign)
double fma(double, double, double);
float fmaf(float, float, float);

// Where the linker put the module's own data, which holds its shared memory.
[[gnu::visibility("hidden")]] extern char __ehdr_start[], _end[];
[[gnu::visibility("default")]] char* moduleBounds[] = {__ehdr_start, _end};
}

#define threadIdx emulatedPosition[0]
#define blockIdx emulatedPosition[1]
#define blockDim emulatedPosition[2]
#define gridDim emulatedPosition[3]

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }

template <class T> T __shfl_xor_sync(unsigned /*all lanes*/, T x, int distance) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &x, sizeof(T));
  bits = emulatedShuffle(bits, distance);
  __builtin_memcpy(&x, &bits, sizeof(T));
  return x;
}

namespace frit {  // in place of the prelude's inline PTX
inline float fromHalf(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short toHalf(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
inline float roughInverse(float x) { return __builtin_bit_cast(float, __builtin_bit_cast(int, 1 / x) - 1); }
}  // namespace frit

template <class P> constexpr unsigned long parameterBytes(void (*)(P)) { return sizeof(P); }
template <class P> void callWith(void (*kernel)(P), const void* parameter) { kernel(*(const P*)parameter); }

/// Stands for the kernel's name in its definition, and adds the two symbols that the driver launches it by.
#define EMULATED_KERNEL(name, ...) name(__VA_ARGS__); \
  extern "C" [[gnu::visibility("default")]] const unsigned long name##_bytes = parameterBytes(name); \
  extern "C" [[gnu::visibility("default")]] void name##_entry(const void* parameter) { callWith(name, parameter); } \
  extern "C" void name(__VA_ARGS__)
