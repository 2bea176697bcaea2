// The router of a mixture of experts, and its gradient.
//
// The forward kernel gives each lane a token. Sums and searches over the experts then need neither a shuffle nor a
// branch, and eight experts fill the vectors as well as 256 do.
#include <ms_ops/kernel.h>
#include <ms_ops/simd_math.h>

#include <limits>
#include <numeric>

#include "cpu/simd/rows.h"

namespace ms_ops {
namespace {

using namespace simd;

constexpr double kAddedToSum = 1e-30;  // So that scores which all underflow give probs of 0.
constexpr int64_t kScoreBytes = 64;    // The time that one score takes, as the bytes that could be moved in it.

struct Router {
  Router(const Call &call, const Tensor &logits, const Tensor &ids)
      : tokens(logits.RequireFloat().RequireRank(2, 2).dim(0)),
        experts(logits.dim(1)),
        k(ids.RequireRank(2, 2).dim(1)),
        sigmoid(call.Text("score") == "sigmoid"),
        normalize(call.Int("normalize")),
        scale(call.Double("scale")) {
    if (!sigmoid && call.Text("score") != "softmax") throw std::invalid_argument("score must be softmax or sigmoid");
    logits.RequireFit(experts <= std::numeric_limits<int32_t>::max());
    ids.RequireFit(ids.dim(0) == tokens && 1 <= k && k <= experts);
  }

  int64_t tokens, experts, k;
  bool sigmoid, normalize;
  float scale;
  int64_t groups = 1, top_groups = 1;
};

// Integers in the order of the floats, with NaN above all. No float has kOut, so k searches find k different places.
using Keys = SignedWords;
constexpr int32_t kOut = std::numeric_limits<int32_t>::min(), kNan = std::numeric_limits<int32_t>::max();

inline Keys FlipNegatives(Keys bits) { return bits ^ (bits >> 31 & kNan); }
inline Keys KeysOf(Floats values) { return values == values ? FlipNegatives(Keys(values)) : Keys{} + kNan; }
inline Floats ValuesOf(Keys keys) { return Floats(FlipNegatives(keys)); }
inline Keys Larger(Keys a, Keys b) { return a > b ? a : b; }

// Each lane's first place with the largest key, which then drops out.
inline Keys TakeBest(Keys *keys, int64_t count) {
  Keys best = Keys{} + kOut, places{}, place{};
  for (int64_t index = 0; index < count; ++index, place += 1) {
    places = Larger(places, place & (keys[index] > best));  // Quicker than a blend, and places only rise.
    best = Larger(best, keys[index]);
  }
  for (int lane = 0; lane < kLanes; ++lane) keys[places[lane]][lane] = kOut;
  return places;
}

inline void Transpose(Floats (&square)[kLanes]) {
  for (int round = 1; round < kLanes; round *= 2) {
    Pair zipped[kLanes / 2];
    for (int index = 0; index < kLanes / 2; ++index) zipped[index] = Zip(square[index], square[index + kLanes / 2]);
    for (int index = 0; index < kLanes / 2; ++index) {
      square[2 * index] = zipped[index].first, square[2 * index + 1] = zipped[index].second;
    }
  }
}

// Up to kLanes tokens, with a vector for each expert. One thread uses it.
class Tile {
 public:
  explicit Tile(const Router &router)
      : router_(router),
        scores_(DivideRoundingUp(router.experts, kLanes) * kLanes),
        keys_(router.experts),
        group_keys_(router.groups) {}

  template <class T>
  void Read(const T *logits, int tokens) {
    const int64_t experts = router_.experts;
    ForEachVector(0, experts, [&](int64_t at, auto lanes) {
      Floats square[kLanes];
      for (int token = 0; token < kLanes; ++token) {
        square[token] = Load(logits + std::min(token, tokens - 1) * experts + at, lanes);
      }
      Transpose(square);
      std::copy_n(square, kLanes, &scores_[at]);
    });
  }

