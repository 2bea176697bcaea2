#pragma once
#include <map>
#include <numeric>

#include "judge.h"

namespace stress {

// For a formula whose order is the kernel's to choose, which leaves the sign of a zero open.
inline Real Loose(Real number) { return {number.value, 2 * number.error + 4 * kSmallestFloat}; }

// Infinite terms may meet in another order too, so any result that is not finite will do for another.
inline void ExpectLoosely(const Trial &t, const Array &array, int64_t at, Real expected) {
  const bool neither_is_finite = !std::isfinite(expected.value) && !std::isfinite(array[at].value);
  if (!neither_is_finite) t.Expect(array, at, Loose(expected));
}

inline Real Inverse(Real x) {
  if (std::isinf(x.value)) return 0;
  return Rounded(1 / x.value, x.error / (x.value * x.value));
}

inline Real Sigmoid(Real x) {
  const double value = x.value < -88.4 ? 0 : 1 / (1 + std::exp(-x.value));
  return {value, 6 * kRoundoff * value};
}

inline void Swiglu(Trial &t, bool backward) {
  const DType dtype = t.FloatType(), probs_dtype = t.FloatType();
  const Shape shape = t.RandomShape(t.Between(1, 4), 1, 2), rows(shape.begin(), shape.end() - 1);
  Shape both = shape;
  both.back() *= 2;
  const int64_t width = shape.back();
  const Array *dy = backward ? &t.FloatInput(dtype, shape) : nullptr;
  const Array &x = t.FloatInput(dtype, both), *probs = t.OptionalInput(t.OneIn(2), probs_dtype, rows);
  const Array &out = t.Output(dtype, backward ? both : shape);
  const Array *d_probs = backward ? t.OptionalOutput(probs, probs_dtype, rows) : nullptr;
  t.Run();

  for (int64_t row = 0; row < SizeOf(rows); ++row) {
    const Real prob = probs ? (*probs)[row] : 1;
    Sum d_prob;
    for (int64_t column = 0; column < width; ++column) {
      const int64_t at = row * width + column, gate_at = at + row * width;
      const Real gate = x[gate_at], up = x[gate_at + width], opened = Sigmoid(gate), silu = gate * opened;
      if (!backward) {
        ExpectLoosely(t, out, at, silu * (up * prob));
        continue;
      }
      const Real d = (*dy)[at];
      ExpectLoosely(t, out, gate_at, d * up * prob * (opened + (silu - silu * opened)));
      ExpectLoosely(t, out, gate_at + width, d * prob * silu);
      d_prob += d * up * silu;
    }
    if (d_probs) ExpectLoosely(t, *d_probs, row, d_prob);
  }
}

inline void RmsNorm(Trial &t, bool backward) {
  const DType dtype = t.FloatType();
  const Shape shape = t.RandomShape(t.Between(1, 4));
  Shape reduced = shape;
  reduced.back() = 1;
  const int64_t width = shape.back();
  const double epsilon = t.floats["epsilon"] = t.OneOf({1e-12f, 1e-6f, 10.1f});
  const Array *dy = backward ? &t.FloatInput(dtype, shape) : nullptr;
  const Array &x = t.FloatInput(dtype, shape), &weight = t.FloatInput(t.OneOf({dtype, DType::kFloat32}), {width});
  const Array &out = t.Output(dtype, shape);
  const Array *second = t.OptionalOutput(backward || t.OneIn(2), DType::kFloat32, backward ? Shape{width} : reduced);
  t.Run();

  std::vector<Sum> d_weight(width);
  for (int64_t row = 0, start = 0; start < x.size; ++row, start += width) {
    Sum squares, products;
    for (int64_t column = 0; column < width; ++column) {
      squares += x[start + column] * x[start + column];
      if (backward) products += x[start + column] * ((*dy)[start + column] * weight[column]);
    }
    const Real share = 1.0 / width, inverse = Inverse(Real(squares) * share + epsilon);
    const double root = std::sqrt(inverse.value);
    const Real rstd = root == 0 ? 0 : Rounded(root, inverse.error / root + kRoundoff * root);
    if (!backward && second) ExpectLoosely(t, *second, row, rstd);
    for (int64_t column = 0, at = start; column < width; ++column, ++at) {
      const Real unit = x[at] * rstd;
      if (!backward) {
        ExpectLoosely(t, out, at, unit * weight[column]);
        continue;
      }
      ExpectLoosely(t, out, at, ((*dy)[at] * weight[column] - unit * (Real(products) * share * rstd)) * rstd);
      d_weight[column] += (*dy)[at] * unit;
    }
  }
  for (int64_t column = 0; backward && column < width; ++column) ExpectLoosely(t, *second, column, d_weight[column]);
}

// The settings that the router shares with its gradient.
struct Scoring {
  explicit Scoring(Trial &t) : sigmoid(t.OneIn(2)), normalize(t.OneIn(2)), scale(t.OneOf({1.0, 2.5, -0.5})) {
    t.attributes.texts["text_score"] = sigmoid ? "sigmoid" : "softmax";
    t.ints["normalize"] = {normalize};
    t.floats["scale"] = scale;
  }
  Real Share(const Sum &chosen) const { return normalize ? Inverse(Real(chosen) + 1e-30f) : 1; }

