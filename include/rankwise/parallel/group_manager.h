#pragma once

#include <map>
#include <string>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/parallel/group.h"

namespace rankwise {

// Groups by name. It communicates nothing and takes no lock.
class RANKWISE_API GroupManager {
 public:
  // Registers a group and copies it to `*group`. For a known name it copies the known group,
  // whatever `devices` holds.
  Status CreateGroup(const std::string& name, const std::vector<Device>& devices, Group* group);

  // Points `*group` at the manager's own entry, which lasts until that group is destroyed.
  // If the name is unknown, `*group` is left alone.
  Status FindGroup(const std::string& name, Group** group);
  Status FindGroup(const std::string& name, const Group** group) const;

  Status DestroyGroup(const std::string& name);

  std::vector<std::string> names() const;  // In alphabetical order.

 private:
  std::map<std::string, Group> groups_;
};

}  // namespace rankwise
