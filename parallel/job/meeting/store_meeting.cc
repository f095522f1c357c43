#include "parallel/job/meeting/store_meeting.h"

#include <numeric>

#include "context/log.h"
#include "parallel/transport/socket/handshake.h"

namespace rankwise::internal {
namespace {

constexpr const char* kNameKey = "rankwise/meeting";

}  // namespace

StoreMeeting::StoreMeeting(Membership membership, Seconds timeout)
    : membership_(std::move(membership)),
      nonce_(sockets::RandomText(8)),
      wait_(membership_.rank, timeout) {}

std::string StoreMeeting::Key(std::string_view last_part) const {
  return fmt::format("rankwise/{}/{}/{}", name_, round_, last_part);
}

// Some stores give an empty text for a missing key, and no value here that matters is empty.
std::string StoreMeeting::Read(const std::string& key) const {
  return membership_.store->Get(key).value_or("");
}

std::vector<std::string> StoreMeeting::Gather(const std::string& own) {
  const std::string all = membership_.rank == 0 ? Lead(nonce_ + own) : Follow(nonce_ + own);
  ++round_;
  std::vector<std::string> texts = SplitLines(all, membership_.size);
  for (std::string& text : texts) text.erase(0, nonce_.size());
  return texts;
}

std::string StoreMeeting::Lead(const std::string& own) {
  Store& store = *membership_.store;
  if (round_ == 0) store.Set(kNameKey, name_ = nonce_);
  std::vector<std::string> texts(membership_.size, own);
  std::vector<int> missing(membership_.size - 1);
  std::iota(missing.begin(), missing.end(), 1);
  const auto has_come = [&](int rank) {
    texts[rank] = Read(Key(std::to_string(rank)));
    return !texts[rank].empty();
  };
  for (;;) {
    std::erase_if(missing, has_come);
    if (missing.empty()) break;
    if (wait_.IsTimeForNews()) store.Set(Key("news"), DescribeMissing(missing));
    wait_.Pause([&] { return DescribeMissing(missing); });
  }
  std::string all = JoinLines(texts);
  store.Set(Key("all"), all);
  return all;
}

std::string StoreMeeting::Follow(const std::string& own) {
  Store& store = *membership_.store;
  std::string told;      // The name under which this rank has set its text.
  std::string outdated;  // A name whose result is not this job's.
  std::string old_news;  // From before that. A rank 0 that is there will change it.
  const auto details = [&]() -> std::string {
    const std::string news = name_ == outdated ? old_news : Read(Key("news"));
    return news == old_news ? DescribeMissing({0}) : news;
  };
  for (;; wait_.Pause(details)) {
    if (round_ == 0) name_ = Read(kNameKey);
    if (name_ == outdated) continue;
    if (std::exchange(told, name_) != name_) {
      old_news = Read(Key("news"));
      store.Set(Key(std::to_string(membership_.rank)), own);
    }
    std::string all = Read(Key("all"));
    if (all.find(nonce_) != std::string::npos) return all;
    if (!all.empty()) outdated = name_;
  }
}

}  // namespace rankwise::internal
