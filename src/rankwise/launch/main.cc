// The `rankwise` command's arguments. Each subcommand's work is in a file of its own.

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "rankwise/context/log.h"

namespace rankwise::launch {
namespace {

constexpr int kUsageError = 2;

// Each Add...Command's callback sets a non-zero exit status by throwing CLI::RuntimeError.
int Main(int argc, char** argv) {
  CLI::App app("Starts, checks and watches distributed jobs.", "rankwise");
  app.set_version_flag("--version", "rankwise " RANKWISE_VERSION);
  app.require_subcommand(1);
  try {
    app.parse(argc, argv);
    return EXIT_SUCCESS;
  } catch (const CLI::RuntimeError& outcome) {
    return outcome.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == EXIT_SUCCESS ? EXIT_SUCCESS : kUsageError;
  } catch (const Error& error) {
    internal::Log(error.what());
    return dynamic_cast<const ValueError*>(&error) != nullptr ? kUsageError : EXIT_FAILURE;
  }
}

}  // namespace
}  // namespace rankwise::launch

int main(int argc, char** argv) { return rankwise::launch::Main(argc, argv); }
