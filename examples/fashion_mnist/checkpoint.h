#pragma once

#include <rankwise/rankwise.h>

#include <cstdint>
#include <optional>
#include <string>

#include "network.h"

namespace fashion_mnist {

// Where training stands. It says nothing of ranks, so any number of them can go on from it.
struct Progress {
  int64_t step = 0;
  int64_t batch_size = 0;
  rw::SamplerState sampler = {};
};

// Every rank calls these, and only rank 0 touches the file.
void Save(const rw::Communicator& world, const std::string& path, const Network& network,
          const Progress& progress);
// Nothing if there is no file yet. The network's state is loaded on rank 0 alone.
std::optional<Progress> Load(const rw::Communicator& world, const std::string& path,
                             const Network& network);

}  // namespace fashion_mnist
