#include "launch/rank_state.h"

#include <cstdlib>
#include <utility>

#include "runtime/running_time.h"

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
      left_at.reset();
    }
    if (note == Note::kJoined || note == Note::kRecovered) {
      trouble.reset();
      cause.clear();
    } else if (note == Note::kLeft) {
      in_job = false;
      left_at = internal::RunningTime();
    } else if (note == Note::kTold) {
      grace_ends_at = internal::RunningTime() + Seconds(std::strtod(line.c_str() + 1, nullptr));
    } else if (!trouble) {
      trouble = note;
      cause = line.substr(1, line.size() - 2);
    }
  }
}

}  // namespace rankwise::launch
