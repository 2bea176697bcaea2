// Tables with a row per position, as `apply_rotary` takes them: which of their numbers turn each token's channels.
#pragma once
#include <array>

#include "cpu/families/rope_pass.h"

namespace ms_ops {
namespace {

// Where q or k has its tokens. Packed tokens are one sequence.
struct Tokens {
  Tokens(const Tensor &x, int64_t sequence_axis) : rank(x.rank), sequence_axis(sequence_axis) {
    x.RequireFloat().RequireRank(3, 4).RequireFit(0 <= sequence_axis && sequence_axis <= (x.rank == 4 ? 2 : 0));
    batch = x.rank == 3 ? 1 : x.dim(batch_axis());
    length = x.dim(sequence_axis);
  }

  int64_t batch_axis() const { return sequence_axis == 0; }

  int64_t rank, sequence_axis, batch, length;
};

// The tables as if they had a full-width row for each token, in the order of the tokens' tensor.
class TokenTables {
 public:
  TokenTables(const Call &call, const Tensor &x)
      : tokens_(x, call.Int("sequence_axis")), mode_(call.Int("mode")), cos_(call.Input("cos")),
        ids_(call.Input("position_ids")) {
    cos_.RequireFloat().RequireRank(2, 3);
    table_batch_ = cos_.rank == 3 ? cos_.dim(0) : 1, positions_ = cos_.dim(-2), width_ = cos_.dim(-1);
    const std::vector<int64_t> rotary_dim = call.Ints("rotary_dim");
    rotated_ = rotary_dim.empty() ? width_ : rotary_dim[0];
    cos_.RequireFit((rotated_ == width_ || rotated_ == 2 * width_) && rotated_ % ChannelMultiple(mode_) == 0);
    cos_.RequireFit((table_batch_ == 1 || table_batch_ == tokens_.batch) &&
                    (ids_.present() || positions_ >= tokens_.length));
    start_ = call.Int("rotary_start");
    if (start_ < 0) start_ += x.dim(-1);
    x.RequireFit(0 <= start_ && start_ <= x.dim(-1) - rotated_);

    const std::vector<int64_t> sections = call.Ints("sections");
    if (!sections.empty()) ids_.RequirePresent();
    if (ids_.present()) CheckIds(sections);
    batch_ = table_batch_ == 1 && id_batch_ == 1 ? 1 : tokens_.batch;
    FindRuns(sections.empty() ? std::vector<int64_t>{rotated_ / 2} : sections);
  }

  int64_t size() const { return batch_ * tokens_.length * rotated_; }

  Geometry GeometryOf(const Tensor &x) const {
    std::array<int64_t, 4> shape{1, 1, 1, 1};
    if (tokens_.rank == 4) shape[tokens_.batch_axis()] = batch_;
    shape[tokens_.sequence_axis] = tokens_.length, shape[tokens_.rank - 1] = rotated_;
    return Geometry(x, shape.data(), mode_, start_);
  }

  // Whether the tables already lie in memory that way.
  bool AreInOrder() const {
    const bool has_no_gaps = batch_ == 1 || (tokens_.sequence_axis != 0 && positions_ == tokens_.length);
    return !ids_.present() && rotated_ == width_ && has_no_gaps;
  }

  // Writes `count` of those rows. Their values are rounded as `Rounded` stores them.
  template <class Rounded, class Table>
  [[gnu::flatten]] void Gather(const Table *table, int64_t first, int64_t count, float *rows) const {
    ForEachRun(first, count, [=](int64_t in_rows, int64_t in_table, const Run &run) {
      ForEachVector(0, run.count, [&](int64_t at, auto lanes) {
        Floats values = Load(table + in_table + at, lanes);
        if constexpr (!std::is_same_v<Rounded, float>) {
          Rounded rounded[kLanes];
          Store(rounded, values, AllLanes{});
          values = Load(rounded, AllLanes{});
        }
        if (run.is_doubled) return StoreEvenOdd(rows + in_rows + 2 * at, {values, values}, lanes);
        Store(rows + in_rows + at, values, lanes);
      });
    });
  }

