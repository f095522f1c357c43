#include "runtime/observe/step_picture.h"

#include <fmt/core.h>

#include "context/mutex.h"
#include "runtime/files/dot.h"
#include "runtime/files/file.h"
#include "runtime/observe/process_rank.h"
#include "runtime/storage.h"

namespace rankwise::internal {
namespace {

std::pair<uintptr_t, uintptr_t> AddressesOf(const ConstTensorView& view) {
  const auto begin = reinterpret_cast<uintptr_t>(view.data());
  return {begin, begin + view.bytes()};
}

// Steps may share a name, so the files of all but the first are numbered.
struct SavedPictures {
  Mutex mutex;
  std::map<std::string, int> counts RW_GUARDED_BY(mutex);
};

}  // namespace

void StepPicture::Add(const ObservedCall& call) {
  const int number = calls_++;
  const std::string label =
      call.group.empty() ? fmt::format("{}\n{}", call.name, DescribeTensor(call.output))
                         : fmt::format("{}\ngroup {}\n{}", call.detail, call.group, call.site);
  statements_ += fmt::format("call{} [label={}{}]\n", number, DotString(label),
                             call.group.empty() ? "" : " style=filled fillcolor=lightblue");
  const std::set<int> writers = WritersOf(call.input);
  const std::string input = DotString(DescribeTensor(call.input));
  for (const int writer : writers) {
    statements_ += fmt::format("call{} -> call{} [label={}]\n", writer, number, input);
  }
  if (writers.empty() && call.input.size() > 0) {
    statements_ += fmt::format(
        "call{0}_input [label={1} shape=ellipse]\ncall{0}_input -> call{0}\n", number, input);
  }
  if (number > 0 && !writers.contains(number - 1)) {
    statements_ += fmt::format("call{} -> call{} [style=dotted]\n", number - 1, number);
  }
  NoteWrite(call.output, number);
}

StepPicture::Ranges::iterator StepPicture::FirstEndingAfter(uintptr_t address) {
  const auto next = written_.upper_bound(address);
  return next != written_.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

// Cuts in two the range that straddles `address`, if any. Returns the first range from there on.
StepPicture::Ranges::iterator StepPicture::SplitAt(uintptr_t address) {
  const auto range = FirstEndingAfter(address);
  if (range == written_.end() || range->first >= address) return range;
  const auto rest = written_.emplace(address, range->second).first;
  range->second.end = address;
  return rest;
}

std::set<int> StepPicture::WritersOf(const ConstTensorView& view) {
  std::set<int> writers;
  if (view.size() == 0) return writers;
  const auto [begin, end] = AddressesOf(view);
  for (auto range = FirstEndingAfter(begin); range != written_.end() && range->first < end;) {
    // Once a tensor is freed, its addresses may belong to another, which that call never wrote.
    if (range->second.in_tensor && range->second.storage.expired()) {
      range = written_.erase(range);
    } else {
      writers.insert(range->second.call);
      ++range;
    }
  }
  return writers;
}

void StepPicture::NoteWrite(const ConstTensorView& view, int call) {
  if (view.size() == 0) return;
  const auto [begin, end] = AddressesOf(view);
  const auto after = SplitAt(end);
  written_.erase(SplitAt(begin), after);
  Storage* const storage = view.storage();
  written_[begin] = {end, call, storage != nullptr,
                     storage != nullptr ? storage->weak_from_this() : std::weak_ptr<Storage>()};
}

void StepPicture::Save(const std::string& step) const {
  static SavedPictures& saved = *new SavedPictures;
  const Lock lock(saved.mutex);
  const std::string name = FileNamePart(step);
  const int count = saved.counts[name] + 1;
  SaveDot(
      fmt::format("rank{}.{}{}", ProcessRank(), name, count == 1 ? "" : fmt::format(".{}", count)),
      fmt::format("{} on rank {}", step, ProcessRank()), statements_);
  saved.counts[name] = count;
}

}  // namespace rankwise::internal
