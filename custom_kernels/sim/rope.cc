// Rotary position embedding.
#include <algorithm>
#include <cstring>

#include "judged.h"

namespace sim {
namespace {

enum Mode { kHalf, kInterleave, kQuarter, kInterleaveHalf };
enum class Pass { kForward, kBackward, kBackwardWithX };

// Positions a and b of a row of x make positions p and q of the output.
struct Pair {
  int64_t a, b, p, q;
};

std::vector<Pair> Pairs(int64_t mode, int64_t d) {
  std::vector<Pair> pairs;
  for (int64_t j = 0; j < d / 2; ++j) {
    if (mode == kHalf) pairs.push_back({j, j + d / 2, j, j + d / 2});
    if (mode == kInterleave) pairs.push_back({2 * j, 2 * j + 1, 2 * j, 2 * j + 1});
    if (mode == kInterleaveHalf) pairs.push_back({2 * j, 2 * j + 1, j, j + d / 2});
    if (mode == kQuarter) {
      const int64_t a = j < d / 4 ? j : j + d / 4;
      pairs.push_back({a, a + d / 4, a, a + d / 4});
    }
  }
  return pairs;
}

// Where the row of cos starts that goes with the row of x starting at `start`.
int64_t TableStart(int64_t start, const Shape& x, const Shape& cos) {
  int64_t position = 0, step = 1;
  for (int64_t axis = x.size() - 1; axis >= 0; --axis) {
    if (cos[axis] != 1) position += start % x[axis] * step;
    start /= x[axis];
    step *= cos[axis];
  }
  return position;
}

// The leading axes of x and of cos, as A2 and A3 know them. S stands for T too.
struct Layout {
  const char* x;
  const char* cos;
  bool interleave;
};

constexpr Layout kLayouts[] = {
    {"BNS", "11S", true}, {"BNS", "B1S", false}, {"BNS", "BNS", false}, {"BSN", "1S1", true},
    {"BSN", "BS1", false}, {"BSN", "BSN", false}, {"SBN", "S11", true}, {"SBN", "SB1", false},
    {"SBN", "SBN", false}, {"SN", "S1", true},    {"SN", "SN", false},
};

bool Matches(const Layout& layout, const Shape& x, const Shape& cos) {
  if (std::strlen(layout.x) + 1 != x.size()) return false;
  for (size_t axis = 0; layout.x[axis]; ++axis) {
    if (cos[axis] != (layout.cos[axis] == '1' ? 1 : x[axis])) return false;
  }
  return true;
}

int64_t Length(const Layout& layout, const Shape& x, char axis) {
  const char* found = std::strchr(layout.x, axis);
  return found ? x[found - layout.x] : 1;
}

// Mode 0 forward, for a BNSD input whose cos is 11SD.
bool BroadcastFits(const aclTensor& x) {
  const int64_t heads = x.shape[0] * x.shape[1], s = x.shape[2], d = x.shape[3];
  if (d / 2 * Width(x.dtype) % 32 == 0) return heads <= 8 * s;
  return d >= 80 || 2 * heads <= (s + kVectorCores - 1) / kVectorCores;
}

// Shapes can fit several layouts; a call passes if it is within the limits of one.
void CheckA2Layout(const aclTensor& x, const Shape& cos, int64_t mode, Pass pass, int status) {
  bool known = false, accepted = false, documented = false;
  for (const Layout& layout : kLayouts) {
    if (!Matches(layout, x.shape, cos) || (mode == kInterleave && !layout.interleave)) continue;
    known = true;
    const int64_t b = Length(layout, x.shape, 'B'), n = Length(layout, x.shape, 'N'), s = Length(layout, x.shape, 'S');
    const std::string order = layout.x, table = layout.cos;
    const bool shared_by_heads = order == "BNS" && cos[0] == 1 && cos[1] == 1 && cos != x.shape;
    if (mode == kHalf && pass == Pass::kForward && shared_by_heads && !BroadcastFits(x)) continue;
    if (mode == kInterleave && pass != Pass::kForward && b * n >= 1000) continue;
    accepted = true;
    if (mode == kHalf ? std::max(b, n) >= 1000 : b * n >= 1000) continue;
    if (mode == kHalf && pass == Pass::kBackwardWithX && b * n > 1024) continue;
    if (pass != Pass::kForward && (table == "B1S" || table == "BS1") && b >= s) continue;
    documented = true;
  }
  Require(known, status, "this chip has no layout for these shapes of x and cos in this mode");
  Require(accepted, status, "B * N is too large for this layout");
  Promised(documented, "B, N or S beyond the documented limits");
}

// Mode 0 backward, when D is a multiple of 64, steps from one position to the next by a 16-bit count of 32-byte
// blocks. That goes wrong once a core has two rows, and the number of cores varies with the card and its settings.
void CheckBackwardStride(const aclTensor& dy, const Shape& cos) {
  const int64_t d = dy.shape.back();
  if (d % 64 != 0 || Product(cos) == d) return;
  int64_t sharing = 1;  // Neighbouring rows of dy with one row of cos.
  for (int64_t axis = dy.rank() - 2; axis >= 0 && cos[axis] == 1; --axis) sharing *= dy.shape[axis];
  Promised((sharing - 1) * d * Width(dy.dtype) / 32 <= UINT16_MAX, "a stride over 65535 blocks in the backward pass");
}

void CheckShapes(const aclTensor& x, const aclTensor& cos, const aclTensor& sin, int64_t mode, Pass pass) {
  const int status = pass == Pass::kForward ? kInnerError : kTilingError;
  Require(mode >= kHalf && mode <= (Is950() ? kInterleaveHalf : kInterleave), status, "this chip lacks the mode");
  Require((x.rank() == 3 || x.rank() == 4) && cos.rank() == x.rank(), status, "the ranks are not all 3 or all 4");
  const int64_t d = x.shape.back();
  Require(sin.shape == cos.shape && cos.shape.back() == d, status, "cos and sin differ in shape, or from x in D");
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    Require(cos.shape[axis] == 1 || cos.shape[axis] == x.shape[axis], status, "cos does not broadcast to x");
  }
  Require(d % (mode == kQuarter ? 4 : 2) == 0, status, "D does not divide into pairs");
  Require(d <= (Is950() ? 1024 : mode == kHalf ? 896 : 895), status, "D is too large");
  if (Is950()) return;
  CheckA2Layout(x, cos.shape, mode, pass, status);
  Promised(d < 896, "D = 896");
  if (mode == kHalf && pass != Pass::kForward) CheckBackwardStride(x, cos.shape);
}

}  // namespace

