// NSA compression.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "judged.h"

namespace sim {
namespace {

constexpr int64_t kLengthsNotOffsets = 1;

struct Geometry {
  int64_t block, stride;
  Shape ends;

  int64_t Start(size_t sequence) const { return sequence ? ends[sequence - 1] : 0; }
  int64_t Windows(size_t sequence) const {
    const int64_t length = ends[sequence] - Start(sequence);
    return length < block ? 0 : (length - block) / stride + 1;
  }
};

struct Window {
  size_t sequence;
  int64_t number;  // Within its sequence.
};

std::vector<Window> AllWindows(const Geometry& geometry) {
  std::vector<Window> windows;
  for (size_t sequence = 0; sequence < geometry.ends.size(); ++sequence) {
    for (int64_t number = 0; number < geometry.Windows(sequence); ++number) windows.push_back({sequence, number});
  }
  return windows;
}

// The backward kernel's suspected fault. Each core finds its first window correctly, and from the end of a sequence
// it steps into the next one, whether or not that has a window.
std::vector<Window> WindowsAsTheCoresWalkThem(const Geometry& geometry) {
  std::vector<Window> windows = AllWindows(geometry);
  const size_t per_core = (windows.size() + kVectorCores - 1) / kVectorCores;
  for (size_t c = 0; c < windows.size(); ++c) {
    if (c % per_core == 0) continue;
    const auto [sequence, number] = windows[c - 1];
    windows[c] = number + 1 < geometry.Windows(sequence) ? Window{sequence, number + 1} : Window{sequence + 1, 0};
  }
  return windows;
}

// Calls visit with the row-major positions in the output, the input and the weight of every product.
template <class Visit>
void ForEachProduct(const Geometry& geometry, const std::vector<Window>& windows, const Shape& input, Visit visit) {
  const int64_t heads = input[1], width = input[2];
  for (size_t c = 0; c < windows.size(); ++c) {
    const int64_t first = geometry.Start(windows[c].sequence) + windows[c].number * geometry.stride;
    for (int64_t j = 0; j < geometry.block; ++j) {
      const int64_t row = InBounds(first + j, input[0], "input row");
      for (int64_t i = 0; i < heads * width; ++i) {
        visit(c * heads * width + i, row * heads * width + i, j * heads + i / width);
      }
    }
  }
}

void CheckChipAndDtypes(const aclTensor* input, Tensors others) {
  Require(!Is950(), kInvalidParameter, "this chip lacks the operator");
  Promised(!std::strstr(SocName(), "910_93"), "NSA compression on A3, where it is built but not supported");
  Require(input->dtype == kFloat16 || input->dtype == kBfloat16, kInvalidParameter,
          "the dtype is not float16 or bfloat16");
  RequireDtype(input->dtype, others);
}

void RequireMultiplesOf16(const Geometry& geometry, const aclTensor& input, int status) {
  for (int64_t size : {geometry.block, geometry.stride, input.shape[2]}) {
    Require(size > 0 && size % 16 == 0, status, "the block size, the stride or D is not a positive multiple of 16");
  }
}

void CheckUpperLimits(const Geometry& geometry, const aclTensor& input) {
  Promised(geometry.block <= 128 && input.shape[1] <= 128 && input.shape[2] <= 256,
           "a block size or N over 128, or D over 256");
}

// The backward kernel loads as many rows of a block as fit into a third of its buffer, and sums each of their heads in
// one repeat of an instruction. It also passes offsets into the input as 32 bits.
void CheckBackwardFields(const Geometry& geometry, const aclTensor& input) {
  constexpr int64_t kBufferBytes = (192 - 24) * 1024;
  const int64_t heads = input.shape[1], fitting = kBufferBytes / 3 / (input.shape[2] * 4) / 16 * 16;
  const int64_t repeats = fitting < heads ? fitting : std::min(fitting / heads, geometry.block) * heads;
  Promised(repeats <= UINT8_MAX, "a repeat count over 255 in the weight's gradient");
  Promised(input.size() <= int64_t{1} << 32, "offsets over 32 bits in the backward pass");
}

// The first condition that the sizes break, or null. Forward refuses these, and backward does not look.
const char* Misfit(const Geometry& geometry, const aclTensor& input, const aclTensor& compressed) {
  const Shape& ends = geometry.ends;
  if (geometry.stride > geometry.block) return "a stride over the block size";
  if (ends.empty() || ends[0] < 0 || !std::is_sorted(ends.begin(), ends.end()) || ends.back() != input.shape[0]) {
    return "offsets that do not rise to T";
  }
  if (!NoneEmpty({&input, &compressed})) return "empty tensors";
  const int64_t windows = AllWindows(geometry).size();
  return compressed.shape == Shape{windows, input.shape[1], input.shape[2]} ? nullptr : "a shape other than [C, N, D]";
}

// With its last bit set, a float that was halfway between two 16-bit values lies beyond halfway. No other one moves.
float BreakTieAwayFromZero(float value) {
  if (!std::isfinite(value)) return value;
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  bits |= 1;
  std::memcpy(&value, &bits, sizeof bits);
  return value;
}

}  // namespace

JUDGED(aclnnNsaCompress, const aclTensor* input, const aclTensor* weight, const aclIntArray* actSeqLenOptional,
       char* layoutOptional, int64_t compressBlockSize, int64_t compressStride, int64_t actSeqLenType,
       aclTensor* output) {
  RequirePresent({input, weight, output});
  CheckChipAndDtypes(input, {weight, output});
  Require(actSeqLenOptional, kInvalidParameter, "actSeqLen is missing");
  Require(layoutOptional && std::strcmp(layoutOptional, "TND") == 0, kInvalidParameter, "the layout is not TND");
  Require(actSeqLenType == 0, kInvalidParameter, "actSeqLenType is not 0");
  Require(input->rank() == 3, kInnerError, "input is not [T, N, D]");
  Require(weight->shape == Shape{compressBlockSize, input->shape[1]}, kInvalidParameter, "weight is not [L, N]");
  const Geometry geometry{compressBlockSize, compressStride, actSeqLenOptional->values};
  RequireMultiplesOf16(geometry, *input, kInnerError);
  if (const char* misfit = Misfit(geometry, *input, *output)) throw Refusal{kInnerError, misfit};
  CheckUpperLimits(geometry, *input);
  return [=] {
    const auto x = Read<float>(*input), w = Read<float>(*weight);
    std::vector<float> y(output->size());
    ForEachProduct(geometry, AllWindows(geometry), input->shape,
                   [&](int64_t at_y, int64_t at_x, int64_t at_w) { y[at_y] += w[at_w] * x[at_x]; });
    std::transform(y.begin(), y.end(), y.begin(), BreakTieAwayFromZero);
    Write(*output, y);
  };
}

JUDGED(aclnnNsaCompressGrad, const aclTensor* outputGrad, const aclTensor* input, const aclTensor* weight,
       const aclIntArray* actSeqLenOptional, int64_t compressBlockSize, int64_t compressStride, int64_t actSeqLenType,
       char* layoutOptional, const aclTensor* inputGradOut, const aclTensor* weightGradOut) {
  RequirePresent({outputGrad, input, weight, inputGradOut, weightGradOut});
  CheckChipAndDtypes(input, {outputGrad, weight, inputGradOut, weightGradOut});
  Promised(actSeqLenOptional, "a missing actSeqLen");
  Promised(input->rank() == 3, "an input that is not [T, N, D]");
  Geometry geometry{compressBlockSize, compressStride, actSeqLenOptional->values};
  RequireMultiplesOf16(geometry, *input, kTilingError);
  // Any other type, and any layout, passes unnoticed.
  if (actSeqLenType == kLengthsNotOffsets) {
    for (size_t sequence = 0; sequence < geometry.ends.size(); ++sequence) {
      geometry.ends[sequence] += geometry.Start(sequence);
    }
  }
  if (const char* misfit = Misfit(geometry, *input, *outputGrad)) Promised(false, misfit);
  Promised(weight->shape == Shape{compressBlockSize, input->shape[1]} && weightGradOut->shape == weight->shape &&
               inputGradOut->shape == input->shape,
           "a weight or a gradient of the wrong shape");
  CheckUpperLimits(geometry, *input);
  CheckBackwardFields(geometry, *input);
  return [=] {
    const auto dy = Read<float>(*outputGrad), x = Read<float>(*input), w = Read<float>(*weight);
    std::vector<float> dx(x.size()), dw(w.size());
    ForEachProduct(geometry, WindowsAsTheCoresWalkThem(geometry), input->shape,
                   [&](int64_t at_y, int64_t at_x, int64_t at_w) {
                     dx[at_x] += w[at_w] * dy[at_y];
                     dw[at_w] += x[at_x] * dy[at_y];
                   });
    Write(*inputGradOut, dx);
    Write(*weightGradOut, dw);
  };
}

}  // namespace sim
