// What the CUDA from cupyx.jit needs. CuPy's own headers take thirty times as long to compile.
#ifndef CHECKED
#define CHECKED(index, size) (index)
#endif
#define CUDART_INF __longlong_as_double(0x7FF0000000000000ll)
#define CUDART_INF_F __int_as_float(0x7F800000)
typedef decltype((char*)0 - (char*)0) ptrdiff_t;

namespace STD {
template <class A, class B> struct pair { A first; B second; };
template <class A, class B> __device__ pair<A, B> make_pair(A a, B b) { return {a, b}; }
template <int I, class A, class B> __device__ auto get(pair<A, B> p) {
  if constexpr (I == 0) return p.first; else return p.second;
}
}

namespace thrust {
template <class T> struct alignas(16) complex { T halves[2]; };  // Only ever copied.
}

// A contiguous array, laid out as CuPy passes one. Its indices have 64 bits at any size.
template <class T, int N, bool, bool> struct CArray {
  T* data;
  ptrdiff_t size, sizes[N], strides[N];
  __device__ const ptrdiff_t* shape() const { return sizes; }
  __device__ STD::pair<ptrdiff_t, ptrdiff_t> get_shape() const { return {sizes[0], sizes[1]}; }
  __device__ T& operator[](ptrdiff_t i) const { return data[CHECKED(i, sizes[0])]; }
  template <class Pair> __device__ T& _indexing(Pair at) const {
    return data[CHECKED(at.first, sizes[0]) * sizes[1] + CHECKED(at.second, sizes[1])];
  }
};

template <class T> __device__ T _floor_divide(T a, T b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
