#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "parallel/transport/transport.h"

// Texts of any length between the ranks of the whole job, on any transport. Start-up and shutdown
// use these, when there is no group.
namespace rankwise::internal {

// A text travels as two messages: its length, and then its bytes.
class OutgoingText {
 public:
  OutgoingText(Transport& transport, Route route, std::string_view text);
  bool Done() { return length_.Done() && body_.Done(); }

 private:
  OwnedMessage length_;
  OwnedMessage body_;
};

class IncomingText {
 public:
  IncomingText(Transport& transport, Route route);
  bool Done();
  std::string_view text() const;  // Once it is done.

 private:
  Transport& transport_;
  Route route_;
  OwnedMessage length_;
  std::optional<OwnedMessage> body_;
};

// Bruck's all-gather: in each round a rank doubles the texts that it knows, so it has 2 log₂(ranks)
// peers. No rank is done before all have begun, which makes this the job's barrier too.
class TextAllGather {
 public:
  TextAllGather(Transport& transport, int tag, std::string own);

  // Does what it can without waiting.
  bool Done();

  // Every rank's text, by rank. Call it once, when this is done.
  std::vector<std::string> TakeTexts();

 private:
  void StartRound();

  Transport& transport_;
  int tag_;
  std::vector<std::string> known_;  // This rank's first, and then those of the ranks after it.
  std::optional<OutgoingText> outgoing_;
  std::optional<IncomingText> incoming_;
};

// The blocking forms, which the caller must bound with a Deadline. `transport` is null in a job
// that has none, which is a world of one.
std::vector<std::string> AllGatherTexts(Transport* transport, std::string own);
void SendText(Transport& transport, int peer, std::string_view text);
std::string ReceiveText(Transport& transport, int peer);

}  // namespace rankwise::internal
