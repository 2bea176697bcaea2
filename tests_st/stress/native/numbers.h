// The reference's arithmetic: doubles that carry a bound on how far float32 may stray, and the storage formats.
#pragma once
#include <ms_ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace stress {

using ms_ops::DType;

constexpr double kRoundoff = 0x1p-24, kSmallestFloat = 0x1p-149;

struct Real {
  Real(double value = 0, double error = 0) : value(value), error(error) {}
  double value, error;  // With no error, even the sign of a zero must match.
};

inline Real Rounded(double value, double error) {
  return {value, error + (value == 0 ? 0 : kRoundoff * std::abs(value) + kSmallestFloat)};
}
inline Real operator+(Real a, Real b) { return Rounded(a.value + b.value, a.error + b.error); }
inline Real operator-(Real a, Real b) { return Rounded(a.value - b.value, a.error + b.error); }
inline Real operator*(Real a, Real b) {
  return Rounded(a.value * b.value, a.error * std::abs(b.value) + b.error * std::abs(a.value) + a.error * b.error);
}

// A sum that a kernel may take in any order, which leaves the sign of a zero open. Long sums must not drift.
class Sum {
 public:
  void operator+=(Real term) {
    value_ += term.value;
    error_ += term.error;
    magnitude_ += std::abs(term.value);
    ++terms_;
  }
  operator Real() const {
    return {value_, error_ + std::min(terms_, 128.0) * kRoundoff * magnitude_ + kSmallestFloat / 4};
  }

 private:
  double value_ = 0, error_ = 0, magnitude_ = 0, terms_ = 0;
};

template <class To, class From>
To BitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct Format {
  int fraction_bits, lowest_exponent;
  double largest;
};

inline Format FormatOf(DType dtype) {
  if (dtype == DType::kFloat16) return {10, -14, 65504};
  return dtype == DType::kBFloat16 ? Format{7, -126, 0x1.FEp127} : Format{23, -126, 0x1.FFFFFEp127};
}

inline double PowerOfTwo(int exponent) { return BitCast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

// To nearest even: doubles next to `shift` are as far apart as the format's numbers are next to `value`.
inline double RoundTo(DType dtype, double value) {
  if (!std::isfinite(value)) return value;
  const Format format = FormatOf(dtype);
  const int exponent = static_cast<int>(BitCast<uint64_t>(value) >> 52 & 0x7FF) - 1023;
  const double shift = PowerOfTwo(std::max(exponent, format.lowest_exponent) - format.fraction_bits + 52);
  const double magnitude = std::abs(value) + shift - shift;
  return std::copysign(magnitude > format.largest ? INFINITY : magnitude, value);
}

// The value must be one that the format holds.
inline uint32_t Encode(DType dtype, double value) {
  const uint32_t bits = BitCast<uint32_t>(static_cast<float>(value));
  if (dtype != DType::kFloat16) return dtype == DType::kBFloat16 ? bits >> 16 : bits;
  const uint32_t sign = bits >> 16 & 0x8000;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7E00 : 0x7C00);
  if (std::abs(value) < 0x1p-14) return sign | static_cast<uint32_t>(std::abs(value) * 0x1p24);
  return sign | (((bits & 0x7FFFFFFF) >> 13) - (112 << 10));
}

inline double Decode(DType dtype, uint32_t bits) {
  if (dtype != DType::kFloat16) return BitCast<float>(dtype == DType::kBFloat16 ? bits << 16 : bits);
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double finite = exponent ? (1024 + fraction) * PowerOfTwo(exponent - 25) : fraction * 0x1p-24;
  const double magnitude = exponent < 31 ? finite : fraction ? NAN : INFINITY;
  return bits & 0x8000 ? -magnitude : magnitude;
}

// Whether `got` can come from rounding, once, a number within the error of `expected`.
inline bool Matches(DType dtype, double got, Real expected) {
  if (std::isnan(expected.value)) return std::isnan(got);
  if (std::isinf(expected.value) || expected.error == 0) {
    return got == RoundTo(dtype, expected.value) && std::signbit(got) == std::signbit(expected.value);
  }
  return RoundTo(dtype, expected.value - expected.error) <= got &&
         got <= RoundTo(dtype, expected.value + expected.error);
}

}  // namespace stress
