#include "parallel/transport/socket/inbox.h"

#include <algorithm>
#include <utility>

#include "parallel/transport/transport.h"

namespace rankwise::internal::sockets {

using Goes = Incoming::Goes;

std::shared_ptr<Incoming> Inbox::TakeFirst(ByTag& messages, int tag) {
  const auto first = messages.lower_bound(tag);
  if (first == messages.end() || first->first != tag) return nullptr;
  return std::move(messages.extract(first).mapped());
}

void Inbox::Append(Incoming& message, std::span<const std::byte> bytes) {
  if (message.goes == Goes::kToStash) {
    message.stash.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  } else if (message.goes == Goes::kToMemory &&
             message.bytes + bytes.size() <= message.memory.size()) {
    std::ranges::copy(bytes, message.memory.data() + message.bytes);
  }
  message.bytes += bytes.size();
}

std::shared_ptr<Incoming> Inbox::Receive(int tag, std::span<std::byte> memory) {
  std::shared_ptr<Incoming> message = TakeFirst(stashed_, tag);
  if (!message) message = receives_.emplace(tag, std::make_shared<Incoming>())->second;
  const std::string early = std::exchange(message->stash, {});
  *message = {.tag = tag, .goes = Goes::kToMemory, .memory = memory, .done = message->done};
  Append(*message, std::as_bytes(std::span(early)));
  return message;
}

void Inbox::Cancel(const std::shared_ptr<Incoming>& receive) {
  receive->goes = Goes::kNowhere;
  const auto [first, last] = receives_.equal_range(receive->tag);
  const auto entry = std::ranges::find(first, last, receive, &ByTag::value_type::second);
  if (entry != last) receives_.erase(entry);
}

void Inbox::DropStashed(int tag) {
  while (const std::shared_ptr<Incoming> message = TakeFirst(stashed_, tag)) {
    message->goes = Goes::kNowhere;
  }
}

bool Inbox::IsAwaited() const {
  return !receives_.empty() || (message_ && message_->goes == Goes::kToMemory);
}

std::span<std::byte> Inbox::Destination() const {
  if (body_left_ == 0 || header_.kind == FrameHeader::kNotice) return {};
  if (message_->goes != Goes::kToMemory) return {};
  if (message_->bytes + body_left_ > message_->memory.size()) return {};
  return message_->memory.subspan(message_->bytes, body_left_);
}

void Inbox::NotePlaced(size_t bytes) {
  if (bytes == 0) return;
  message_->bytes += bytes;
  body_left_ -= bytes;
  if (body_left_ == 0) EndFrame();
}

bool Inbox::Read(std::span<const std::byte> bytes) {
  const auto take = [&](size_t most) {
    const std::span<const std::byte> part = bytes.first(std::min(most, bytes.size()));
    bytes = bytes.subspan(part.size());
    return part;
  };
  while (!bytes.empty()) {
    if (header_bytes_ < sizeof(header_)) {
      const std::span<const std::byte> part = take(sizeof(header_) - header_bytes_);
      std::ranges::copy(part, reinterpret_cast<std::byte*>(&header_) + header_bytes_);
      header_bytes_ += part.size();
      if (header_bytes_ < sizeof(header_)) break;
      if (!BeginFrame()) return false;
    }
    const std::span<const std::byte> part = take(body_left_);
    if (header_.kind == FrameHeader::kNotice) {
      notice_.append(reinterpret_cast<const char*>(part.data()), part.size());
    } else {
      Append(*message_, part);
    }
    body_left_ -= part.size();
    if (body_left_ == 0) EndFrame();
  }
  return true;
}

bool Inbox::BeginFrame() {
  if (header_.bytes > kMaxFrameBytes) return false;
  if (header_.kind != FrameHeader::kNotice) {
    if (header_.kind != FrameHeader::kPart && header_.kind != FrameHeader::kLastPart) return false;
    if (!message_) message_ = TakeFirst(receives_, header_.tag);
    if (!message_) {
      const bool dropped = shared_.discarded_tags.contains(header_.tag);
      message_ = std::make_shared<Incoming>(
          Incoming{.tag = header_.tag, .goes = dropped ? Goes::kNowhere : Goes::kToStash});
      if (!dropped) stashed_.emplace(header_.tag, message_);
    }
    if (message_->tag != header_.tag || message_->bytes + header_.bytes > Request::kMaxBytes)
      return false;
  }
  body_left_ = header_.bytes;
  return true;
}

void Inbox::EndFrame() {
  header_bytes_ = 0;
  if (header_.kind == FrameHeader::kNotice) shared_.notices.push_back(std::exchange(notice_, {}));
  if (header_.kind == FrameHeader::kLastPart) std::exchange(message_, nullptr)->done = true;
}

}  // namespace rankwise::internal::sockets
