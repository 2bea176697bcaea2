// Has the call shim call functions of up to 128 mixed parameters, whose places the compiler has chosen.
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <tuple>
#include <vector>

extern "C" int MsOpsAclnnGetWorkSpaceSize(void *, std::vector<void *>, std::vector<void *>, uint64_t *, void **);

namespace {

using Sizes = std::vector<int64_t>;

void Nothing() {}
Sizes *CreateIntArray(const int64_t *values, uint64_t count) { return new Sizes(values, values + count); }
int GetViewShape(const Sizes *tensor, int64_t **shape, uint64_t *rank) {
  *shape = new int64_t[*rank = tensor->size()];
  std::copy(tensor->begin(), tensor->end(), *shape);
  return 0;
}

Sizes input{7, 200}, output{3};
uint64_t workspace_size;
void *executor;

template <class Function>
int Call(Function *function, const std::string &words) {
  std::string text = "test aclnnTest " + words + "\n[]";
  return MsOpsAclnnGetWorkSpaceSize(reinterpret_cast<void *>(function), {&input, text.data()}, {&output},
                                    &workspace_size, &executor);
}

template <class T>
T Expected(size_t at) {
  if constexpr (std::is_same_v<T, bool>) return at % 3 == 0;
  if constexpr (std::is_floating_point_v<T>) return static_cast<T>(at + 0.1);
  return static_cast<T>(0x8182838485868788 + at);
}

template <class T>
std::string WordFor(size_t at) {
  if constexpr (!std::is_floating_point_v<T>) return " i" + std::to_string(static_cast<int64_t>(Expected<T>(at)));
  const double value = at + 0.1;
  int64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return (std::is_same_v<T, float> ? " f#" : " d#") + std::to_string(bits);
}

// The parameters have these types in turn.
template <class... Types>
struct Cycle {
  template <size_t kAt>
  using At = std::tuple_element_t<kAt % sizeof...(Types), std::tuple<Types...>>;

  template <class Indices>
  struct Callee;

  template <size_t... kAt>
  struct Callee<std::index_sequence<kAt...>> {
    static int CountWrong(At<kAt>... values, uint64_t *size, void **out) {
      return ((values != Expected<At<kAt>>(kAt)) + ...) + (size != &workspace_size) + (out != &executor);
    }
    static std::string Words() { return (WordFor<At<kAt>>(kAt) + ...); }
  };

  template <size_t kCount>
  using Of = Callee<std::make_index_sequence<kCount>>;

  template <size_t... kCounts>
  static bool Arrive() {
    return ((Call(Of<kCounts>::CountWrong, Of<kCounts>::Words()) == 0) && ...);
  }
};

int Released(Sizes *x, void *null, int64_t number, Sizes *array, Sizes *rows, const char *text, Sizes *y) {
  return !(x == &input && !null && number == -3 && *array == Sizes{4, 9} && *rows == Sizes{0, 7} &&
           std::strcmp(text, "TND") == 0 && y == &output);
}

int Narrow(int8_t size) { return size != 7; }

int failures = 0;
void Expect(bool holds, const char *what) {
  std::printf("%s: %s\n", holds ? "ok" : "FAILED", what);
  failures += !holds;
}

}  // namespace

extern "C" void *__wrap_dlopen(const char *, int) { return &input; }
extern "C" void *__wrap_dlsym(void *, const char *name) {
  if (std::strcmp(name, "aclCreateIntArray") == 0) return reinterpret_cast<void *>(CreateIntArray);
  if (std::strcmp(name, "aclGetViewShape") == 0) return reinterpret_cast<void *>(GetViewShape);
  return reinterpret_cast<void *>(Nothing);
}

int main() {
  using Mixed = Cycle<float, int8_t, double, bool, uint16_t, float, int64_t, int32_t, double, uint8_t, uint64_t>;
  Expect(Mixed::Arrive<1, 7, 12, 20, 64, 128>(), "mixed types");
  Expect(Cycle<double, float, float, int16_t>::Arrive<8, 11, 12, 40, 128>(), "floats spill before integers do");
  Expect(Cycle<uint32_t, int64_t>::Arrive<4, 5, 6, 7, 8, 9, 128>(), "integers alone");
  Expect(Cycle<float, double>::Arrive<8, 9, 128>(), "floats alone");
  Expect(Call(Released, "t0 n i-3 a4,9 r0 sTND o0") == 0, "the words of the first release");
  Expect(Call(Narrow, "it0.0<127") == 0 && Call(Narrow, "it0.1<127") == 161002, "a size that is too large is refused");
  Expect(Call(Narrow, Cycle<int>::Of<140>::Words()) == 161002, "too many words are refused");
  Expect(Call(Cycle<float>::Of<12>::CountWrong, Cycle<double>::Of<12>::Words()) == 12, "control: doubles for floats");
  return failures;
}
