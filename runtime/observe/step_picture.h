#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "runtime/observe/observation.h"

namespace rankwise::internal {

// The Graphviz picture of a step's calls. An arrow stands for data, and a dotted line for order
// alone.
class StepPicture {
 public:
  void Add(const ObservedCall& call);
  // Frees what only Add() needs.
  void Finish() { written_.clear(); }
  // Writes a file in save_graphs_path that is named after the rank and the step.
  void Save(const std::string& step) const;

 private:
  // A range of addresses, and the latest call to write it.
  struct Written {
    uintptr_t end;
    int call;
    bool in_tensor;  // Otherwise it is the program's own memory, and `storage` is empty.
    std::weak_ptr<Storage> storage;
  };
  using Ranges = std::map<uintptr_t, Written>;

  Ranges::iterator FirstEndingAfter(uintptr_t address);
  Ranges::iterator SplitAt(uintptr_t address);
  std::set<int> WritersOf(const ConstTensorView& view);
  void NoteWrite(const ConstTensorView& view, int call);

  int calls_ = 0;
  Ranges written_;  // The key is a range's first address. No two ranges overlap.
  std::string statements_;
};

}  // namespace rankwise::internal
