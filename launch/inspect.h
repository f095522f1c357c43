#pragma once

namespace rankwise::launch {

struct InspectOptions {
  bool json = false;
  bool watch = false;  // Then it does not return.
};

// `rankwise inspect`.
void Inspect(const InspectOptions& options);

}  // namespace rankwise::launch
