// Rotary position embedding and its gradients: the order in which rows are visited, so that tables stay in cache.
#pragma once
#include <ms_ops/kernel.h>

#include <functional>
#include <memory>

#include "cpu/families/rope_row.h"
#include "cpu/simd/line_writer.h"

namespace ms_ops {
namespace {

enum Mode { kHalf, kInterleave, kQuarter, kInterleaveHalf };

constexpr int64_t ChannelMultiple(int64_t mode) { return mode == kQuarter ? 4 : 2; }

// Any broadcast of up to three leading axes is x[groups, repeats, positions, heads] against table[groups, positions].
struct Geometry {
  int64_t groups = 1, repeats = 1, positions = 1, heads = 1;
  RowShape row;

  // `table` has a length for each axis of x.
  Geometry(const Tensor &x, const int64_t *table, int64_t mode, int64_t start = 0) {
    const int last = x.rank - 1;
    row = {x.shape[last], table[last], table[last] / ChannelMultiple(mode), start};
    int axis = last - 1;
    const auto take_axes = [&](int64_t &extent, bool broadcast) {
      for (; axis >= 0 && (x.shape[axis] == 1 || (table[axis] == 1) == broadcast); --axis) {
        extent *= x.shape[axis];
      }
    };
    take_axes(heads, true);
    take_axes(positions, false);
    take_axes(repeats, true);
    take_axes(groups, false);
  }

  int64_t rows() const { return groups * repeats * positions * heads; }

  // A run is the rows of one group and repeat.
  int64_t run_rows() const { return positions * heads; }
  int64_t RunOffset(int64_t group, int64_t repeat) const { return (group * repeats + repeat) * run_rows() * row.width; }

  bool Streams(int64_t element_bytes, int tensors) const {
    const int64_t row_bytes = row.width * element_bytes;
    return ShouldStream(tensors * rows() * row_bytes, run_rows() * row_bytes);
  }
};

// Writes `count` rows of both tables, from row `first` on.
using MakeRows = std::function<void(int64_t first, int64_t count, float *cos, float *sin)>;

// The memory of a pass. `in` is x going forward and dy going backward.
struct Operands {
  DType dtype, table_dtype;
  const void *in = nullptr, *x = nullptr, *cos = nullptr, *sin = nullptr;
  void *out = nullptr, *dcos = nullptr, *dsin = nullptr;
  const MakeRows *make_rows = nullptr;  // In place of float32 tables, for a pass that only rotates.
};

// What a pass over the rows computes.
enum Task { kForward = 1, kInputGradient = 2, kTableGradients = 4 };

template <class Rotate, int kTasks>
class Pass {
  using T = typename Rotate::T;
  using Table = typename Rotate::Table;
  static constexpr bool kRotates = kTasks & (kForward | kInputGradient), kSums = kTasks & kTableGradients;
  static constexpr int kTensors = 1 + kRotates + kSums;

 public:
  Pass(const Operands &operands, const Geometry &geometry)
      : geometry_(geometry),
        in_(static_cast<const T *>(operands.in)),
        x_(static_cast<const T *>(operands.x)),
        cos_(static_cast<const Table *>(operands.cos)),
        sin_(static_cast<const Table *>(operands.sin)),
        out_(static_cast<T *>(operands.out)),
        dcos_(static_cast<Table *>(operands.dcos)),
        dsin_(static_cast<Table *>(operands.dsin)),
        make_rows_(operands.make_rows),
        stream_(kRotates && geometry.Streams(sizeof(T), kTensors)) {}

  void Run() const {
    const Geometry &g = geometry_;
    if (g.rows() == 0 || g.row.width == 0) {
      if constexpr (kSums) {
        for (Table *gradient : {dcos_, dsin_})
          std::fill_n(gradient, g.groups * g.positions * g.row.table_width, Table{});
      }
    } else if constexpr (kSums) {
      RunByTableRows();
    } else {
      RunByTiles();
    }
  }

 private:
  static constexpr int64_t kPrefetchLead = kPageBytes / sizeof(T), kPageLead = 4 * kPrefetchLead;

  int64_t row_bytes() const { return kTensors * geometry_.row.width * sizeof(T); }

  // Long tiles suit the prefetcher, but their tables and sums must fit the L2 cache, and threads need enough of them.
  int64_t tile_rows() const {
    constexpr int64_t kFewestElements = 8 << 10, kMostElements = 32 << 10, kEnoughTiles = 32;
    const int64_t width = geometry_.row.width;
    return DivideRoundingUp(std::clamp(geometry_.rows() * width / kEnoughTiles, kFewestElements, kMostElements), width);
  }

  struct TableRows {
    const Table *cos, *sin;
  };

  TableRows RowsFrom(int64_t group, int64_t position) const {
    if (!cos_) return {};
    const int64_t at = (group * geometry_.positions + position) * geometry_.row.table_width;
    return {cos_ + at, sin_ + at};
  }

