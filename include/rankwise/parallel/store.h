#pragma once

#include <memory>
#include <optional>
#include <string>

#include "rankwise/api.h"

namespace rankwise {

// Texts under keys that all ranks can set and read, in a database, a shared folder or the like.
// A Job swaps addresses and its secret through one, and uses it only while it starts, on the thread
// that makes it. All keys start with "rankwise/". What an earlier job has left does no harm, but
// two jobs that start at the same time need a store each.
class RANKWISE_API Store {
 public:
  virtual ~Store() = default;

  virtual void Set(const std::string& key, const std::string& value) = 0;
  // The latest value, whole, or nothing if there is none yet. It does not wait.
  virtual std::optional<std::string> Get(const std::string& key) = 0;
};

// A rank's place in a job that the caller has arranged, whatever the launcher says.
struct Membership {
  int rank = 0;
  int size = 1;
  std::shared_ptr<Store> store = nullptr;
};

}  // namespace rankwise
