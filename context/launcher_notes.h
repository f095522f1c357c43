#pragma once

#include <string>
#include <string_view>

// What a rank tells `rankwise run`, which cannot see from exit statuses alone who failed first.
namespace rankwise::internal {

enum class Note : char {
  kJoined = 'j',
  kLeft = 'l',
  kFailed = 'f',
  kPeerFailed = 'p',  // This rank fails because another has.
  kTold = 't',        // The program has been told of a failure. The text is its grace, in seconds.
  kRecovered = 'r',   // The program has destroyed every group that had failed.
};

// Holds the NotePipeAddress() of a pipe that takes one line per note: its letter, then its text.
inline constexpr const char* kNotePipeVariable = "RW_NOTE_PIPE";

// It also works from behind a script that closes inherited descriptors.
std::string NotePipeAddress(int descriptor);

// Sends the start of the first line of `text`. Never blocks; does nothing under other launchers.
void TellLauncher(Note note, std::string_view text = "");

}  // namespace rankwise::internal
