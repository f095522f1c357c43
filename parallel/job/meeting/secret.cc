#include "parallel/job/meeting/secret.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "context/launcher.h"
#include "context/log.h"
#include "context/option_text.h"
#include "context/write.h"
#include "parallel/transport/socket/handshake.h"

namespace rankwise::internal {
namespace {

[[noreturn]] void ThrowNoSecret(std::string_view why) {
  Throw<IOError>(
      "ranks on several hosts need a secret, and {}. Set {} to the same random text on all hosts",
      why, kSecretVariable);
}

// Ranks on many hosts may do this at once. A link appears whole or not at all, even over NFS.
void MakeSecretFile(const std::filesystem::path& path) {
  std::error_code ignored;  // The next step shows it.
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::string draft = path.native() + ".XXXXXX";
  const int file = mkstemp(draft.data());
  const bool made = file >= 0 && WriteAll(file, sockets::RandomText(32) + '\n') &&
                    fsync(file) == 0 && (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  if (file >= 0) {
    close(file);
    unlink(draft.c_str());
  }
  if (!made)
    ThrowNoSecret(fmt::format("{} cannot be made: {}", path.native(), std::strerror(error)));
}

}  // namespace

std::string GivenSecret() {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (SetsVariable(*entry, kSecretVariable))
      return std::string(Trimmed(std::strchr(*entry, '=') + 1));
  }
  return "";
}

std::string SecretInHome() {
  constexpr size_t kMaxBytes = 4096;
  if (Variable("HOME").empty()) ThrowNoSecret("HOME is not set");
  const std::string path = Variable("HOME") + "/.config/rankwise/secret";
  if (access(path.c_str(), F_OK) != 0) MakeSecretFile(path);
  std::ifstream file(path);
  struct stat facts{};
  if (!file || stat(path.c_str(), &facts) != 0)
    ThrowNoSecret(fmt::format("{} cannot be read: {}", path, std::strerror(errno)));
  if ((facts.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    Throw<IOError>("other users have access to {0}. Run `chmod 600 {0}`", path);
  std::string text(kMaxBytes, '\0');
  text.resize(file.read(text.data(), kMaxBytes).gcount());
  if (Trimmed(text).empty()) ThrowNoSecret(path + " is empty");
  return std::string(Trimmed(text));
}

}  // namespace rankwise::internal
