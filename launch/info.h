#pragma once

#include <optional>

namespace rankwise::launch {

struct InfoOptions {
  std::optional<int> ranks = {};  // By default, one for each GPU.
  bool single_card = false;
};

// `rankwise info`. Returns its exit status, which is 1 if it finds a problem.
int Info(const InfoOptions& options);

}  // namespace rankwise::launch
