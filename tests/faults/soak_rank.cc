// One rank of scripts/soak: random collectives on random groups, each result checked, until rank
// CULPRIT commits FAULT at STEP. With the fault "none" it only ends there. With "suspend" all ranks
// are stopped there for longer than their timeout, and then go on for a while. Rank SAVER, unless
// that is -1, takes 5 s to save once it is told of the fault.
//
//   soak_rank SEED STEP FAULT CULPRIT SAVER

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "runtime/backoff.h"
#include "tests/faults/scenario.h"

namespace faults {
namespace {

// The clock is the machine's, so all ranks' times compare.
void Stamp(const std::string& event) {
  Say(fmt::format("@{:.3f} rank {} {}",
                  rw::Seconds(rw::internal::Clock::now().time_since_epoch()).count(),
                  LaunchedRank(), event));
}

class Soak {
 public:
  Soak(rw::Job& job, uint64_t seed) : shared_(seed), own_(seed + job.rank() + 1) {
    std::vector<int> reversed = job.world().group().ranks();
    std::ranges::reverse(reversed);
    groups_ = {job.world(), job.NewGroup("reversed", reversed)};
    for (const rw::Communicator& group : groups_) group.AllReduce(Stage::Floats(1));
    job.world().Synchronize();
  }

  void SetTimeout(rw::Seconds timeout) const {
    for (const rw::Communicator& group : groups_) group.set_timeout(timeout);
  }

  // Returns false if this rank is to leave.
  bool Step(const std::string& fault) {
    const uint64_t choice = shared_();
    const bool swaps = fault == "order";
    if (own_() % 4096 == 0) std::this_thread::sleep_for(std::chrono::microseconds(own_() % 2000));
    if (!fault.empty()) Stamp("commits " + fault);
    if (fault == "leave") return false;
    if (fault == "throw") throw std::logic_error("planted");
    if (fault == "exit") std::exit(3);
    if (fault == "sleep") Sleep(100);
    for (int i = 0; i < 15 && fault == "suspend"; ++i) Sleep(0.1);  // The others are waiting.
    if (fault == "kill" || fault == "freeze") {  // Somewhere in the following calls.
      std::thread([=, delay = own_() % 2000] {
        std::this_thread::sleep_for(std::chrono::microseconds(delay));
        std::raise(fault == "kill" ? SIGKILL : SIGSTOP);
      }).detach();
    }
    Call(groups_[(choice + (swaps ? 1 : 0)) % 2], choice >> 1, fault);
    return true;
  }

 private:
  void Call(const rw::Communicator& group, uint64_t choice, const std::string& fault) {
    const int64_t count =
        (choice % 64 == 0 ? 20'000 : 1) + (choice >> 8) % 13 + (fault == "count" ? 1 : 0);
    const auto base = static_cast<int>(choice >> 16 & 0xff);
    const rw::Tensor data = rw::Tensor::From(std::vector(count, base + group.rank()));
    const rw::TensorView view(data.data(), fault == "dtype" ? rw::DType::kUInt32 : data.dtype(),
                              data.shape(), data.location());
    int expected = base + group.size() - 1;
    if (((choice >> 24) % 2 == 0) != (fault == "kind")) {
      const rw::ReduceOp op = fault == "argument" ? rw::ReduceOp::kMin : rw::ReduceOp::kMax;
      (choice >> 25) % 8 == 0 ? group.AllReduceAsync(view, {.op = op}).Wait()
                              : group.AllReduce(view, {.op = op});
    } else {
      const auto root = static_cast<int>((choice >> 32) % group.size());
      group.Broadcast(view, {.root = (root + (fault == "argument" ? 1 : 0)) % group.size()});
      expected = base + root;
    }
    if (data.ToVector<int>() != std::vector(count, expected)) Say("WRONG result");
  }

  std::mt19937_64 shared_;
  std::mt19937_64 own_;
  std::vector<rw::Communicator> groups_;
};

}  // namespace
}  // namespace faults

int main(int argc, char** argv) {
  using namespace faults;  // NOLINT(google-build-using-namespace)
  if (argc != 6) return 2;
  const int64_t step = std::stoll(argv[2]);
  const std::string fault = argv[3];
  rw::Job job;
  Catching([&] {
    Soak soak(job, std::stoull(argv[1]));
    if (fault == "sleep" || fault == "freeze" || fault == "order" || fault == "suspend")
      soak.SetTimeout(rw::Seconds(4));
    const int64_t end = fault == "none" ? step : fault == "suspend" ? step + 100 : INT64_MAX;
    const bool guilty = job.rank() == std::stoi(argv[4]);
    try {
      for (int64_t i = 0; i < end; ++i) {
        if (fault == "suspend" && i == step) SuspendJob(job.world(), 6);
        if (!soak.Step(guilty && i == step ? fault : "")) return;
        if (fault == "none" && (i == step / 10 || i == step - 1))
          Stamp(fmt::format("holds {} KiB", ResidentKilobytes()));
      }
    } catch (const rw::Error&) {
      Stamp("is told");
      if (job.rank() == std::stoi(argv[5])) {
        Stamp("begins to save");
        Sleep(5);
        Stamp("has saved");
      }
      throw;
    }
  });
}
