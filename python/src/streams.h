#pragma once

#include <vector>

#include "array.h"

namespace rankwise::python {

// The streams that one call involves. It runs on the given one, or else on the current stream of
// its first array's library, and all its arrays' current streams see it in order.
class CallStreams {
 public:
  explicit CallStreams(nb::handle given) : chosen_(ToStream(given)), is_chosen_(!given.is_none()) {}

  void Add(const Array& array) {
    if (array.on_gpu()) AddSource(array.source());
  }
  const HeldStream& chosen() const { return chosen_; }
  bool on_gpu() const { return !users_.empty(); }

  // These come before and after the call is enqueued, and need no GIL.
  void Enter() const;
  void Leave() const;

  // For an asynchronous call: the streams that are now to wait for it, and whether those include
  // every stream on which its arrays' memory could be used again.
  struct Waiting {
    std::vector<Stream> streams;
    bool covers_arrays = true;
  };
  Waiting WaitingNow() const;

 private:
  struct User {
    StreamSource source;
    HeldStream at_start;
  };

  void AddSource(const StreamSource& source);

  HeldStream chosen_;
  bool is_chosen_;
  bool is_given_ = is_chosen_;
  std::vector<User> users_;
};

}  // namespace rankwise::python