JUDGED(aclnnRotaryPositionEmbedding, const aclTensor* x, const aclTensor* cos, const aclTensor* sin, int64_t mode,
       aclTensor* out) {
  RequirePresent({x, cos, sin, out});
  RequireOneFloatDtype(x, {cos, sin, out});
  if (out->size() == 0) return [] {};
  if (!Is950() && mode != kInterleave) mode = kHalf;  // The chip's silent fault.
  Require(out->shape == x->shape, kInnerError, "out does not have the shape of x");
  CheckShapes(*x, *cos, *sin, mode, Pass::kForward);
  return [=] {
    const auto xs = Read<float>(*x), c = Read<float>(*cos), s = Read<float>(*sin);
    const int64_t d = x->shape.back(), size = x->size();
    const auto pairs = Pairs(mode, d);
    std::vector<float> y(size);
    for (int64_t row = 0; row < size; row += d) {
      const int64_t table = TableStart(row, x->shape, cos->shape);
      for (const auto [a, b, p, q] : pairs) {
        y[row + p] = xs[row + a] * c[table + p] - xs[row + b] * s[table + p];
        y[row + q] = xs[row + b] * c[table + q] + xs[row + a] * s[table + q];
      }
    }
    Write(*out, y);
  };
}

JUDGED(aclnnRotaryPositionEmbeddingGrad, const aclTensor* dy, const aclTensor* cos, const aclTensor* sin,
       const aclTensor* xOptional, int64_t mode, const aclTensor* dxOut, const aclTensor* dcosOut,
       const aclTensor* dsinOut) {
  RequirePresent({dy, cos, sin, dxOut, dcosOut, dsinOut});
  RequireOneFloatDtype(dy, {cos, sin, xOptional, dxOut});
  Promised(Is950() || NoneEmpty({dy, cos}), "empty tensors");
  Require(dxOut->shape == dy->shape, kTilingError, "dxOut does not have the shape of dy");
  if (xOptional) {
    RequireDtype(dy->dtype, {dcosOut, dsinOut});
    Require(xOptional->shape == dy->shape && dcosOut->shape == cos->shape && dsinOut->shape == cos->shape, kTilingError,
            "x, dcosOut or dsinOut has the wrong shape");
  }
  CheckShapes(*dy, *cos, *sin, mode, xOptional ? Pass::kBackwardWithX : Pass::kBackward);
  return [=] {
    const auto g = Read<float>(*dy), c = Read<float>(*cos), s = Read<float>(*sin);
    const auto xs = xOptional ? Read<float>(*xOptional) : std::vector<float>();
    const int64_t d = dy->shape.back(), size = dy->size();
    const auto pairs = Pairs(mode, d);
    std::vector<float> dx(size), dcos(c.size()), dsin(s.size());
    for (int64_t row = 0; row < size; row += d) {
      const int64_t table = TableStart(row, dy->shape, cos->shape);
      for (const auto [a, b, p, q] : pairs) {
        dx[row + a] = g[row + p] * c[table + p] + g[row + q] * s[table + q];
        dx[row + b] = g[row + q] * c[table + q] - g[row + p] * s[table + p];
        if (!xOptional) continue;
        dcos[table + p] += g[row + p] * xs[row + a];
        dcos[table + q] += g[row + q] * xs[row + b];
        dsin[table + p] -= g[row + p] * xs[row + b];
        dsin[table + q] += g[row + q] * xs[row + a];
      }
    }
    Write(*dxOut, dx);
    if (!xOptional) return;
    Write(*dcosOut, dcos);
    Write(*dsinOut, dsin);
  };
}

}  // namespace sim
