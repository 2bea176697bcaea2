// Calls any aclnnXxxGetWorkspaceSize, without CANN's headers and without generated code.
//
// A recipe is a line of words: the operator, the aclnn function, and then one word per C parameter. MindIR files store
// recipes, so a word never changes its meaning.
//
//   t2  o0      input 2, output 0                 T2,3  O0,3   an aclTensorList of three, from there on
//   n           a null pointer                    sTND  x4120  a string, as it is or in hexadecimal
//   i-3         an integer, bool or enum          d..   f..    a double, a float
//   c..  C..,.. an aclScalar, an aclScalarList    a4,9  F..  B..  an array of ints, floats or bools
//   r2          the same as "a0,t2.0"
//
// A number is "-3", a bool "?1", the bits of a double behind "#", the size of an axis or, in an eager call, one of the
// call's own numbers: "t2.1" is the size of axis 1 of input 2, "t2.1<127" refuses one above 127, and "@4" is number 4.
#pragma once
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace ms_ops::aclnn {

constexpr int kParameterInvalid = 161002;

struct Number {
  enum Type { kInt64 = 9, kDouble = 11, kBool = 12 } type;  // As aclDataType has them.
  int64_t bits;

  double Real() const;
  bool operator<(const Number &other) const { return std::pair(type, bits) < std::pair(other.type, other.bits); }
};

// An array, scalar or list, by the letter of its word. Every list of tensors is a 'T'.
void *NewObject(char kind, const std::vector<Number> &numbers);

// What the words of a recipe refer to. An executor may point into its objects and texts for as long as it lives.
struct Operands {
  virtual ~Operands() = default;
  virtual void *Object(char kind, const std::vector<Number> &numbers) = 0;
  virtual const char *Text(std::string text) = 0;

  std::vector<void *> inputs, outputs;  // aclTensors
  std::vector<int64_t> numbers;
};

class Recipe {
 public:
  explicit Recipe(const std::string &line);

  // Returns CANN's status. `get_workspace_size` is the first of the function's two phases.
  int Plan(void *get_workspace_size, Operands &operands, uint64_t *workspace_size, void **executor) const;

  std::string Failure(int status) const;
  std::string Subject() const { return "ms_ops." + words_.at(0) + ": " + words_.at(1); }

 private:
  std::vector<std::string> words_;
};

void *AddressInCann(const char *name);

template <class Function>
Function *FromCann(const char *name) {
  return reinterpret_cast<Function *>(AddressInCann(name));
}

}  // namespace ms_ops::aclnn
