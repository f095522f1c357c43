#include "streams.h"

#include <algorithm>

#include "rankwise/bindings.h"

namespace rankwise::python {
namespace {

void OrderStreams(Stream first, Stream second) {
  if (first == second) return;
  bindings::OrderStreams(first, second);
}

}  // namespace

void CallStreams::AddSource(const StreamSource& source) {
  const auto is_same = [&](const User& user) {
    return user.source.producer == source.producer && user.source.device == source.device &&
           user.source.fallback.stream == source.fallback.stream;
  };
  if (std::ranges::any_of(users_, is_same)) return;
  users_.push_back({source, source.Current()});
  if (!std::exchange(is_chosen_, true)) chosen_ = users_.back().at_start;
}

void CallStreams::Enter() const {
  for (const User& user : users_) OrderStreams(user.at_start.stream, chosen_.stream);
}

void CallStreams::Leave() const {
  for (const User& user : users_) OrderStreams(chosen_.stream, user.at_start.stream);
}

CallStreams::Waiting CallStreams::WaitingNow() const {
  Waiting waiting;
  if (is_given_) waiting.streams.push_back(chosen_.stream);
  for (const User& user : users_) {
    const Stream current = user.source.Current().stream;
    waiting.covers_arrays &= current == user.at_start.stream;
    if (std::ranges::count(waiting.streams, current) == 0) waiting.streams.push_back(current);
  }
  return waiting;
}

}  // namespace rankwise::python
