#pragma once

#include <memory>

#include "rankwise/runtime/stream.h"

// A stream of the program's own, which does not synchronise with the default one. On the CPU it is
// the default stream.
class UserStream {
 public:
  explicit UserStream(bool on_gpu);

  operator rankwise::Stream() const { return stream_.get(); }
  CUstream_st* get() const { return stream_.get(); }

 private:
  std::shared_ptr<CUstream_st> stream_;
};
