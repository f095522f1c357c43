#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "rankwise/context/context.h"

// What the floors below need from the context beyond its public interface.
namespace rankwise::internal {

inline constexpr std::string_view kAutoTarget = "auto";
inline constexpr std::string_view kCpuTarget = "CPU";
inline constexpr std::string_view kGpuTarget = "GPU";
inline constexpr std::string_view kAscendTarget = "Ascend";

inline constexpr std::string_view kMpiTransport = "mpi";
inline constexpr std::string_view kSocketTransport = "sockets";

// Changes whenever an option does, so that hot paths can cache what they derive from the context.
uint64_t ContextVersion();

// The device_id, if code or the environment has set it.
std::optional<int> ChosenDeviceId();

// The next value of the process's generator, which restarts whenever `seed` is set.
uint64_t DrawSeed();

// The seed of whatever must be alike on all ranks, and is given none. Each rank proposes one, and
// all set that of rank 0. If the context's seed is set afterwards, JobSeed() follows that instead.
uint64_t ProposeJobSeed();
void SetJobSeed(uint64_t seed);
uint64_t JobSeed();

// While this lives, an option keeps its value: a change throws an error that gives `reason`.
class OptionPin {
 public:
  OptionPin(std::string name, std::string reason);
  ~OptionPin();
  OptionPin(const OptionPin&) = delete;
  OptionPin& operator=(const OptionPin&) = delete;

  const std::string& name() const { return name_; }
  const std::string& reason() const { return reason_; }

 private:
  std::string name_;
  std::string reason_;
};

}  // namespace rankwise::internal
