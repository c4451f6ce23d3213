// Just enough of CUDA and of CuPy's headers to run a generated kernel on the host.
#define __device__
#define __global__
#define CUDART_INF __builtin_inf()
#define CUDART_INF_F __builtin_inff()
#define NAN __builtin_nanf("")
#define isnan __builtin_isnan
typedef long ptrdiff_t;
struct Dim3 { unsigned x, y, z; };
static thread_local Dim3 threadIdx, blockIdx, blockDim, gridDim;
struct OutOfBounds {};

namespace STD {
template <class A, class B> struct pair { A first; B second; };
template <class A, class B> pair<A, B> make_pair(A a, B b) { return {a, b}; }
template <int I, class A, class B> auto get(pair<A, B> p) {
  if constexpr (I == 0) return p.first; else return p.second;
}
}

template <class T, int N, bool, bool> struct CArray {
  T* data;
  ptrdiff_t sizes[2];
  ptrdiff_t checked(ptrdiff_t i, int axis) const {
    if (i < 0 || i >= sizes[axis]) throw OutOfBounds();
    return i;
  }
  const ptrdiff_t* shape() const { return sizes; }
  STD::pair<ptrdiff_t, ptrdiff_t> get_shape() const { return {sizes[0], sizes[1]}; }
  T& operator[](ptrdiff_t i) const { return data[checked(i, 0)]; }
  template <class P> T& _indexing(P at) const {
    return data[checked(at.first, 0) * sizes[1] + checked(at.second, 1)];
  }
};

inline float exp(float x) { return __builtin_expf(x); }
inline double exp(double x) { return __builtin_exp(x); }
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T _floor_divide(T a, T b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <class T> T atomicCAS(T* at, T expected, T value) {
  T old = *at;
  if (old == expected) *at = value;
  return old;
}
template <class T> T atomicMin(T* at, T value) { T old = *at; *at = min(old, value); return old; }

template <class Call> int run_threads(Call call, const long long* order, int blocks, int x, int y) {
  gridDim = {unsigned(blocks), 1, 1};
  blockDim = {unsigned(x), unsigned(y), 1};
  try {
    for (int i = 0; i < blocks * x * y; i++) {
      blockIdx = {unsigned(order[i] / (x * y)), 0, 0};
      threadIdx = {unsigned(order[i] % x), unsigned(order[i] / x % y), 0};
      call();
    }
  } catch (OutOfBounds) { return 1; }
  return 0;
}
