// The process that runs the NumPy stand-ins. ms_ops/sim/_worker.py is its end.
//
// They cannot run in this process: MindSpore's main thread may hold the GIL while it waits for a launch.
#pragma once
#include <string>
#include <vector>

#include "tensor.h"

namespace sim {

class WorkerCall {
 public:
  // Returns the JSON that stands for the tensor among the arguments. If the stand-in finds the output's shape as it
  // runs, `descriptor` gets that shape, because the caller asks it there.
  std::string Place(const aclTensor* tensor, aclTensor* descriptor = nullptr);
  // `arguments` is a JSON list. The tensors that the stand-in has changed are written back.
  void Run(const std::string& function, const std::string& arguments);

 private:
  struct Placed {
    aclTensor tensor;
    aclTensor* descriptor;
    size_t offset;
    std::string before;
  };
  std::vector<Placed> placed_;
  size_t bytes_ = 0;
};

}  // namespace sim
