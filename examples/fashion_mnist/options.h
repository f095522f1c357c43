#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace fashion_mnist {

struct Options {
  int64_t batch_size = 128;
  std::string data = "/usr/share/datasets/fashion-mnist";
  int64_t epochs = 3;
  float learning_rate = 0.08f;
  int64_t log_every = 200;
  uint64_t seed = 1;
  bool show_batches = false;
  int64_t steps = std::numeric_limits<int64_t>::max();
};

// Ends the process if the command line is wrong or asks for help.
Options ParseOptions(int argc, char** argv);

}  // namespace fashion_mnist
