#include "rankwise/parallel/group_manager.h"

#include <utility>

namespace rankwise {

Status GroupManager::CreateGroup(const std::string& name, const std::vector<Device>& devices,
                                 Group* group) {
  if (group == nullptr) return Status::FAILED;
  auto entry = groups_.find(name);
  if (entry == groups_.end()) {
    Group created;
    if (created.Init(name, devices) != Status::SUCCESS) return Status::FAILED;
    entry = groups_.emplace(name, std::move(created)).first;
  }
  *group = entry->second;
  return Status::SUCCESS;
}

Status GroupManager::FindGroup(const std::string& name, Group** group) {
  return std::as_const(*this).FindGroup(name, const_cast<const Group**>(group));
}

Status GroupManager::FindGroup(const std::string& name, const Group** group) const {
  const auto entry = groups_.find(name);
  if (group == nullptr || entry == groups_.end()) return Status::FAILED;
  *group = &entry->second;
  return Status::SUCCESS;
}

Status GroupManager::DestroyGroup(const std::string& name) {
  return groups_.erase(name) > 0 ? Status::SUCCESS : Status::FAILED;
}

std::vector<std::string> GroupManager::names() const {
  std::vector<std::string> names;
  names.reserve(groups_.size());
  for (const auto& [name, group] : groups_) names.push_back(name);
  return names;
}

}  // namespace rankwise
