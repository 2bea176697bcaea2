// The kernels of rotary position embedding. They are one file, so that each pass is compiled once.
#include <ms_ops/kernel.h>

#include "cpu/families/rope_pass.h"
#include "cpu/families/rope_tokens.h"

namespace ms_ops {
namespace {

// Tables that are broadcast against x. They may be narrower, as MindIR files of version 1 have them.
template <int kTasks>
void WithBroadcastTables(const Call &call) {
  const int64_t mode = call.Int("mode");
  const Tensor in = call.Input(kTasks == kForward ? "x" : "dy").RequireFloat().RequireRank(1, 4);
  const Tensor cos = call.Input("cos").RequireDType({in.dtype, DType::kFloat32}).RequireRank(in.rank, in.rank);
  for (int axis = 0; axis + 1 < in.rank; ++axis) cos.RequireFit(cos.dim(axis) == 1 || cos.dim(axis) == in.dim(axis));
  cos.RequireFit(cos.dim(-1) <= in.dim(-1) && cos.dim(-1) % ChannelMultiple(mode) == 0);

  Operands operands{in.dtype, cos.dtype};
  operands.in = in.data, operands.cos = cos.data, operands.sin = call.Input("sin").RequireLike(cos).data;
  if (kTasks != kTableGradients) operands.out = call.Output(kTasks == kForward ? "y" : "dx").RequireLike(in).data;
  if (kTasks & kTableGradients) {
    operands.x = call.Input("x").RequirePresent().RequireLike(in).data;
    operands.dcos = call.Output("dcos").RequirePresent().RequireLike(cos).data;
    operands.dsin = call.Output("dsin").RequirePresent().RequireLike(cos).data;
  }
  RunPass<kTasks>(mode, operands, Geometry(in, cos.shape, mode));
}

// x and the tables' gradients are all there, or none of them is.
void FullGrad(const Call &call) {
  if (!call.Input("x").present() && !call.Output("dcos").present() && !call.Output("dsin").present()) {
    return WithBroadcastTables<kInputGradient>(call);
  }
  WithBroadcastTables<kInputGradient | kTableGradients>(call);
}

void RotateTokens(const Call &call, const Tensor &x, const Tensor &rotated) {
  const TokenTables tables(call, x);
  const Tensor cos = call.Input("cos"), sin = call.Input("sin").RequireLike(cos);
  const DType rounded = call.Int("cast_tables") && cos.dtype == DType::kFloat32 ? x.dtype : DType::kFloat32;
  const MakeRows make_rows = [&](int64_t first, int64_t count, float *cos_rows, float *sin_rows) {
    const auto gather = [&](auto stored, auto kept) {
      tables.Gather<decltype(kept)>(cos.Data<decltype(stored)>(), first, count, cos_rows);
      tables.Gather<decltype(kept)>(sin.Data<decltype(stored)>(), first, count, sin_rows);
    };
    if (cos.dtype == DType::kFloat32) return WithFloatType(rounded, [&](auto kept) { gather(float{}, kept); });
    WithFloatType(cos.dtype, [&](auto stored) { gather(stored, float{}); });
  };

  Operands operands{x.dtype, DType::kFloat32};
  operands.in = x.data, operands.out = rotated.RequirePresent().RequireLike(x).data;
  if (tables.AreInOrder() && (cos.dtype == x.dtype || cos.dtype == DType::kFloat32) && rounded == DType::kFloat32) {
    operands.table_dtype = cos.dtype, operands.cos = cos.data, operands.sin = sin.data;
  } else {
    operands.make_rows = &make_rows;
  }
  const auto run = call.Int("backwards") ? RunPass<kInputGradient> : RunPass<kForward>;
  run(call.Int("mode"), operands, tables.GeometryOf(x));
}

void ApplyRotary(const Call &call) {
  RotateTokens(call, call.Input("q"), call.Output("rotated_q"));
  if (call.Input("k").present() || call.Output("rotated_k").present()) {
    RotateTokens(call, call.Input("k").RequirePresent(), call.Output("rotated_k"));
  }
}

// Sums over the heads of each token first, and then over the tokens of each position.
void AddTableGradients(const Call &call, const Tensor &dy, const Tensor &x, float *dcos, float *dsin) {
  const TokenTables tables(call, x.RequirePresent());
  std::vector<float> cos_rows(tables.size()), sin_rows(tables.size());
  Operands operands{x.dtype, DType::kFloat32};
  operands.in = dy.RequirePresent().RequireLike(x).data, operands.x = x.data;
  operands.dcos = cos_rows.data(), operands.dsin = sin_rows.data();
  RunPass<kTableGradients>(call.Int("mode"), operands, tables.GeometryOf(x));
  tables.AddBack(cos_rows.data(), dcos);
  tables.AddBack(sin_rows.data(), dsin);
}

void WriteRounded(const Tensor &tensor, const std::vector<float> &values) {
  WithFloatType(tensor.dtype, [&](auto type) {
    auto *to = tensor.Data<decltype(type)>();
    ForEachVector(0, tensor.size(), [&](int64_t at, auto lanes) { Store(to + at, Load(&values[at], lanes), lanes); });
  });
}

void ApplyRotaryTableGrad(const Call &call) {
  const Tensor cos = call.Input("cos");
  const Tensor dcos = call.Output("dcos").RequireLike(cos), dsin = call.Output("dsin").RequireLike(cos);
  std::vector<float> cos_sums(cos.size()), sin_sums(cos.size());
  AddTableGradients(call, call.Input("dq"), call.Input("q"), cos_sums.data(), sin_sums.data());
  if (call.Input("dk").present() || call.Input("k").present()) {
    AddTableGradients(call, call.Input("dk"), call.Input("k"), cos_sums.data(), sin_sums.data());
  }
  WriteRounded(dcos, cos_sums);
  WriteRounded(dsin, sin_sums);
}

MS_OPS_KERNEL("rope", "x, cos, sin -> y; mode", WithBroadcastTables<kForward>);
MS_OPS_KERNEL("rope_grad", "dy, cos, sin -> dx; mode", WithBroadcastTables<kInputGradient>);
MS_OPS_KERNEL("rope_table_grad", "dy, cos, sin, x -> dcos, dsin; mode", WithBroadcastTables<kTableGradients>);
MS_OPS_KERNEL("rope_full_grad", "dy, cos, sin, x? -> dx, dcos?, dsin?; mode", FullGrad);
MS_OPS_KERNEL("apply_rotary",
              "q, k?, cos, sin, position_ids? -> rotated_q, rotated_k?;"
              " sequence_axis, mode, rotary_dim, rotary_start, sections, cast_tables, backwards",
              ApplyRotary);
MS_OPS_KERNEL("apply_rotary_table_grad",
              "dq, dk?, q, k?, cos, position_ids? -> dcos, dsin;"
              " sequence_axis, mode, rotary_dim, rotary_start, sections",
              ApplyRotaryTableGrad);

}  // namespace
}  // namespace ms_ops