  void Score() {
    Floats *scores = scores_.data();
    const int64_t experts = router_.experts;
    if (router_.sigmoid) {
      for (int64_t expert = 0; expert < experts; ++expert) scores[expert] = Sigmoid(scores[expert]);
      return;
    }
    Floats largest = scores[0], sum{}, lost{};
    for (int64_t expert = 1; expert < experts; ++expert) largest = scores[expert] > largest ? scores[expert] : largest;
    for (int64_t expert = 0; expert < experts; ++expert) scores[expert] = Exp(scores[expert] - largest);
    for (int64_t begin = 0; begin < experts; begin += 16) {  // Kahan's sum, of short plain sums
      Floats term = -lost;
      for (int64_t expert = begin; expert < std::min(experts, begin + 16); ++expert) term += scores[expert];
      const Floats next = sum + term;
      lost = (next - sum) - term, sum = next;
    }
    const Floats share = 1.0f / sum;
    for (int64_t expert = 0; expert < experts; ++expert) scores[expert] *= share;
  }

  void Choose(const float *bias, float *probs, int32_t *ids, int tokens) {
    const int64_t experts = router_.experts, k = router_.k;
    for (int64_t expert = 0; expert < experts; ++expert) keys_[expert] = KeysOf(scores_[expert] + bias[expert]);
    if (router_.top_groups < router_.groups) DropWorseGroups();
    for (int64_t choice = 0; choice < k; ++choice) {
      const Keys chosen = TakeBest(keys_.data(), experts);
      for (int token = 0; token < tokens; ++token) {
        ids[token * k + choice] = chosen[token];
        probs[token * k + choice] = scores_[chosen[token]][token];
      }
    }
    const float scale = router_.scale;
    for (int token = 0; token < tokens; ++token) {
      float *row = probs + token * k;
      const double factor = router_.normalize ? scale / std::accumulate(row, row + k, kAddedToSum) : scale;
      for (int64_t choice = 0; choice < k; ++choice) row[choice] *= factor;
    }
  }

  void Write(float *scores, int tokens) const {
    const int64_t experts = router_.experts;
    ForEachVector(0, experts, [&](int64_t at, auto lanes) {
      Floats square[kLanes];
      std::copy_n(&scores_[at], kLanes, square);
      Transpose(square);
      for (int token = 0; token < tokens; ++token) Store(scores + token * experts + at, square[token], lanes);
    });
  }

 private:
  void DropWorseGroups() {
    const int64_t groups = router_.groups, size = router_.experts / groups;
    for (int64_t group = 0; group < groups; ++group) {
      Keys best = Keys{} + kOut, second = best;
      for (const Keys *key = &keys_[group * size], *end = key + size; key < end; ++key) {
        second = Larger(second, *key < best ? *key : best);
        best = Larger(best, *key);
      }
      group_keys_[group] = KeysOf(ValuesOf(best) + ValuesOf(second));
    }
    for (int64_t taken = 0; taken < router_.top_groups; ++taken) TakeBest(group_keys_.data(), groups);
    for (int64_t group = 0; group < groups; ++group) {
      const Keys was_taken = group_keys_[group] == kOut;
      Keys *keys = &keys_[group * size];
      for (int64_t index = 0; index < size; ++index) keys[index] = was_taken ? keys[index] : Keys{} + kOut;
    }
  }

