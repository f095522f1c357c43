// A job for the command's tests: scripted_rank ACTION RANK [GROUP]
// All ranks reduce in a group, then RANK does ACTION while the others reduce again. If that
// fails, rank 0 takes $SAVE_SECONDS to save.

#include <mpi.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "rankwise/rankwise.h"

namespace {

void Act(const std::string& action) {
  if (action == "throw") throw std::logic_error("bad batch");
  if (action == "kill") raise(SIGKILL);
  if (action == "exit") std::exit(7);
  if (action == "vanish") _exit(0);
  if (action == "stall") std::this_thread::sleep_for(std::chrono::minutes(5));
}

void Train(const std::string& action, int actor, const std::string& group_name) {
  rankwise::Job job;
  std::vector<int> everyone(job.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  const rankwise::Communicator group = job.NewGroup(group_name, everyone);
  std::vector<float> values(8, 1);
  group.AllReduce(values);
  std::printf("rank %d: sum %g, device %d, process %d\n", job.rank(), values[0],
              job.devices().placement(job.rank()).device_id, getpid());
  if (job.rank() == actor) Act(action);
  if (job.rank() == actor && action == "disagree") values.pop_back();
  try {
    group.AllReduce(values);
  } catch (const rankwise::Error&) {
    if (const char* seconds = std::getenv("SAVE_SECONDS"); seconds != nullptr && job.rank() == 0) {
      std::this_thread::sleep_for(std::chrono::seconds(std::stoi(seconds)));
      std::puts("rank 0 has saved");
    }
    throw;
  }
}

// With no Job, one rank leaves while the others need it.
void SkipFinalize(int actor) {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank != actor) MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace

int main(int argc, char** argv) {
  if (argv[1] == std::string("plain-mpi")) {
    SkipFinalize(std::stoi(argv[2]));
    return 0;
  }
  try {
    Train(argv[1], std::stoi(argv[2]), argc > 3 ? argv[3] : "dp");
  } catch (const rankwise::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  } catch (const std::logic_error& error) {
    // Long enough for its peers to be gone first.
    std::this_thread::sleep_for(std::chrono::milliseconds(700));
    std::fprintf(stderr, "%s\n", error.what());
    return 5;
  }
}
