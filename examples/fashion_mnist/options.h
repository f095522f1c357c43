#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace fashion_mnist {

struct Options {
  int64_t batch_size = 128;
  std::string checkpoint;
  int64_t checkpoint_every = 200;
  std::string data = "/usr/share/datasets/fashion-mnist";
  int64_t epochs = 3;
  bool graph = false;
  float learning_rate = 0.08f;
  int64_t log_every = 200;
  uint64_t seed = 1;
  bool show_batches = false;
  int64_t steps = std::numeric_limits<int64_t>::max();
  int64_t stop_after = std::numeric_limits<int64_t>::max();
  bool time = false;
};

// Ends the process if the command line is wrong or asks for help.
Options ParseOptions(int argc, char** argv);

}  // namespace fashion_mnist
