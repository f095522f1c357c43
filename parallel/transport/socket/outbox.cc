#include "parallel/transport/socket/outbox.h"

#include <algorithm>

namespace rankwise::internal::sockets {

void Outgoing::Keep() {
  if (!kept.empty()) return;
  kept.assign(reinterpret_cast<const char*>(rest.data()), rest.size());
  rest = std::as_bytes(std::span(kept));
}

std::shared_ptr<Outgoing> Outbox::Add(int tag, std::span<const std::byte> bytes) {
  return messages_.emplace_back(std::make_shared<Outgoing>(Outgoing{.tag = tag, .rest = bytes}));
}

void Outbox::AddNotice(std::string_view notice) {
  notice = notice.substr(0, kMaxFrameBytes);
  const Outgoing outgoing = {.kind = FrameHeader::kNotice,
                             .rest = std::as_bytes(std::span(notice))};
  notices_.emplace_back(std::make_shared<Outgoing>(outgoing))->Keep();
}

std::array<std::span<const std::byte>, 2> Outbox::Next() {
  if (current_ == nullptr) {
    current_ = notices_.empty() ? &messages_ : &notices_;
    const Outgoing& next = *current_->front();
    header_left_ = sizeof(header_);
    body_left_ = std::min<size_t>(next.rest.size(), kMaxFrameBytes);
    header_ = {.kind = body_left_ < next.rest.size() ? FrameHeader::kPart : next.kind,
               .tag = next.tag,
               .bytes = static_cast<uint32_t>(body_left_)};
  }
  return {std::as_bytes(std::span(&header_, 1)).last(header_left_),
          current_->front()->rest.first(body_left_)};
}

void Outbox::NoteWritten(size_t bytes) {
  const size_t of_header = std::min(bytes, header_left_);
  Outgoing& message = *current_->front();
  header_left_ -= of_header;
  body_left_ -= bytes - of_header;
  message.rest = message.rest.subspan(bytes - of_header);
  if (header_left_ > 0 || body_left_ > 0) return;
  if (message.rest.empty()) {
    message.done = true;
    current_->pop_front();
  }
  current_ = nullptr;
}

}  // namespace rankwise::internal::sockets