  // Rows [begin, end) of a run. `tables` and `sums` belong to the position of the first one, and later ones follow.
  [[gnu::flatten, gnu::noinline]] void VisitRows(int64_t group, int64_t repeat, int64_t begin, int64_t end,
                                                 TableRows tables, float *sums) const {
    // A copy, because the compiler must assume that vector stores overwrite members.
    const Pass pass = *this;
    const RowShape row = geometry_.row;
    // With 16-bit elements, the loops over a row cost as much as its memory, unless their lengths are constants.
    const auto visit = [&](RowShape shape) { pass.VisitRowsOf(shape, group, repeat, begin, end, tables, sums); };
    if constexpr (sizeof(T) == 2 && MS_OPS_INSTRUCTION_SET != MS_OPS_PORTABLE) {
      if (row == RowShape{128, 128, 64, 0}) return visit({128, 128, 64, 0});
      if (row == RowShape{128, 128, 32, 0}) return visit({128, 128, 32, 0});
      if (row == RowShape{64, 64, 32, 0}) return visit({64, 64, 32, 0});
    }
    visit(row);
  }

  void VisitRowsOf(RowShape row, int64_t group, int64_t repeat, int64_t begin, int64_t end,
                   [[maybe_unused]] TableRows tables, [[maybe_unused]] float *sums) const {
    const Geometry &g = geometry_;
    int64_t at = g.RunOffset(group, repeat) + begin * row.width, head = begin % g.heads, table_at = 0;
    // The same rows of the next repeat come after these.
    const int64_t length = (end - begin) * row.width, stop = at + length, gap = g.run_rows() * row.width - length;
    const auto ahead = [&](int64_t from, int64_t lead) { return from + lead + (from + lead < stop ? 0 : gap); };
    LineWriter writer(stream_);
    for (int64_t page = at; at < stop; at += row.width) {
      for (; page <= at; page += kPageBytes / sizeof(T)) {
        __builtin_prefetch(in_ + ahead(page, kPageLead));
        if constexpr (kRotates) __builtin_prefetch(out_ + ahead(page, kPageLead));
        if constexpr (kSums) __builtin_prefetch(x_ + ahead(page, kPageLead));
      }
      Prefetch(in_ + ahead(at, kPrefetchLead), row.width);
      if constexpr (kRotates) {
        constexpr auto rotate = kTasks == kForward ? Rotate::Forward : Rotate::Backward;
        rotate(row, writer.For(out_ + at, row.width), in_ + at, tables.cos + table_at, tables.sin + table_at);
      }
      if constexpr (kSums) {
        Prefetch(x_ + ahead(at, kPrefetchLead), row.width);
        Rotate::AddTableGradients(row, sums, in_ + at, x_ + at);
      }
      if (++head == g.heads) {
        head = 0;
        table_at += row.table_width;
        if constexpr (kSums) sums += 2 * row.table_width;
      }
    }
  }

  // A tile of a run is visited in every repeat before the next tile, while its table rows are still in cache.
  void RunByTiles() const {
    const Geometry &g = geometry_;
    const int64_t tile = std::min(tile_rows(), g.run_rows()), tiles = DivideRoundingUp(g.run_rows(), tile);
    ParallelFor(g.groups * tiles * g.repeats, tile * row_bytes(), [&](int64_t first, int64_t last) {
      std::unique_ptr<Floats[]> made;
      TableRows tables{};
      for (int64_t item = first; item < last; ++item) {
        const int64_t group = item / g.repeats / tiles, begin = item / g.repeats % tiles * tile;
        const int64_t end = std::min(begin + tile, g.run_rows());
        if (!make_rows_) {
          tables = RowsFrom(group, begin / g.heads);
        } else if (item == first || item % g.repeats == 0) {
          const int64_t vectors = DivideRoundingUp((tile / g.heads + 2) * g.row.table_width, kLanes);
          if (!made) made.reset(new Floats[2 * vectors]);
          float *cos = reinterpret_cast<float *>(made.get()), *sin = cos + vectors * kLanes;
          (*make_rows_)(group * g.positions + begin / g.heads, (end - 1) / g.heads - begin / g.heads + 1, cos, sin);
          if constexpr (std::is_same_v<Table, float>) tables = {cos, sin};
        }
        VisitRows(group, item % g.repeats, begin, end, tables, nullptr);
      }
    });
  }

