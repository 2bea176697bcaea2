// Runs every registered kernel on random calls, against plain loops in double precision.
// Usage: kernels SEED SMALL MEDIUM LARGE [KERNEL], with the number of calls of each scale; or: kernels overrun
#include "cases/apply_rotary.h"
#include "cases/elementwise.h"
#include "cases/grouped_matmul.h"
#include "cases/indices.h"
#include "cases/moe.h"
#include "cases/nsa.h"
#include "cases/reductions.h"
#include "cases/rope.h"
#include "cases/rowwise.h"
#include "cpu/runtime/config.h"
#include "judge.h"

namespace stress {
namespace {

const std::map<std::string, Case> kCases = {
    {"add_filler_rows", AddFillerRows},
    {"add_n", AddN},
    {"apply_rotary", [](Trial &t) { ApplyRotary(t, false); }},
    {"apply_rotary_table_grad", [](Trial &t) { ApplyRotary(t, true); }},
    {"assign", Assign},
    {"checked_positions", CheckedPositions},
    {"in_training_reduce", [](Trial &t) { InTrainingReduce(t, false); }},
    {"in_training_reduce_grad", [](Trial &t) { InTrainingReduce(t, true); }},
    {"l2_normalize", [](Trial &t) { L2Normalize(t, false); }},
    {"l2_normalize_grad", [](Trial &t) { L2Normalize(t, true); }},
    {"moe_combine", Combine},
    {"moe_combine_grad", CombineGrad},
    {"moe_permute", Permute},
    {"moe_route", [](Trial &t) { Route(t, false); }},
    {"moe_sort_keys", [](Trial &t) { Route(t, true); }},
    {"nsa_compress", [](Trial &t) { NsaCompress(t, false); }},
    {"nsa_compress_grad", [](Trial &t) { NsaCompress(t, true); }},
    {"packed_positions", PackedPositions},
    {"rope", [](Trial &t) { Rope(t, kY); }},
    {"rope_full_grad", [](Trial &t) { Rope(t, kDx | kTables); }},
    {"rope_grad", [](Trial &t) { Rope(t, kDx); }},
    {"rope_table_grad", [](Trial &t) { Rope(t, kTables); }},
    {"tensor_move", TensorMove},
};

// The control for AddressSanitizer: the input is one element shorter than its shape says.
void Overrun() {
  Trial trial(Primitive("", "add_n"), 0, Scale::kSmall);
  trial.FloatInput(DType::kFloat32, {63});
  trial.inputs[0].shape = trial.Output(DType::kFloat32, {64}).shape.data();
  trial.Run();
}

bool OursPasses(const std::string &name, uint64_t seed, const Shape &calls) {
  for (const auto *cases : {&kCases, &kGroupedMatmulCases, &kRowwiseCases}) {
    if (const auto found = cases->find(name); found != cases->end()) return Passes("", name, found->second, seed, calls);
  }
  return std::printf("%s: this kernel has no case\n", name.c_str()), false;
}

}  // namespace
}  // namespace stress

int main(int count, char **words) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (count == 2 && words[1] == std::string("overrun")) return stress::Overrun(), 0;
  if (count != 5 && count != 6) return std::puts("usage: kernels SEED SMALL MEDIUM LARGE [KERNEL]"), 2;
  const stress::Shape calls{std::stoll(words[2]), std::stoll(words[3]), std::stoll(words[4])};
  int passed = 0, failed = 0;
  for (const MsOpsKernel *entry = __start_ms_ops_kernels; entry != __stop_ms_ops_kernels; ++entry) {
    if (count == 6 && words[5] != std::string(entry->name)) continue;
    ++(stress::OursPasses(entry->name, std::stoull(words[1]), calls) ? passed : failed);
  }
  std::printf("%s, seed %s: %d kernels passed, %d failed\n", MsOpsInstructionSet(), words[1], passed, failed);
  return failed || !passed;
}