  // The opposite, for gradients: adds all rows to where they came from, in a fixed order.
  void AddBack(const float *rows, float *table) const {
    ForEachRun(0, batch_ * tokens_.length, [=](int64_t in_rows, int64_t in_table, const Run &run) {
      const float *from = rows + in_rows;
      float *to = table + in_table;
      for (int64_t at = 0; at < run.count; ++at) to[at] += run.is_doubled ? from[2 * at] + from[2 * at + 1] : from[at];
    });
  }

 private:
  // `count` numbers of a table's row, for channels that follow each other and are in one section.
  struct Run {
    int64_t section, in_table, in_row, count;
    bool is_doubled;  // Each serves two neighbours.
  };

  void CheckIds(const std::vector<int64_t> &sections) {
    const int extra = !sections.empty();
    ids_.RequireRank(1 + extra, 2 + extra);
    id_batch_ = ids_.rank == 2 + extra ? ids_.dim(-2) : 1;
    ids_.RequireFit(ids_.dim(-1) == tokens_.length && (id_batch_ == 1 || id_batch_ == tokens_.batch));
    ids_.RequireFit(!extra || ids_.dim(0) == static_cast<int64_t>(sections.size()));
    id_ = ids_.Data<int64_t>();
    if (std::any_of(id_, id_ + ids_.size(), [&](int64_t id) { return id < 0 || id >= positions_; })) {
      throw std::invalid_argument("position_ids must be in [0, " + std::to_string(positions_) + ")");
    }
  }

  void FindRuns(const std::vector<int64_t> &sections) {
    const bool one_per_pair = rotated_ != width_;
    const int64_t per_segment = rotated_ / ChannelMultiple(mode_);
    int64_t pair = 0;
    for (int64_t section = 0; section < static_cast<int64_t>(sections.size()); ++section) {
      if (sections[section] < 0 || sections[section] > rotated_ / 2 - pair) RefuseSections();
      for (int64_t left = sections[section], count = 0; left > 0; left -= count, pair += count) {
        count = std::min(left, per_segment - pair % per_segment);
        if (mode_ == kInterleave) {
          const int64_t per_pair = one_per_pair ? 1 : 2;
          runs_.push_back({section, per_pair * pair, 2 * pair, per_pair * count, one_per_pair});
          continue;
        }
        const int64_t front = pair + pair / per_segment * per_segment;
        for (int64_t channel : {front, front + per_segment}) {
          runs_.push_back({section, one_per_pair ? pair : channel, channel, count, false});
        }
      }
    }
    if (pair != rotated_ / 2) RefuseSections();
  }

  [[noreturn]] static void RefuseSections() {
    throw std::invalid_argument("the kernel's sections must add up to the number of pairs");
  }

  // Calls body(offset in the `count` rows, offset in the table, run).
  template <class Body>
  void ForEachRun(int64_t first, int64_t count, const Body &body) const {
    const int64_t length = tokens_.length;
    for (int64_t row = first; row < first + count; ++row) {
      const bool by_token = tokens_.sequence_axis == 0;
      const int64_t sample = by_token ? row % batch_ : row / length, token = by_token ? row / batch_ : row % length;
      const int64_t first_position = table_batch_ == 1 ? 0 : sample * positions_;
      const int64_t first_id = (id_batch_ == 1 ? 0 : sample * length) + token;
      for (const Run &run : runs_) {
        const int64_t position = id_ ? id_[run.section * id_batch_ * length + first_id] : token;
        body((row - first) * rotated_ + run.in_row, (first_position + position) * width_ + run.in_table, run);
      }
    }
  }

  Tokens tokens_;
  int64_t mode_;
  Tensor cos_, ids_;
  const int64_t *id_ = nullptr;
  int64_t table_batch_, id_batch_ = 1, batch_, positions_, width_, rotated_, start_;
  std::vector<Run> runs_;
};

}  // namespace
}  // namespace ms_ops