  bool sigmoid, normalize;
  double scale;
};

// The places of `values` from best to worst: NaN first, and ties in order.
inline std::vector<int64_t> Ranked(const std::vector<float> &values) {
  std::vector<int64_t> places(values.size());
  std::iota(places.begin(), places.end(), 0);
  std::stable_sort(places.begin(), places.end(), [&](int64_t a, int64_t b) {
    return std::isnan(values[a]) ? !std::isnan(values[b]) : values[a] > values[b];
  });
  return places;
}

inline std::vector<int64_t> EligibleFromBest(const std::vector<float> &values, int64_t groups, int64_t top_groups) {
  std::vector<int64_t> ids = Ranked(values);
  const int64_t size = values.size() / groups;
  std::vector<float> worth(groups);
  std::vector<int> seen(groups), is_out(groups, 1);
  for (int64_t id : ids) worth[id / size] += seen[id / size]++ < 2 ? values[id] : 0;
  const std::vector<int64_t> order = Ranked(worth);
  for (int64_t place = 0; place < top_groups; ++place) is_out[order[place]] = 0;
  ids.erase(std::remove_if(ids.begin(), ids.end(), [&](int64_t id) { return is_out[id / size]; }), ids.end());
  return ids;
}

inline void ExpectSoftmax(const Trial &t, const Array &scores, const Array &logits, int64_t start, int64_t end) {
  double largest = -INFINITY;
  for (int64_t at = start; at < end; ++at) largest = std::max(largest, logits[at].value);
  const auto power = [&](int64_t at) {
    const double below = logits[at].value - largest, value = std::exp(below);
    return value == 0 ? 0 : Rounded(value, (4 - below) * kRoundoff * value);
  };
  Sum sum;
  for (int64_t at = start; at < end; ++at) sum += power(at);
  for (int64_t at = start; at < end; ++at) ExpectLoosely(t, scores, at, power(at) * Inverse(sum));
}

// The choice is judged on the kernel's own scores, so it must be exact, whatever they hold.
inline void MoeTopK(Trial &t) {
  const int64_t groups = t.OneOf({1, 1, 2, 3, 8}), top_groups = t.Between(1, groups);
  const int64_t size = t.Between(top_groups < groups ? 2 : 1, t.OneIn(8) ? 300 : 20), experts = groups * size;
  const int64_t tokens = t.small() ? t.Below(40) : SizeOf(t.RandomShape(2)) / experts / 4;
  const int64_t k = t.Between(1, t.small() ? top_groups * size : std::min<int64_t>(top_groups * size, 8));
  t.ints["k"] = {k}, t.ints["groups"] = {groups}, t.ints["top_groups"] = {top_groups};
  const Scoring scoring(t);
  const Array &logits = t.FloatInput(t.FloatType(), {tokens, experts});
  const Array *bias = t.OptionalInput(t.OneIn(2), t.FloatType(), {experts});
  const Array &probs = t.Output(DType::kFloat32, {tokens, k}), &ids = t.Output(DType::kInt32, {tokens, k});
  const Array &scores = t.Output(DType::kFloat32, {tokens, experts});
  t.Run();

  for (int64_t token = 0, start = 0; token < tokens; ++token, start += experts) {
    if (!scoring.sigmoid) ExpectSoftmax(t, scores, logits, start, start + experts);
    std::vector<float> values;
    for (int64_t expert = 0, at = start; expert < experts; ++expert, ++at) {
      if (scoring.sigmoid) ExpectLoosely(t, scores, at, Sigmoid(logits[at]));
      values.push_back(static_cast<float>(scores[at].value) + static_cast<float>(bias ? (*bias)[expert].value : 0));
    }
    const std::vector<int64_t> best = EligibleFromBest(values, groups, top_groups);
    Sum chosen;
    for (int64_t choice = 0; choice < k; ++choice) chosen += scores[start + best[choice]];
    for (int64_t choice = 0; choice < k; ++choice) {
      t.ExpectInteger(ids, token * k + choice, best[choice]);
      ExpectLoosely(t, probs, token * k + choice, scores[start + best[choice]] * scoring.Share(chosen) * scoring.scale);
    }
  }
}

inline void MoeTopKGrad(Trial &t) {
  const Shape shape = t.RandomShape(2);
  const int64_t tokens = shape[0], experts = std::max<int64_t>(shape[1], 1);
  const int64_t k = t.Between(1, std::min<int64_t>(experts, 9));
  const Scoring scoring(t);
  const Array &d_probs = t.FloatInput(DType::kFloat32, {tokens, k});
  const Array *d_scores = t.OptionalInput(t.OneIn(2), DType::kFloat32, {tokens, experts});
  const Array &logits = t.FloatInput(t.FloatType(), {tokens, experts});
  Array &ids = t.Input(DType::kInt32, {tokens, k}), &scores = t.Input(DType::kFloat32, {tokens, experts});
  const Array &d_logits = t.Output(logits.dtype, {tokens, experts});
  for (int64_t at = 0; at < scores.size; ++at) scores.Set(at, Encode(DType::kFloat32, t.Between(1, 4096) * 0x1p-12));
  for (int64_t at = 0; at < ids.size; ++at) {
    ids.Set(at, at % k ? (ids.Integer(at - 1) + 1) % experts : t.Below(experts));
  }
  if (tokens && t.small() && t.OneIn(8)) {
    const int64_t id = t.OneOf<int64_t>({-1, experts});
    ids.Set(t.Below(ids.size), id);
    return t.ExpectRefusal("ids holds " + std::to_string(id));
  }
  t.Run();

  for (int64_t token = 0, start = 0; token < tokens; ++token, start += experts) {
    std::vector<Real> d_logs(experts);
    for (int64_t at = 0; d_scores && at < experts; ++at) d_logs[at] = (*d_scores)[start + at] * scores[start + at];
    Sum chosen, weighted, total;
    for (int64_t at = token * k; at < (token + 1) * k; ++at) {
      chosen += scores[start + ids.Integer(at)];
      weighted += scores[start + ids.Integer(at)] * d_probs[at];
    }
    const Real share = scoring.Share(chosen), mean = scoring.normalize ? weighted * share : 0;
    for (int64_t at = token * k; at < (token + 1) * k; ++at) {
      const int64_t id = ids.Integer(at);
      d_logs[id] = d_logs[id] + scores[start + id] * share * scoring.scale * (d_probs[at] - mean);
    }
    for (Real term : d_logs) total += term;
    for (int64_t expert = 0, at = start; expert < experts; ++expert, ++at) {
      const Real own = d_logs[expert];
      ExpectLoosely(t, d_logits, at, scoring.sigmoid ? own * (1 - scores[at]) : own - scores[at] * total);
    }
  }
}

inline const std::map<std::string, Case> kRowwiseCases = {
    {"moe_top_k", MoeTopK},
    {"moe_top_k_grad", MoeTopKGrad},
    {"rms_norm", [](Trial &t) { RmsNorm(t, false); }},
    {"rms_norm_grad", [](Trial &t) { RmsNorm(t, true); }},
    {"swiglu", [](Trial &t) { Swiglu(t, false); }},
    {"swiglu_grad", [](Trial &t) { Swiglu(t, true); }},
};

}  // namespace stress
