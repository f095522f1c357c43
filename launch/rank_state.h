#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "context/launcher_notes.h"
#include "rankwise/context/option_value.h"

namespace rankwise::launch {

// What is known of one rank's program, from its notes and its end.
struct RankState {
  // Takes the next bytes of the note pipe.
  void ReadNotes(std::string_view bytes);
  // Whether it has ended, and badly.
  bool Failed() const { return wait_status && (*wait_status != 0 || in_job); }

  std::optional<int> wait_status;
  bool in_job = false;
  std::optional<internal::Note> trouble;  // Its latest Job's first note of failure,
  std::string cause;                      // and that note's text.
  // These two are by RunningTime().
  std::optional<Seconds> left_at;  // When it began to leave its latest Job.
  Seconds grace_ends_at{};         // If it has been told of a failure.
  std::string unfinished_note;
};

}  // namespace rankwise::launch
