// What CuPy's own headers and array kernels need besides.
#include <assert.h>
#include <math.h>
#include <stddef.h>

#include <limits>
#include <tuple>

template <class T, class U> T atomicAdd(T* at, U value) { return std::exchange(*at, *at + value); }
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __float_as_int(x) __builtin_bit_cast(int, float(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))

template <class T> struct complex { T real() const, imag() const; };  // Named, but never used.
struct __half_raw { unsigned short x; };
struct half {
  _Float16 value;
  half() = default;
  template <class T, class = IfNumbers<T, T>> half(T number) : value(number) {}
  half(__half_raw raw) : value(__builtin_bit_cast(_Float16, raw)) {}
  operator float() const { return value; }
  operator __half_raw() const { return __builtin_bit_cast(__half_raw, value); }
};
#define __half_as_ushort(h) __builtin_bit_cast(unsigned short, h)
#define __ushort_as_half(bits) half(__half_raw{bits})
