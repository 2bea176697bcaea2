// The arithmetic of rotary position embedding, on one row.
#pragma once
#include <ms_ops/simd.h>

namespace ms_ops {
namespace {

using namespace simd;

template <class Values>
struct Members {
  Values first, second;
};

// Where the two members of each pair lie in a segment of 2 * `pairs` channels.

struct Halves {
  template <class T, class Lanes>
  static auto Read(const T *segment, int64_t pairs, int64_t pair, Lanes lanes) {
    return Members<decltype(Load(segment, lanes))>{Load(segment + pair, lanes), Load(segment + pairs + pair, lanes)};
  }
  template <class T, class Lanes, class Values>
  static void Write(T *segment, int64_t pairs, int64_t pair, Lanes lanes, Values first, Values second) {
    Store(segment + pair, first, lanes);
    Store(segment + pairs + pair, second, lanes);
  }
};

struct Neighbours {
  template <class T, class Lanes>
  static Pair Read(const T *segment, int64_t, int64_t pair, Lanes lanes) {
    return LoadEvenOdd(segment + 2 * pair, lanes);
  }
  template <class T, class Lanes>
  static void Write(T *segment, int64_t, int64_t pair, Lanes lanes, Floats first, Floats second) {
    StoreEvenOdd(segment + 2 * pair, {first, second}, lanes);
  }
};

// A row has `width` channels. `table_width` of them from `start` rotate, as segments of `pairs` pairs.
struct RowShape {
  int64_t width, table_width, pairs, start;

  bool operator==(RowShape other) const {
    return width == other.width && table_width == other.table_width && pairs == other.pairs && start == other.start;
  }
};

// T stores x and y, and Table stores cos and sin. XOrder is the pairing of x; YOrder is that of y and the tables.
template <class Storage, class TableStorage, class XOrder, class YOrder>
struct Rotation {
  using T = Storage;
  using Table = TableStorage;

  static void Forward(RowShape shape, T *y, const T *x, const Table *cos, const Table *sin) {
    ForEachPair(shape, [&](int64_t segment, auto... place) {
      const auto [a, b] = XOrder::Read(x + shape.start + segment, place...);
      const auto c = YOrder::Read(cos + segment, place...), s = YOrder::Read(sin + segment, place...);
      YOrder::Write(y + shape.start + segment, place..., a * c.first - b * s.first, b * c.second + a * s.second);
    });
    CopyUnrotated(shape, y, x);
  }

  static void Backward(RowShape shape, T *dx, const T *dy, const Table *cos, const Table *sin) {
    ForEachPair(shape, [&](int64_t segment, auto... place) {
      const auto [p, q] = YOrder::Read(dy + shape.start + segment, place...);
      const auto c = YOrder::Read(cos + segment, place...), s = YOrder::Read(sin + segment, place...);
      XOrder::Write(dx + shape.start + segment, place..., p * c.first + q * s.second, q * c.second - p * s.first);
    });
    CopyUnrotated(shape, dx, dy);
  }

  // `sums` holds a row of dcos and then a row of dsin, in an order and with signs that only WriteTableGradients knows.
  static void AddTableGradients(RowShape shape, float *sums, const T *dy, const T *x) {
    ForEachPair(shape, [&](int64_t segment, auto... place) {
      const auto [p, q] = YOrder::Read(dy + shape.start + segment, place...);
      const auto [a, b] = XOrder::Read(x + shape.start + segment, place...);
      float *dcos = sums + segment, *dsin = dcos + shape.table_width;
      const auto c = Halves::Read(dcos, place...), s = Halves::Read(dsin, place...);
      Halves::Write(dcos, place..., MulAdd(p, a, c.first), MulAdd(q, b, c.second));
      Halves::Write(dsin, place..., MulAdd(p, b, s.first), MulAdd(q, a, s.second));
    });
  }

  static void WriteTableGradients(RowShape shape, Table *dcos, Table *dsin, const float *sums) {
    ForEachPair(shape, [&](int64_t segment, auto... place) {
      const float *row = sums + segment;
      const auto c = Halves::Read(row, place...), s = Halves::Read(row + shape.table_width, place...);
      YOrder::Write(dcos + segment, place..., c.first, c.second);
      YOrder::Write(dsin + segment, place..., decltype(s.first){} - s.first, s.second);
    });
  }

 private:
  template <class Body>
  static void ForEachPair(RowShape shape, const Body &body) {
    for (int64_t segment = 0; segment < shape.table_width; segment += 2 * shape.pairs) {
      const auto visit = [&](int64_t pair, auto lanes) { body(segment, shape.pairs, pair, lanes); };
      if constexpr (std::is_same_v<XOrder, Halves> && std::is_same_v<T, Table>) {
        ForEachTwoVectors(0, shape.pairs, visit);
      } else {
        ForEachVector(0, shape.pairs, visit);
      }
    }
  }

  static void CopyUnrotated(RowShape shape, T *to, const T *from) {
    const int64_t end = shape.start + shape.table_width;
    Copy(to, from, shape.start);
    Copy(to + end, from + end, shape.width - end);
  }
};

}  // namespace
}  // namespace ms_ops
