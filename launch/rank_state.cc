#include "launch/rank_state.h"

#include <utility>

namespace rankwise::launch {

void RankState::ReadNotes(std::string_view bytes) {
  using internal::Note;
  for (const char byte : bytes) {
    unfinished_note += byte;
    if (byte != '\n') continue;
    const std::string line = std::exchange(unfinished_note, "");
    const auto note = static_cast<Note>(line.front());
    if (note == Note::kJoined) {
      in_job = true;
      trouble.reset();
      cause.clear();
    } else if (note == Note::kLeft) {
      in_job = false;
    } else if (!trouble) {
      trouble = note;
      cause = line.substr(1, line.size() - 2);
    }
  }
}

}  // namespace rankwise::launch
