#pragma once

#include <string>

// The secret of a job whose launcher cannot pass one between hosts.
namespace rankwise::internal {

// RANKWISE_SECRET, or nothing.
std::string GivenSecret();

// The text of ~/.config/rankwise/secret, which the first caller makes. It throws if the file cannot
// be made, or if other users could read it.
std::string SecretInHome();

}  // namespace rankwise::internal
