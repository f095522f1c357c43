#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rankwise::launch {

struct BenchOptions {
  std::vector<std::string> collectives = {"allreduce"};  // Or "all".
  std::string dtype = "float32";
  std::string op = "sum";
  int64_t min_bytes = 8;
  int64_t max_bytes = int64_t{64} << 20;
  double factor = 4;
  double seconds = 0.1;  // For each size.
  bool asynchronous = false;
  bool communication_tensors = false;
  bool in_place = false;
  bool json = false;
  bool misaligned = false;
  bool plain_mpi = false;
  bool uneven = false;
};

// Times collectives beside the raw library, as one rank of a job. Returns the exit status.
int Bench(const BenchOptions& options);

}  // namespace rankwise::launch
