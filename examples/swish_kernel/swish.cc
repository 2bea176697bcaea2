// swish(x) = x * sigmoid(beta * x) and its gradient, in float32, float16 and bfloat16. See docs/cpu-kernels.md.
//
//   include=$(python -c 'from ms_ops import library; print(library.include_dir())')
//   g++ -std=c++17 -O2 -shared -fPIC -I"$include" swish.cc -o libswish.so
#include <ms_ops/kernel.h>
#include <ms_ops/simd.h>
#include <ms_ops/simd_math.h>

namespace {

using namespace ms_ops;
using namespace ms_ops::simd;

Floats Sigmoid(Floats z) { return 1.0f / (1.0f + Exp(-z)); }

void Swish(const Call &call) {
  // Check every tensor before touching its memory.
  const Tensor x = call.Input("x").RequireFloat();
  const Tensor y = call.Output("y").RequireLike(x);
  const float beta = call.Double("beta");

  WithFloatType(x.dtype, [&](auto type) {
    using T = decltype(type);
    const T *from = x.Data<T>();
    T *to = y.Data<T>();
    ParallelFor(x.size(), /*bytes_per_item=*/2 * sizeof(T), [=](int64_t begin, int64_t end) {
      ForEachVector(begin, end, [=](int64_t at, auto lanes) {
        const Floats value = Load(from + at, lanes);  // Widened to float32; Store rounds once.
        Store(to + at, value * Sigmoid(beta * value), lanes);
      });
    });
  });
}

// With z = beta * x and s = sigmoid(z), the derivative is s * (1 + z * (1 - s)).
void SwishGrad(const Call &call) {
  const Tensor x = call.Input("x").RequireFloat();
  const Tensor dy = call.Input("dy").RequireLike(x), dx = call.Output("dx").RequireLike(x);
  const float beta = call.Double("beta");

  WithFloatType(x.dtype, [&](auto type) {
    using T = decltype(type);
    const T *incoming = dy.Data<T>(), *from = x.Data<T>();
    T *to = dx.Data<T>();
    ParallelFor(x.size(), /*bytes_per_item=*/3 * sizeof(T), [=](int64_t begin, int64_t end) {
      ForEachVector(begin, end, [=](int64_t at, auto lanes) {
        const Floats z = beta * Load(from + at, lanes), s = Sigmoid(z);
        Store(to + at, Load(incoming + at, lanes) * s * (1.0f + z * (1.0f - s)), lanes);
      });
    });
  });
}

MS_OPS_KERNEL("swish", "x -> y; beta", Swish);
MS_OPS_KERNEL("swish_grad", "dy, x -> dx; beta", SwishGrad);

}  // namespace
