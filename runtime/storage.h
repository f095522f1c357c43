#pragma once

#include <cstdint>
#include <memory>

#include "rankwise/runtime/stream.h"
#include "rankwise/runtime/tensor_view.h"

namespace rankwise::internal {

// One allocation, which tensors share.
class Storage : public std::enable_shared_from_this<Storage> {
 public:
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  virtual void* data() const = 0;

  // Throws if this process may not touch the memory.
  virtual void RequireAccess() const {}
};

// Asks the view's storage, if it has one.
void RequireAccess(const ConstTensorView& view);

std::shared_ptr<Storage> AllocateOnHost(int64_t bytes);

}  // namespace rankwise::internal
