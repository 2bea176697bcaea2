// Bit-exact copies: into a fresh tensor, or over an existing one.
#include "cpu/runtime/parallel.h"
#include "cpu/runtime/registry.h"
#include "cpu/simd/memory.h"

namespace ms_ops {
namespace {

using namespace simd;

int64_t ElementBytes(DType dtype) {
  switch (dtype) {
    case DType::kAbsent: break;
    case DType::kBool: case DType::kInt8: case DType::kUInt8: return 1;
    case DType::kInt16: case DType::kUInt16: case DType::kFloat16: case DType::kBFloat16: return 2;
    case DType::kInt32: case DType::kUInt32: case DType::kFloat32: return 4;
    case DType::kInt64: case DType::kUInt64: case DType::kFloat64: case DType::kComplex64: return 8;
  }
  throw std::logic_error("a tensor to copy is missing");
}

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

void CopyTensor(const Tensor &target, const Tensor &source) {
  const int64_t bytes = source.size() * ElementBytes(source.dtype);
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

void TensorMove(const Call &call) { CopyTensor(call.outputs[0], call.inputs[0]); }

void Assign(const Call &call) {
  CopyTensor(call.inputs[0], call.inputs[1]);
  const Tensor &done = call.outputs[0];
  std::memset(done.data, 0, ElementBytes(done.dtype));
}

// matrix -> its first rows, or all of them and then zeros.
void AddFillerRows(const Call &call) {
  const Tensor &matrix = call.inputs[0], &resized = call.outputs[0];
  const Tensor &shorter = matrix.size() < resized.size() ? matrix : resized;
  CopyTensor(resized, {matrix.data, matrix.dtype, shorter.rank, shorter.shape});
  const int64_t width = ElementBytes(matrix.dtype), zeros = resized.size() - shorter.size();
  if (zeros) std::memset(static_cast<char *>(resized.data) + shorter.size() * width, 0, zeros * width);
}

MS_OPS_KERNEL("add_filler_rows", AddFillerRows);
MS_OPS_KERNEL("tensor_move", TensorMove);
MS_OPS_KERNEL("assign", Assign);

}  // namespace
}  // namespace ms_ops
