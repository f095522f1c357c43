#include "parallel/transport/exchange.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "context/log.h"
#include "parallel/transport/tags.h"
#include "runtime/backoff.h"

namespace rankwise::internal {
namespace {

void AwaitDone(auto& exchange) {
  for (Backoff backoff(Backoff::Style::kYield); !exchange.Done();) backoff.Pause();
}

}  // namespace

OutgoingText::OutgoingText(Transport& transport, Route route, std::string_view text)
    : length_(transport, sizeof(int64_t)), body_(transport, std::ssize(text)) {
  const int64_t length = std::ssize(text);
  if (length > Request::kMaxBytes) Throw<RuntimeError>("a text of {} bytes is too long", length);
  std::memcpy(length_.data(), &length, sizeof(length));
  std::ranges::copy(text, reinterpret_cast<char*>(body_.data()));
  length_.Send(route, sizeof(length));
  body_.Send(route, length);
}

IncomingText::IncomingText(Transport& transport, Route route)
    : transport_(transport), route_(route), length_(transport, sizeof(int64_t)) {
  length_.Receive(route);
}

bool IncomingText::Done() {
  if (!body_) {
    if (!length_.Done()) return false;
    int64_t length = 0;
    std::memcpy(&length, length_.data(), sizeof(length));
    body_.emplace(transport_, length).Receive(route_);
  }
  return body_->Done();
}

std::string_view IncomingText::text() const {
  return {reinterpret_cast<const char*>(body_->data()), static_cast<size_t>(body_->capacity())};
}

TextAllGather::TextAllGather(Transport& transport, int tag, std::string own)
    : transport_(transport), tag_(tag), known_{std::move(own)} {
  StartRound();
}

void TextAllGather::StartRound() {
  const int rank = transport_.position().rank;
  const int size = transport_.position().size;
  const int known = static_cast<int>(known_.size());
  incoming_.reset();
  if (known == size) return;
  std::string bytes;  // MessagePack, unlike JSON, carries texts that are not UTF-8.
  nlohmann::json::to_msgpack(
      std::vector(known_.begin(), known_.begin() + std::min(known, size - known)), bytes);
  incoming_.emplace(transport_, Route{(rank + known) % size, tag_});
  outgoing_.emplace(transport_, Route{(rank + size - known) % size, tag_}, bytes);
}

bool TextAllGather::Done() {
  while (incoming_) {
    if (!incoming_->Done() || !outgoing_->Done()) return false;
    for (const nlohmann::json& text : nlohmann::json::from_msgpack(incoming_->text())) {
      known_.push_back(text);
    }
    StartRound();
  }
  return true;
}

std::vector<std::string> TextAllGather::TakeTexts() {
  std::ranges::rotate(known_, known_.end() - transport_.position().rank);
  return std::move(known_);
}

std::vector<std::string> AllGatherTexts(Transport* transport, std::string own) {
  if (transport == nullptr) return {std::move(own)};
  TextAllGather gather(*transport, kGatherTag, std::move(own));
  AwaitDone(gather);
  return gather.TakeTexts();
}

void SendText(Transport& transport, int peer, std::string_view text) {
  OutgoingText outgoing(transport, {peer, kTextTag}, text);
  AwaitDone(outgoing);
}

std::string ReceiveText(Transport& transport, int peer) {
  IncomingText incoming(transport, {peer, kTextTag});
  AwaitDone(incoming);
  return std::string(incoming.text());
}

}  // namespace rankwise::internal
