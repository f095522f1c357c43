#pragma once

#include <fmt/core.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankwise/rankwise.h"

// A scenario is a program for real processes under mpirun, with what it must print and how it must
// end. Unless it says otherwise it has four ranks, of which rank 3 is at fault, and a grace of
// 2 s.
namespace faults {

namespace rw = rankwise;

enum Setting : unsigned {
  kCpu = 1,
  kHosts = 2,  // Two pretend hosts, node1 and node2.
  kGpu = 4,    // Simulated.
  kGpuHosts = 8,
};

using Texts = std::vector<std::string>;

struct Scenario {
  std::string name;
  unsigned settings = kCpu | kHosts | kGpu;
  std::function<void()> program;
  bool succeeds = false;
  std::optional<int> status = std::nullopt;  // Where the very number matters.
  Texts caught = {};  // For each rank from 0, the type of the error that it catches, or "".
  Texts printed = {};
  Texts printed_once = {};
  Texts not_printed = {};
  std::map<std::string, std::string> variables = {};
  int ranks = 4;
  std::string wrapper = {};  // A shell command that starts mpirun, on one host, as "$@".
};

std::vector<Scenario>& Scenarios();
inline bool Register(const std::vector<Scenario>& scenarios) {
  Scenarios().insert(Scenarios().end(), scenarios.begin(), scenarios.end());
  return true;
}

inline Texts Everyone(const std::string& error) { return Texts(4, error); }
inline Texts AllButRank3(const std::string& error) { return Texts(3, error); }

void Say(const std::string& line);
void Expect(bool condition, const char* what);  // The scenario fails unless it holds.
void Sleep(double seconds);
int64_t ResidentKilobytes();
int LaunchedRank();  // Known before there is a job.

// All ranks call this. A shell stops them half a second later, for this long.
void SuspendJob(const rw::Communicator& world, int seconds);

// Runs `body`, and reports an error that it throws.
void Catching(const std::function<void()>& body);

// A running job whose world has made one collective and one exchange around the ring.
struct Stage {
  rw::Job& job;
  rw::Communicator world;
  int rank;
  bool guilty;

  static rw::Tensor Floats(int64_t count) { return rw::Tensor::From(std::vector<float>(count, 1)); }
};

// A program that runs `body` in a job, catches its error there, and returns 0 regardless.
std::function<void()> InJob(const std::function<void(const Stage&)>& body);

}  // namespace faults
