#include "launch/hosts.h"

#include <algorithm>
#include <map>

#include "context/log.h"
#include "context/option_text.h"
#include "launch/text.h"

namespace rankwise::launch {
namespace {

using internal::Throw;

// The words outside comments. A colon or an equals sign is a word of its own.
std::vector<std::string> Words(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string> words;
  while (!text.empty()) {
    size_t length = std::min(text.find_first_of(" \t\r\n,;#:="), text.size());
    if (text.front() == ':' || text.front() == '=') length = 1;
    if (length > 0) words.emplace_back(text.substr(0, length));
    if (text.front() == '#') length = std::min(text.find_first_of("\r\n"), text.size());
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return words;
}

// The name goes to ssh, and through a shell.
bool IsHostName(std::string_view name) {
  return std::isalnum(static_cast<unsigned char>(name.front())) != 0 &&
         std::ranges::all_of(name, [](unsigned char letter) {
           return std::isalnum(letter) != 0 ||
                  std::string_view("-_.@").find(letter) != std::string_view::npos;
         });
}

}  // namespace

std::vector<Host> ParseHosts(std::string_view text, std::string_view source) {
  const std::vector<std::string> words = Words(text);
  const auto word_at = [&](size_t i) { return i < words.size() ? words[i] : ""; };
  std::vector<Host> hosts;
  const auto set = [&](int Host::* number, const std::string& word) {
    if (hosts.empty()) Throw<ValueError>("{} must start with a host's name", source);
    Host& host = hosts.back();
    const std::optional<int64_t> ranks = internal::ParseInteger(word);
    if (!ranks || *ranks < 1 || *ranks > kMaxRanks || host.*number != Host().*number) {
      Throw<ValueError>("{}: {} needs one number of ranks, from 1 to {}, and cannot take \"{}\"",
                        source, host.name, kMaxRanks, Printable(word));
    }
    host.*number = static_cast<int>(*ranks);
    if (host.ranks > host.limit)
      Throw<ValueError>("{}: {} has more slots than its max_slots", source, host.name);
  };
  const auto set_ranks = [&](const std::string& word) { set(&Host::ranks, word); };
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string key = internal::Folded(words[i]);
    const bool is_limit = key == "max_slots" || key == "max-slots";
    if (word_at(i + 1) == "=") {
      if (key == "slots") {
        set_ranks(word_at(i + 2));
      } else if (is_limit) {
        set(&Host::limit, word_at(i + 2));
      } else {
        Throw<ValueError>("{}: a host takes slots=N, not {}=", source, Printable(words[i]));
      }
      i += 2;
    } else if (key == "slots" || is_limit) {
      Throw<ValueError>("{}: write {}=N, with the equals sign", source, key);
    } else if (words[i] == ":") {
      set_ranks(word_at(++i));
    } else if (internal::ParseInteger(words[i])) {
      set_ranks(words[i]);
    } else if (IsHostName(words[i])) {
      hosts.push_back({words[i]});
    } else {
      Throw<ValueError>("{}: \"{}\" is not a host's name", source, Printable(words[i]));
    }
  }
  if (hosts.empty()) Throw<ValueError>("{} names no host", source);
  return hosts;
}

std::vector<Host> ShareOut(std::vector<Host> hosts, std::optional<int> ranks) {
  int64_t room = 0;
  for (const Host& host : hosts) room += host.ranks;
  int64_t unnumbered = std::ranges::count(hosts, 0, &Host::ranks);
  if (!ranks && unnumbered > 0) {
    Throw<ValueError>("give the number of ranks with -n, or for each host, as in node1:4");
  }
  const int64_t total = ranks ? *ranks : room;
  if (total > kMaxRanks) Throw<ValueError>("a job can have at most {} ranks", kMaxRanks);
  int64_t spare = std::max<int64_t>(total - room, 0);
  // Hosts with low limits go first, so that the others take up what they cannot.
  std::vector<Host*> open;
  for (Host& host : hosts) {
    if (host.ranks == 0) open.push_back(&host);
  }
  std::ranges::stable_sort(open, {}, &Host::limit);
  for (Host* host : open) {
    host->ranks =
        static_cast<int>(std::min<int64_t>((spare + unnumbered - 1) / unnumbered, host->limit));
    spare -= host->ranks;
    --unnumbered;
  }
  if (spare > 0) {
    Throw<ValueError>("-n is {}, but the hosts have room for {}", total,
                      Count(total - spare, "rank"));
  }
  int64_t unplaced = total;
  std::vector<Host> shares;
  std::map<std::string, size_t> positions;
  for (Host& host : hosts) {
    const int share = static_cast<int>(std::min<int64_t>(host.ranks, unplaced));
    if (share == 0) continue;
    unplaced -= share;
    const auto [position, added] = positions.emplace(internal::Folded(host.name), shares.size());
    if (added) shares.push_back({host.name});
    shares[position->second].ranks += share;
  }
  return shares;
}

}  // namespace rankwise::launch
