#include "rankwise/parallel/training/values.h"

#include <numeric>

namespace rankwise {

std::string BroadcastString(const Communicator& group, std::string_view text, GroupRank root,
                            CallSite site) {
  std::string result(BroadcastValue(group, text.size(), root, site), '\0');
  group.Broadcast(text, result, {.root = root}, site);
  return result;
}

std::vector<std::string> AllGatherStrings(const Communicator& group, std::string_view text,
                                          CallSite site) {
  const Counts lengths = AllGatherValues<int64_t>(group, std::ssize(text), site);
  std::string joined(std::reduce(lengths.begin(), lengths.end()), '\0');
  group.AllGather(text, joined, {.counts = lengths}, site);
  std::vector<std::string> texts;
  texts.reserve(lengths.size());
  for (int64_t begin = 0; const int64_t length : lengths) {
    texts.push_back(joined.substr(begin, length));
    begin += length;
  }
  return texts;
}

}  // namespace rankwise
