#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <random>

#include "parallel/transport/socket/inbox.h"
#include "parallel/transport/socket/outbox.h"

namespace rankwise::internal::sockets {
namespace {

// Moves up to `most` bytes, as one write and one read of a socket would.
bool Carry(Outbox& outbox, Inbox& inbox, size_t most) {
  if (outbox.empty()) return true;
  std::vector<std::byte> wire;
  for (const std::span<const std::byte> part : outbox.Next())
    wire.insert(wire.end(), part.begin(), part.begin() + std::min(part.size(), most - wire.size()));
  outbox.NoteWritten(wire.size());
  const size_t placed = std::min(inbox.Destination().size(), wire.size());
  std::copy_n(wire.begin(), placed, inbox.Destination().begin());
  inbox.NotePlaced(placed);
  return inbox.Read(std::span(wire).subspan(placed));
}

TEST(Frames, CarryAnyMessagesInOrderHoweverTheyAreCutAndWheneverTheirReceivesCome) {
  EXPECT_TRUE(rc::check([](uint32_t seed) {
    struct Message {
      int tag;
      std::vector<std::byte> sent;
      std::vector<std::byte> received;
      std::shared_ptr<Incoming> receive;
    };
    std::mt19937 random(seed);
    const size_t sizes[] = {0, 1, 13, 5000, kMaxFrameBytes, kMaxFrameBytes + 1};
    Inbox::Shared shared;
    Inbox inbox(shared);
    Outbox outbox;
    std::vector<Message> messages(6);
    for (Message& message : messages) {
      message.tag = static_cast<int>(random() % 2);
      message.sent.resize(sizes[random() % 9 % 6]);
      for (size_t i = 0; i < message.sent.size(); i += 1 + i / 64)
        message.sent[i] = static_cast<std::byte>(random());
      message.received.resize(message.sent.size());
      const std::shared_ptr<Outgoing> send = outbox.Add(message.tag, message.sent);
      if (random() % 4 == 0) send->Keep();
    }
    std::vector<std::string> notices;
    for (size_t posted = 0; posted < messages.size() || !outbox.empty();) {
      if (posted < messages.size() && random() % 4 == 0) {
        Message& message = messages[posted++];
        message.receive = inbox.Receive(message.tag, message.received);
      }
      if (random() % 8 == 0) outbox.AddNotice(notices.emplace_back(random() % 20, 'n'));
      RC_ASSERT(
          Carry(outbox, inbox, random() % 2 == 0 ? 1 + random() % 16 : 1 + random() % 900000));
    }
    for (const Message& message : messages)
      RC_ASSERT(message.receive->done && message.received == message.sent);
    RC_ASSERT(shared.notices == notices);
  }));
}

TEST(Frames, AreRefusedIfTooLongOrOfNoKnownKind) {
  for (const FrameHeader header : {FrameHeader{FrameHeader::kLastPart, 0, kMaxFrameBytes + 1},
                                   {FrameHeader::kNotice, 0, UINT32_MAX},
                                   {0, 0, 0}}) {
    Inbox::Shared shared;
    EXPECT_FALSE(Inbox(shared).Read(std::as_bytes(std::span(&header, 1))));
  }
}

}  // namespace
}  // namespace rankwise::internal::sockets
