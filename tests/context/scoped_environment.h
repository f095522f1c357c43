#pragma once

#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

namespace rankwise {

// While this lives, the process has no variables but these, each given as NAME=value.
class ScopedEnvironment {
 public:
  ScopedEnvironment(std::initializer_list<std::string> assignments) : assignments_(assignments) {
    for (std::string& assignment : assignments_) entries_.push_back(assignment.data());
    entries_.push_back(nullptr);
    earlier_ = std::exchange(environ, entries_.data());
  }
  ~ScopedEnvironment() { environ = earlier_; }
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;

 private:
  std::vector<std::string> assignments_;
  std::vector<char*> entries_;
  char** earlier_ = nullptr;
};

}  // namespace rankwise
