// Bit-exact copies: into a fresh tensor, or over an existing one.
#include <ms_ops/kernel.h>

#include "cpu/simd/memory.h"

namespace ms_ops {
namespace {

using namespace simd;

void StreamBytes(char *to, const char *from, int64_t count) {
  const Interior interior(to, count, true);
  std::memcpy(to, from, interior.begin);
  for (int64_t at = interior.begin; at < interior.end; at += kLineBytes) {
    PrefetchAhead(from + at, kLineBytes);
    PrefetchPagesAhead(to + at, kLineBytes);
    StreamLine(to + at, from + at);
  }
  std::memcpy(to + interior.end, from + interior.end, count - interior.end);
}

void CopyElements(const Tensor &target, const Tensor &source, int64_t elements) {
  const int64_t bytes = elements * source.element_bytes();
  char *to = static_cast<char *>(target.data);
  const char *from = static_cast<const char *>(source.data);
  if (bytes == 0 || to == from) return;
  if (std::abs(reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(from)) < bytes) {
    std::memmove(to, from, bytes);  // On one thread, as each would overwrite what another has yet to read.
    return;
  }
  const bool stream = ShouldStream(2 * bytes, bytes);
  ParallelFor(DivideRoundingUp(bytes, kPageBytes), 2 * kPageBytes, [&](int64_t first, int64_t last) {
    const int64_t begin = first * kPageBytes, count = std::min(bytes, last * kPageBytes) - begin;
    if (stream) return StreamBytes(to + begin, from + begin, count);
    std::memcpy(to + begin, from + begin, count);
  });
}

void TensorMove(const Call &call) {
  const Tensor x = call.Input("x");
  CopyElements(call.Output("y").RequireLike(x), x, x.size());
}

void Assign(const Call &call) {
  const Tensor ref = call.Input("ref");
  CopyElements(ref, call.Input("value").RequireLike(ref), ref.size());
}

// The first rows of the matrix, or all of them and then zeros.
void AddFillerRows(const Call &call) {
  const Tensor matrix = call.Input("matrix"), resized = call.Output("resized").RequireDType({matrix.dtype});
  const int64_t kept = std::min(matrix.size(), resized.size()), zeros = resized.size() - kept;
  CopyElements(resized, matrix, kept);
  const int64_t width = matrix.element_bytes();
  if (zeros) std::memset(static_cast<char *>(resized.data) + kept * width, 0, zeros * width);
}

MS_OPS_KERNEL("add_filler_rows", "matrix -> resized", AddFillerRows);
MS_OPS_KERNEL("tensor_move", "x -> y", TensorMove);
MS_OPS_KERNEL("assign", "ref, value -> ", Assign);

}  // namespace
}  // namespace ms_ops
