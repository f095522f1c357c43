#pragma once

#include "tests/parallel/reference.h"
#include "tests/support/user_stream.h"

// How a call is made, which must not change its result.
struct Manner {
  enum class Memory { kTensor, kCallers, kCommunication, kMixed };

  bool asynchronous = false;
  bool in_place = false;
  Memory memory = Memory::kTensor;
  int misalignment = 0;  // In elements.
  bool own_stream = false;
};

// One rank's buffers for a call, with guard bytes around them.
class Trial {
 public:
  Trial(const rankwise::Communicator& group, const reference::Call& call, const Manner& manner);

  void Run();
  rankwise::Call ForBatch() const;
  // Expects the reference's result, and everything else in the buffers unchanged.
  void Verify() const;

 private:
  struct Buffer {
    rankwise::Tensor memory;
    reference::Bytes expected;
  };
  rankwise::TensorView Allocate(Buffer& buffer, int64_t bytes, int salt);
  template <class Visitor>
  auto Visit(const Visitor& visitor) const;

  rankwise::Communicator group_;
  reference::Call call_;
  Manner manner_;
  UserStream stream_;
  Buffer buffers_[2];
  rankwise::TensorView input_;
  rankwise::TensorView output_;
};
