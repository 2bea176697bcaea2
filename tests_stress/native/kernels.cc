// Runs every registered kernel on random calls, against plain loops in double precision.
// Usage: kernels SEED SMALL MEDIUM LARGE [KERNEL], with the number of calls of each scale; or: kernels overrun
#include "cases/elementwise.h"
#include "cases/indices.h"
#include "cases/moe.h"
#include "cases/nsa.h"
#include "cases/reductions.h"
#include "cases/rope.h"
#include "cpu/buffers.h"
#include "cpu/runtime/registry.h"

extern "C" const ms_ops::KernelEntry __start_ms_ops_kernels[], __stop_ms_ops_kernels[];

namespace stress {
namespace {

using Case = void (*)(Trial &);

const std::map<std::string, Case> kCases = {
    {"add_filler_rows", AddFillerRows},
    {"add_n", AddN},
    {"assign", Assign},
    {"checked_positions", CheckedPositions},
    {"in_training_reduce", [](Trial &t) { InTrainingReduce(t, false); }},
    {"in_training_reduce_grad", [](Trial &t) { InTrainingReduce(t, true); }},
    {"l2_normalize", [](Trial &t) { L2Normalize(t, false); }},
    {"l2_normalize_grad", [](Trial &t) { L2Normalize(t, true); }},
    {"moe_combine", Combine},
    {"moe_combine_grad", CombineGrad},
    {"moe_permute", Permute},
    {"moe_route", Route},
    {"nsa_compress", [](Trial &t) { NsaCompress(t, false); }},
    {"nsa_compress_grad", [](Trial &t) { NsaCompress(t, true); }},
    {"rope", [](Trial &t) { Rope(t, kY); }},
    {"rope_full_grad", [](Trial &t) { Rope(t, kDx | kTables); }},
    {"rope_grad", [](Trial &t) { Rope(t, kDx); }},
    {"rope_table_grad", [](Trial &t) { Rope(t, kTables); }},
    {"tensor_move", TensorMove},
};

std::string name_under_test;

// As MindSpore's entry point runs it.
void RunChecked(const ms_ops::Call &call) {
  ms_ops::CheckBuffers(name_under_test, call);
  ms_ops::FindKernel(name_under_test)(call);
}

// The control: the real kernel, with one bit of one element wrong. In a float, that is 2 or 64 steps.
void SlightlyWrong(const ms_ops::Call &call) {
  RunChecked(call);
  const ms_ops::Tensor &out = call.outputs[0];
  const int bytes = BytesOf(out.dtype);
  if (out.size()) static_cast<unsigned char *>(out.data)[(out.size() - 1) * bytes] ^= bytes == 2 ? 2 : 64;
}

bool NoticesTheControl(Case run) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    try {
      Trial trial(SlightlyWrong, seed, Scale::kSmall);
      run(trial);
    } catch (const Failure &) {
      return true;
    }
  }
  return false;
}

// The control for AddressSanitizer: the input is one element shorter than its shape says.
void Overrun() {
  Trial trial(ms_ops::FindKernel("add_n"), 0, Scale::kSmall);
  trial.FloatInput(DType::kFloat32, {63});
  trial.inputs[0].shape = trial.Output(DType::kFloat32, {64}).shape.data();
  trial.Run();
}

bool Passes(const std::string &name, uint64_t seed, const Shape &calls) {
  const auto found = kCases.find(name);
  if (found == kCases.end()) return std::printf("%s: this kernel has no case\n", name.c_str()), false;
  name_under_test = name;
  for (char letter : name) seed = seed * 131 + letter;
  for (Scale scale : {Scale::kSmall, Scale::kMedium, Scale::kLarge}) {
    for (int64_t call = 0; call < calls[static_cast<int>(scale)]; ++call) {
      Trial trial(RunChecked, ++seed, scale);
      try {
        found->second(trial);
        if (trial.small()) trial.RunWithABufferSpoiled();
      } catch (const Failure &failure) {
        std::printf("%s: %s\n", name.c_str(), failure.what());
        return trial.Describe(), false;
      }
    }
  }
  return NoticesTheControl(found->second) || (std::printf("%s: the wrong control passed\n", name.c_str()), false);
}

}  // namespace
}  // namespace stress

int main(int count, char **words) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (count == 2 && words[1] == std::string("overrun")) return stress::Overrun(), 0;
  if (count != 5 && count != 6) return std::puts("usage: kernels SEED SMALL MEDIUM LARGE [KERNEL]"), 2;
  const stress::Shape calls{std::stoll(words[2]), std::stoll(words[3]), std::stoll(words[4])};
  int passed = 0, failed = 0;
  for (const ms_ops::KernelEntry *entry = __start_ms_ops_kernels; entry != __stop_ms_ops_kernels; ++entry) {
    if (count == 6 && words[5] != std::string(entry->name)) continue;
    ++(stress::Passes(entry->name, std::stoull(words[1]), calls) ? passed : failed);
  }
  std::printf("%s, seed %s: %d kernels passed, %d failed\n", MsOpsInstructionSet(), words[1], passed, failed);
  return failed || !passed;
}