  const Router router_;
  std::vector<Floats> scores_;
  std::vector<Keys> keys_, group_keys_;
};

void MoeTopK(const Call &call) {
  const Tensor logits = call.Input("logits");
  Router router(call, logits, call.Output("ids"));
  const int64_t tokens = router.tokens, experts = router.experts, k = router.k;
  const int64_t groups = router.groups = call.Int("groups"), top_groups = router.top_groups = call.Int("top_groups");
  if (top_groups < 1 || top_groups > groups || experts % groups || k > experts / groups * top_groups ||
      (top_groups < groups && experts / groups < 2) || k != call.Int("k")) {
    throw std::invalid_argument("k, groups and top_groups do not go with the shapes");
  }
  const Tensor bias = call.Input("bias").RequireFloat().RequireShape({experts});
  float *probs = call.Output("probs").RequireShape({tokens, k}).Data<float>();
  float *scores = call.Output("scores").RequireShape({tokens, experts}).Data<float>();
  int32_t *ids = call.Output("ids").Data<int32_t>();
  if (tokens == 0) return;
  std::vector<float> biases(experts);
  for (int64_t expert = 0; expert < bias.size(); ++expert) biases[expert] = ReadElement(bias, expert);
  ParallelFor(DivideRoundingUp(tokens, kLanes), kLanes * experts * kScoreBytes, [&](int64_t first, int64_t last) {
    Tile tile(router);
    for (int64_t token = first * kLanes; token < std::min(tokens, last * kLanes); token += kLanes) {
      const int count = std::min<int64_t>(kLanes, tokens - token);
      WithFloatType(logits.dtype,
                    [&](auto type) { tile.Read(logits.Data<decltype(type)>() + token * experts, count); });
      tile.Score();
      tile.Write(scores + token * experts, count);
      tile.Choose(biases.data(), probs + token * k, ids + token * k, count);
    }
  });
}

// Adds what a token's probs contribute to the gradients of the logarithms of its scores.
inline void AddChosen(const Router &router, const float *d_probs, const int32_t *ids, const float *scores,
                      float *d_logs) {
  double sum = 0, weighted = 0;
  for (int64_t choice = 0; choice < router.k; ++choice) {
    if (ids[choice] < 0 || ids[choice] >= router.experts) {
      throw std::invalid_argument("ids holds " + std::to_string(ids[choice]) + ", which is no expert");
    }
    sum += scores[ids[choice]], weighted += scores[ids[choice]] * d_probs[choice];
  }
  const float share = router.normalize ? 1 / (sum + kAddedToSum) : 1, mean = router.normalize ? weighted * share : 0;
  for (int64_t choice = 0; choice < router.k; ++choice) {
    d_logs[ids[choice]] += scores[ids[choice]] * share * router.scale * (d_probs[choice] - mean);
  }
}

// Tokens go in batches, so that a vector is not loaded while the store to one of its lanes is still under way.
template <class T>
[[gnu::flatten]] void BackwardTokens(const Router router, const float *d_probs, const float *d_scores,
                                     const int32_t *ids, const float *scores, T *d_logits, int64_t first,
                                     int64_t last) {
  const int64_t experts = router.experts, k = router.k, batch = std::max<int64_t>(1024 / experts, 1);
  std::vector<float> buffer(batch * experts);
  float *d_logs = buffer.data();
  for (; first < last; first += batch) {
    const int64_t count = std::min(batch, last - first), start = first * experts;
    const float *own = scores + start;
    ForEachVector(0, count * experts, [=](int64_t at, auto lanes) {
      Store(d_logs + at, d_scores ? Load(d_scores + start + at, lanes) * Load(own + at, lanes) : Floats{}, lanes);
    });
    for (int64_t token = 0; token < count; ++token) {
      AddChosen(router, d_probs + (first + token) * k, ids + (first + token) * k, own + token * experts,
                d_logs + token * experts);
    }
    if (router.sigmoid) {
      ForEachVector(0, count * experts, [=](int64_t at, auto lanes) {
        Store(d_logits + start + at, Load(d_logs + at, lanes) * (1.0f - Load(own + at, lanes)), lanes);
      });
      continue;
    }
    for (int64_t row = 0; row < count * experts; row += experts) {
      Pair sums{};
      ForEachTwoVectors(row, row + experts,
                        [&](int64_t at, auto lanes) { Accumulate(sums, Load(d_logs + at, lanes)); });
      ForEachVector(row, row + experts, [=, sum = SumOfLanes(sums)](int64_t at, auto lanes) {
        Store(d_logits + start + at, MulAdd(Load(own + at, lanes), -sum, Load(d_logs + at, lanes)), lanes);
      });
    }
  }
}

void MoeTopKGrad(const Call &call) {
  const Tensor logits = call.Input("logits"), d_logits = call.Output("d_logits").RequireLike(logits);
  const Router router(call, logits, call.Input("ids"));
  const int32_t *ids = call.Input("ids").Data<int32_t>();
  const float *d_probs = call.Input("d_probs").RequireShape({router.tokens, router.k}).Data<float>();
  const float *d_scores = call.Input("d_scores").RequireShape({router.tokens, router.experts}).Data<float>();
  const float *scores = call.Input("scores").RequireShape({router.tokens, router.experts}).Data<float>();
  WithFloatType(logits.dtype, [&](auto type) {
    ParallelFor(router.tokens, router.experts * 12 + router.k * kScoreBytes, [&](int64_t first, int64_t last) {
      BackwardTokens(router, d_probs, d_scores, ids, scores, d_logits.Data<decltype(type)>(), first, last);
    });
  });
}

MS_OPS_KERNEL("moe_top_k", "logits, bias? -> probs, ids, scores; k, score, groups, top_groups, normalize, scale",
              MoeTopK);
MS_OPS_KERNEL("moe_top_k_grad", "d_probs, d_scores?, logits, ids, scores -> d_logits; score, normalize, scale",
              MoeTopKGrad);

}  // namespace
}  // namespace ms_ops
