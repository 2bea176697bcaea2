// Shape inference for graphs. The declarations live in Python, so this asks there and remembers recent answers.
#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "common/mindspore_abi.h"

namespace ms_ops {
namespace {

// Shapes cross the boundary one after the other, each behind its rank.
using Reply = void (*)(void *answer, const int64_t *shapes, int64_t count, const char *error);
using Oracle = void (*)(const char *signature, const int64_t *shapes, int64_t count, Reply reply, void *answer);

constexpr size_t kRememberedAnswers = 4096;
std::atomic<Oracle> oracle{nullptr};

struct Answer {
  Shapes shapes;
  std::string error = "ms_ops: shape inference was interrupted";
};

void Receive(void *destination, const int64_t *shapes, int64_t count, const char *error) {
  Answer &answer = *static_cast<Answer *>(destination);
  answer.error = error ? error : "";
  for (int64_t at = 0; at < count; at += 1 + shapes[at]) {
    answer.shapes.emplace_back(shapes + at + 1, shapes + at + 1 + shapes[at]);
  }
}

Shapes Ask(std::string signature, std::vector<int64_t> flat) {
  std::pair question{std::move(signature), std::move(flat)};
  // The layers of a model ask the same question, and only the first should have to wait for Python's lock.
  static std::mutex mutex;
  static std::map<decltype(question), Shapes> remembered;
  {
    std::lock_guard<std::mutex> lock(mutex);
    if (auto found = remembered.find(question); found != remembered.end()) return found->second;
  }

  const Oracle ask = oracle.load();
  if (!ask) throw std::invalid_argument("this graph holds ms_ops operators: import ms_ops before you load it");
  Answer answer;
  ask(question.first.c_str(), question.second.data(), static_cast<int64_t>(question.second.size()), Receive, &answer);
  if (answer.shapes.empty()) throw std::invalid_argument(answer.error);

  std::lock_guard<std::mutex> lock(mutex);
  if (remembered.size() >= kRememberedAnswers) remembered.clear();
  return remembered[std::move(question)] = std::move(answer.shapes);
}

}  // namespace

Shapes InferShapes(const int *ranks, const int64_t *const *shapes, Attributes &attributes) {
  std::vector<int64_t> flat;
  for (int64_t tensor = 0, count = attributes.Int("tensor_count"); tensor < count; ++tensor) {
    flat.push_back(ranks[tensor]);
    flat.insert(flat.end(), shapes[tensor], shapes[tensor] + ranks[tensor]);
  }
  return Ask(attributes.String("signature"), std::move(flat));
}

}  // namespace ms_ops

MS_OPS_EXPORT void MsOpsSetShapeOracle(ms_ops::Oracle oracle) { ms_ops::oracle = oracle; }

// MindSpore wants a different return type for one output and for several.
MS_OPS_EXPORT std::vector<int64_t> MsOpsOneInferShape(int *ranks, int64_t **shapes, ms_ops::Attributes *attributes) {
  return ms_ops::InferShapes(ranks, shapes, *attributes).front();
}

MS_OPS_EXPORT ms_ops::Shapes MsOpsManyInferShape(int *ranks, int64_t **shapes, ms_ops::Attributes *attributes) {
  return ms_ops::InferShapes(ranks, shapes, *attributes);
}

// MindSpore's TypeId is an enum of int size. A primitive is built for one set of dtypes, so it knows its outputs'.
MS_OPS_EXPORT std::vector<int> MsOpsManyInferType(std::vector<int>, ms_ops::Attributes *attributes) {
  const std::vector<int64_t> types = attributes->Ints("output_types");
  return {types.begin(), types.end()};
}

MS_OPS_EXPORT int MsOpsOneInferType(std::vector<int>, ms_ops::Attributes *attributes) {
  return static_cast<int>(attributes->Ints("output_types").front());
}

MS_OPS_EXPORT decltype(MsOpsOneInferType) MsOpsCheckInferType __attribute__((alias("MsOpsOneInferType")));

// A host operator that checks a call whose settings or sizes exist only at run time. Its input describes the call, and its
// output is the sizes that the "question" attribute asks for (see ms_ops/_runtime/inference.py).
MS_OPS_EXPORT int MsOpsCheck(int, void **data, int *, int64_t **shapes, const char **, void *,
                             ms_ops::Attributes *attributes) {
  const auto *call = static_cast<const int64_t *>(data[0]);
  const std::string question = attributes->String("question") + " " + attributes->String("signature");
  const auto sizes = ms_ops::Ask(question, {call, call + shapes[0][0]}).front();
  if (static_cast<int64_t>(sizes.size()) != shapes[1][0]) throw std::logic_error("ms_ops: an answer of the wrong length");
  std::copy(sizes.begin(), sizes.end(), static_cast<int64_t *>(data[1]));
  return 0;
}

MS_OPS_EXPORT std::vector<int64_t> MsOpsCheckInferShape(int *, int64_t **, ms_ops::Attributes *attributes) {
  return {attributes->Int("answer_length")};
}
