#include "tests/faults/scenario.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <thread>

namespace faults {

std::vector<Scenario>& Scenarios() {
  static std::vector<Scenario> scenarios;
  return scenarios;
}

void Say(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void Expect(bool condition, const char* what) {
  if (!condition) Say(fmt::format("WRONG: {}", what));
}

void Sleep(double seconds) { std::this_thread::sleep_for(rw::Seconds(seconds)); }

int LaunchedRank() {
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(variable)) return std::stoi(rank);
  }
  return 0;
}

int64_t ResidentKilobytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE) / 1024;
}

void SuspendJob(const rw::Communicator& world, int seconds) {
  const std::vector<pid_t> pids = rw::AllGatherValues(world, getpid());
  const std::string script = fmt::format("(sleep 0.5; kill -STOP {0}; sleep {1}; kill -CONT {0}) &",
                                         fmt::join(pids, " "), seconds);
  if (world.rank() == 0) Expect(std::system(script.c_str()) == 0, "the shell starts");
}

void Catching(const std::function<void()>& body) {
  const auto report = [](const char* type, const rw::Error& error) {
    Say(fmt::format("rank {} caught {}: {}", LaunchedRank(), type, error.what()));
  };
  try {
    body();
  } catch (const rw::MismatchError& error) {
    report("MismatchError", error);
  } catch (const rw::TimeoutError& error) {
    report("TimeoutError", error);
  } catch (const rw::PeerError& error) {
    report("PeerError", error);
  } catch (const rw::RuntimeError& error) {
    report("RuntimeError", error);
  } catch (const rw::ValueError& error) {
    report("ValueError", error);
  }
}

std::function<void()> InJob(const std::function<void(const Stage&)>& body) {
  return [body] {
    rw::Job job;
    const Stage stage = {job, job.world(), job.rank(), job.rank() == 3};
    // NCCL connects at first use, which would block the host inside it.
    const rw::Tensor warm = Stage::Floats(1);
    stage.world.AllReduce(warm);
    const int next = (job.rank() + 1) % job.size();
    const int previous = (job.rank() + job.size() - 1) % job.size();
    stage.world.SendRecv(warm, warm, {.from = previous, .to = next});
    stage.world.SendRecv(warm, warm, {.from = next, .to = previous});
    stage.world.Synchronize();
    stage.world.Barrier();
    Catching([&] {
      body(stage);
      stage.world.Synchronize();
    });
  };
}

}  // namespace faults
