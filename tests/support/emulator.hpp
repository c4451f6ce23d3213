// Just enough of CUDA to run a generated kernel on the host.
#define __device__
#define __global__
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)
#define isnan __builtin_isnan
struct Dim3 { unsigned x, y, z; };
static thread_local Dim3 threadIdx, blockIdx, blockDim, gridDim;
struct OutOfBounds {};
inline long CHECKED(long index, long size) {
  if (index < 0 || index >= size) throw OutOfBounds();
  return index;
}
#define CHECKED CHECKED

inline float exp(float x) { return __builtin_expf(x); }
inline double exp(double x) { return __builtin_exp(x); }
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T atomicCAS(T* at, T expected, T value) {
  T old = *at;
  if (old == expected) *at = value;
  return old;
}
template <class T> T atomicMin(T* at, T value) { T old = *at; *at = min(old, value); return old; }

template <long...> struct Places {};
template <class... A, long... I> void call(void (*kernel)(A...), void** values, Places<I...>) {
  kernel(*(A*)values[I]...);
}

template <class... A>
int run_threads(void (*kernel)(A...), void** values, const long long* order, int blocks, int x, int y) {
  gridDim = {unsigned(blocks), 1, 1};
  blockDim = {unsigned(x), unsigned(y), 1};
  try {
    for (int i = 0; i < blocks * x * y; i++) {
      blockIdx = {unsigned(order[i] / (x * y)), 0, 0};
      threadIdx = {unsigned(order[i] % x), unsigned(order[i] / x % y), 0};
      call(kernel, values, Places<__integer_pack((long)sizeof...(A))...>());
    }
  } catch (OutOfBounds) { return 1; }
  return 0;
}