  // One thread sums all the terms of a tile of positions. If that makes too few tiles to share out, the terms are cut
  // into parts that are added afterwards. The cuts depend on shapes alone, so the thread count cannot change a result.
  void RunByTableRows() const {
    constexpr int64_t kEnoughItems = 64, kFewestTerms = 64;
    const Geometry &g = geometry_;
    const int64_t tile = std::min(DivideRoundingUp(tile_rows(), g.heads), g.positions);
    const int64_t tiles_per_group = DivideRoundingUp(g.positions, tile), tiles = g.groups * tiles_per_group;
    const int64_t terms = g.repeats * g.heads, tile_floats = tile * 2 * g.row.table_width;
    const int64_t parts = std::max<int64_t>(1, std::min(kEnoughItems / tiles, terms / kFewestTerms));
    const auto tile_at = [&](int64_t index) {
      const int64_t begin = index % tiles_per_group * tile;
      return Tile{index / tiles_per_group, begin, std::min(begin + tile, g.positions)};
    };

    std::vector<float> part_sums(parts > 1 ? tiles * parts * tile_floats : 0);
    ParallelFor(tiles * parts, tile * terms / parts * row_bytes(), [&](int64_t first, int64_t last) {
      std::vector<Floats> aligned(DivideRoundingUp(tile_floats, kLanes));
      float *sums = reinterpret_cast<float *>(aligned.data());
      for (int64_t item = first; item < last; ++item) {
        const int64_t part = item % parts;
        std::fill_n(sums, tile_floats, 0.0f);
        SumTerms(tile_at(item / parts), terms * part / parts, terms * (part + 1) / parts, sums);
        if (parts == 1) {
          WriteTile(tile_at(item), sums);
        } else {
          std::copy_n(sums, tile_floats, part_sums.data() + item * tile_floats);
        }
      }
    });
    if (parts == 1) return;
    ParallelFor(tiles, parts * tile_floats * sizeof(float), [&](int64_t first, int64_t last) {
      for (int64_t index = first; index < last; ++index) {
        float *total = part_sums.data() + index * parts * tile_floats;
        for (int64_t part = 1; part < parts; ++part) {
          for (int64_t i = 0; i < tile_floats; ++i) total[i] += total[part * tile_floats + i];
        }
        WriteTile(tile_at(index), total);
      }
    });
  }

  struct Tile {
    int64_t group, begin, end;  // Positions [begin, end) of a group.
  };

  // Term repeat * heads + head of each position, for the terms in [first, last).
  void SumTerms(Tile tile, int64_t first, int64_t last, float *sums) const {
    const int64_t heads = geometry_.heads;
    for (int64_t repeat = first / heads; repeat * heads < last; ++repeat) {
      const int64_t first_head = std::max<int64_t>(first - repeat * heads, 0);
      const int64_t last_head = std::min(last - repeat * heads, heads);
      if (last_head - first_head == heads) {
        VisitRows(tile.group, repeat, tile.begin * heads, tile.end * heads, RowsFrom(tile.group, tile.begin), sums);
        continue;
      }
      for (int64_t position = tile.begin; position < tile.end; ++position) {
        VisitRows(tile.group, repeat, position * heads + first_head, position * heads + last_head,
                  RowsFrom(tile.group, position), sums + (position - tile.begin) * 2 * geometry_.row.table_width);
      }
    }
  }

  void WriteTile(Tile tile, const float *sums) const {
    const Geometry &g = geometry_;
    for (int64_t position = tile.begin; position < tile.end; ++position, sums += 2 * g.row.table_width) {
      const int64_t at = (tile.group * g.positions + position) * g.row.table_width;
      Rotate::WriteTableGradients(g.row, dcos_ + at, dsin_ + at, sums);
    }
  }

  Geometry geometry_;
  const T *in_, *x_;  // in_ is x going forward and dy going backward.
  const Table *cos_, *sin_;
  T *out_;
  Table *dcos_, *dsin_;
  const MakeRows *make_rows_;
  bool stream_;
};

template <int kTasks, class T, class Table>
void RunInMode(int64_t mode, const Operands &operands, const Geometry &geometry) {
  switch (mode) {
    case kHalf:
    case kQuarter: return Pass<Rotation<T, Table, Halves, Halves>, kTasks>(operands, geometry).Run();
    case kInterleave: return Pass<Rotation<T, Table, Neighbours, Neighbours>, kTasks>(operands, geometry).Run();
    case kInterleaveHalf: return Pass<Rotation<T, Table, Neighbours, Halves>, kTasks>(operands, geometry).Run();
    default: throw std::invalid_argument("mode is " + std::to_string(mode) + ", but must be 0, 1, 2 or 3");
  }
}

template <int kTasks>
void RunPass(int64_t mode, const Operands &operands, const Geometry &geometry) {
  WithFloatType(operands.dtype, [&](auto type) {
    using T = decltype(type);
    if (operands.table_dtype == DType::kFloat32) return RunInMode<kTasks, T, float>(mode, operands, geometry);
    RunInMode<kTasks, T, T>(mode, operands, geometry);
  });
}

}  // namespace
}  // namespace ms_ops
