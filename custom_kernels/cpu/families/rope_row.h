// The arithmetic of rotary position embedding, on one row.
#pragma once
#include "cpu/simd/vector.h"

namespace ms_ops {
namespace {

using namespace simd;

// Where the two members of each pair lie in a segment of 2 * `pairs` channels.

struct Halves {
  template <class T, class Lanes>
  static Pair Read(const T *segment, int64_t pairs, int64_t pair, Lanes lanes) {
    return {Load(segment + pair, lanes), Load(segment + pairs + pair, lanes)};
  }
  template <class T, class Lanes>
  static void Write(T *segment, int64_t pairs, int64_t pair, Lanes lanes, Pair values, bool stream) {
    Store(segment + pair, values.first, lanes, stream);
    Store(segment + pairs + pair, values.second, lanes, stream);
  }
};

struct Neighbours {
  template <class T, class Lanes>
  static Pair Read(const T *segment, int64_t, int64_t pair, Lanes lanes) {
    const T *low = segment + 2 * pair;
    return Unzip(Load(low, LowLanes(lanes)), Load(low + kLanes, HighLanes(lanes)));
  }
  template <class T, class Lanes>
  static void Write(T *segment, int64_t, int64_t pair, Lanes lanes, Pair values, bool stream) {
    const Pair zipped = Zip(values.first, values.second);
    Store(segment + 2 * pair, zipped.first, LowLanes(lanes), stream);
    Store(segment + 2 * pair + kLanes, zipped.second, HighLanes(lanes), stream);
  }

 private:
  static AllLanes LowLanes(AllLanes all) { return all; }
  static AllLanes HighLanes(AllLanes all) { return all; }
  static int LowLanes(int pairs) { return std::min(2 * pairs, kLanes); }
  static int HighLanes(int pairs) { return std::max(2 * pairs - kLanes, 0); }
};

// A row has `width` channels. The first `table_width` rotate, as segments of `pairs` pairs; the rest pass through.
struct RowShape {
  int64_t width, table_width, pairs;
};

// T stores x and y, and Table stores cos and sin. XOrder is the pairing of x; YOrder is that of y and the tables.
template <class Storage, class TableStorage, class XOrder, class YOrder>
struct Rotation {
  using T = Storage;
  using Table = TableStorage;

  static void Forward(RowShape shape, T *y, const T *x, const Table *cos, const Table *sin, bool stream) {
    ForEachPair(shape, [&](int64_t segment, auto... place) {
      const auto [a, b] = XOrder::Read(x + segment, place...);
      const Pair c = YOrder::Read(cos + segment, place...), s = YOrder::Read(sin + segment, place...);
      YOrder::Write(y + segment, place..., {a * c.first - b * s.first, b * c.second + a * s.second}, stream);
    });
    CopyUnrotated(shape, y, x, stream);
  }

  static void Backward(RowShape shape, T *dx, const T *dy, const Table *cos, const Table *sin, bool stream) {
    ForEachPair(shape, [&](int64_t segment, auto... place) {
      const auto [p, q] = YOrder::Read(dy + segment, place...);
      const Pair c = YOrder::Read(cos + segment, place...), s = YOrder::Read(sin + segment, place...);
      XOrder::Write(dx + segment, place..., {p * c.first + q * s.second, q * c.second - p * s.first}, stream);
    });
    CopyUnrotated(shape, dx, dy, stream);
  }

  // `sums` holds a row of dcos and then a row of dsin, both in the order of Halves, which needs no shuffles.
  static void AddTableGradients(RowShape shape, float *sums, const T *dy, const T *x) {
    ForEachPair(shape, [&](int64_t segment, auto... place) {
      const auto [p, q] = YOrder::Read(dy + segment, place...);
      const auto [a, b] = XOrder::Read(x + segment, place...);
      float *dcos = sums + segment, *dsin = dcos + shape.table_width;
      const Pair c = Halves::Read(dcos, place...), s = Halves::Read(dsin, place...);
      Halves::Write(dcos, place..., {c.first + p * a, c.second + q * b}, false);
      Halves::Write(dsin, place..., {s.first - p * b, s.second + q * a}, false);
    });
  }

  static void WriteTableGradients(RowShape shape, Table *dcos, Table *dsin, const float *sums) {
    ForEachPair(shape, [&](int64_t segment, auto... place) {
      YOrder::Write(dcos + segment, place..., Halves::Read(sums + segment, place...), false);
      YOrder::Write(dsin + segment, place..., Halves::Read(sums + shape.table_width + segment, place...), false);
    });
  }

 private:
  template <class Body>
  static void ForEachPair(RowShape shape, const Body &body) {
    for (int64_t segment = 0; segment < shape.table_width; segment += 2 * shape.pairs) {
      ForEachVector(0, shape.pairs, [&](int64_t pair, auto lanes) { body(segment, shape.pairs, pair, lanes); });
    }
  }

  static void CopyUnrotated(RowShape shape, T *to, const T *from, bool stream) {
    Copy(to + shape.table_width, from + shape.table_width, shape.width - shape.table_width, stream);
  }
};

}  // namespace
}  // namespace ms_ops
