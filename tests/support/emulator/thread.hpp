// Enough of CUDA C++ for g++ to build a kernel, and to run one of its threads. There is no shared
// memory and no barrier, so a kernel whose threads cooperate fails to compile.
#include <type_traits>
#include <utility>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __int_as_float(bits) __builtin_bit_cast(float, int(bits))
#define __longlong_as_double(bits) __builtin_bit_cast(double, (long long)(bits))

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

template <class A, class B> using IfNumbers =
    std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, std::common_type_t<A, B>>;
// As in CUDA, these two pass over a NaN.
template <class A, class B> IfNumbers<A, B> min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> IfNumbers<A, B> max(A a, B b) { return a < b || a != a ? b : a; }
template <class T> T atomicMin(T* at, T value) { return std::exchange(*at, min(*at, value)); }
template <class T> T atomicCAS(T* at, T expected, T value) {
  return std::exchange(*at, *at == expected ? value : *at);
}

#ifndef WITH_CUPYS_HEADERS
#define isnan __builtin_isnan
inline float exp(float x) { return __builtin_expf(x); }
inline double exp(double x) { return __builtin_exp(x); }
#endif

// A step is an index into an array.
static long steps;
struct OutOfBounds {};
inline long CHECKED(long index, long size) {
  if (index < 0 || index >= size) throw OutOfBounds();
  return steps++, index;
}
#define CHECKED CHECKED

template <class... A, std::size_t... I>
void call(void (*kernel)(A...), void** packed, std::index_sequence<I...>) {
  kernel(*static_cast<A*>(packed[I])...);
}
template <class... A> long count_steps(void (*kernel)(A...), void** packed) {
  try {
    return steps = 0, call(kernel, packed, std::index_sequence_for<A...>()), steps;
  } catch (OutOfBounds) {
    return -1;
  }
}
#define ENTRY(kernel)                                                                         \
  extern "C" long thread_of_##kernel(void** packed, dim3 t, dim3 b, dim3 block, dim3 grid) {  \
    return threadIdx = t, blockIdx = b, blockDim = block, gridDim = grid, count_steps(kernel, packed); \
  }
