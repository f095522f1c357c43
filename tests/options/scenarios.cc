// Small programs whose output options_test.py opens. The first argument names one.

#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <map>
#include <thread>

#include "rankwise/rankwise.h"

namespace {

namespace rw = rankwise;
using Arguments = std::vector<std::string>;

constexpr char kOddName[] = "é \"q\" \\N/&amp;";

bool Has(const Arguments& arguments, const std::string& word) {
  return std::ranges::count(arguments, word) > 0;
}

// Copies each file to one with ".copy" added.
void CopyNpy(const Arguments& paths) {
  for (const std::string& path : paths) {
    const bool narrow = path.ends_with("bfloat16.npy");
    try {
      const rw::Tensor tensor =
          rw::LoadNpy(path, {.dtype = narrow ? std::optional(rw::DType::kBFloat16) : std::nullopt});
      rw::SaveNpy(path + ".copy", tensor);
    } catch (const rw::Error& error) {
      std::cout << error.what() << '\n';
    }
  }
}

void SaveOrLoadCheckpoint(const Arguments& arguments) {
  const rw::Tensor weights = rw::Range(0.0F, 6.0F, 1.0F).Reshape({2, 3});
  std::array<int64_t, 1> step = {7};
  std::array halves = {rw::BFloat16(1.5F)};
  const std::string& path = arguments[1];
  if (arguments[0] == "save") {
    rw::SaveCheckpoint(path, {{kOddName, weights}, {"step", step}, {"a half", halves}});
  } else if (arguments[0] == "save-large") {
    rw::SaveCheckpoint(path, {{"large", rw::Range(0, 100'000, 1)}});
  } else if (arguments[0] == "save-empty") {
    const std::vector<int64_t> no_steps;
    rw::SaveCheckpoint(path, {{kOddName, weights},
                              {"step", step},
                              {"a half", halves},
                              {"no steps", no_steps},
                              {"z", no_steps},
                              {"none", rw::ConstTensorView()}});
  } else {
    rw::LoadCheckpoint(path, {{kOddName, weights}, {"step", step}, {"a half", halves}});
    rw::Print(weights, step, halves);
  }
}

void PrintMuch(const Arguments& /*arguments*/) {
  const rw::Job job;
  for (int i = 0; i < 100; ++i) rw::Print(kOddName, i, std::string(600, 'a' + job.rank()), "\nend");
}

void PrintKinds(const Arguments& /*arguments*/) {
  rw::Print("{}%s", true, 'x', int8_t{-3}, 0.1F, 0.1, UINT64_MAX, rw::Float16(0.5F));
  rw::Print(std::vector{1.5, -0.0}, rw::Tensor::From({7}).Reshape({}), rw::Range(0, 0, 1));
  rw::Print("grid", rw::Range(0, 8, 1).Reshape({2, 2, 2}));
  rw::Print(rw::Range(0, 2000, 1));
  rw::Print();
}

// Steps on a mesh. In each, a rank sums its reversed range with those of the "tp" axis and then of
// the other.
void Train(const Arguments& arguments) {
  if (Has(arguments, "graph")) rw::SetContext({.mode = rw::Mode::kGraph});
  rw::Job job;
  const int rank = job.rank();
  if (Has(arguments, "late-switch")) rw::SetContext({.enable_profiling = true});
  const rw::Mesh mesh = job.NewMesh({{kOddName, -1}, {"tp", job.size() % 2 == 0 ? 2 : 1}});
  const rw::Tensor input = rw::Tensor::Zeros({2, 3}, rw::DType::kInt32);
  rw::Step step(kOddName, [&](rw::Stream stream) {
    const rw::TraceRange range("forward\n\xff", stream);
    const rw::Tensor flipped = rw::ReverseV2(input, {1}, {.stream = stream});
    mesh["tp"].AllReduce(flipped, {.stream = stream});
    mesh[kOddName].AllReduceAsync(flipped, {.stream = stream}).Wait();
    rw::Dump("sum", flipped, stream);
    if (Has(arguments, "print")) rw::Print(stream, "sum", flipped.Reshape({6}));
  });
  rw::Step other("other",
                 [&](rw::Stream stream) {
                   mesh["tp"].AllReduce(input, {.op = rw::ReduceOp::kMax, .stream = stream});
                 },
                 {.warmup = 0});
  for (int i = 0; i < 4; ++i) {
    rw::Copy(std::array{rank, i, 2, 3, 4, 5}, input);
    if (Has(arguments, "delay=" + std::to_string(rank))) {
      std::this_thread::sleep_for(std::chrono::milliseconds(150));
    }
    step();
  }
  rw::Synchronize();
  if (Has(arguments,
          "diverge")) {  // Both ranks have captured both steps, and replay different ones.
    other();
    rank == 0 ? step() : other();
    rw::Synchronize();
  }
  if (Has(arguments, "stall")) {
    mesh["tp"].set_timeout(rw::Seconds(1));
    if (rank == 1) std::this_thread::sleep_for(std::chrono::seconds(30));
    step();
    rw::Synchronize();
  }
  if (Has(arguments, "kill") && rank == 1) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    std::raise(SIGKILL);
  }
  if (Has(arguments, "throw") && rank == 1) throw std::runtime_error("planted");
  job.world().Barrier();
}

// Rank 0 is late to hand on a value.
void Pipeline(const Arguments& /*arguments*/) {
  const rw::Job job;
  std::vector<float> values(100'000);
  job.world().Barrier();
  if (job.rank() == 1) return job.world().Recv(values, {.peer = 0});
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  job.world().Send(values, {.peer = 1});
}

// A step in graph mode with no Job. It fills that many slices of a tensor, and then reads them all.
void Slices(const Arguments& arguments) {
  rw::SetContext({.mode = rw::Mode::kGraph});
  const int count = std::stoi(arguments[0]);
  const rw::Tensor from = rw::Range(0, count, 1);
  const rw::Tensor to = rw::Range(0, count, 1);
  rw::Step step("slices",
                [&](rw::Stream stream) {
                  // Each call overwrites all but the first element of what the one before wrote.
                  for (int i = 0; i < count; ++i) {
                    rw::ReverseV2(from.Slice(i, count), {0}, to.Slice(i, count),
                                  {.stream = stream});
                    rw::ReverseV2(to.Slice(count - 1, count), {0}, {.stream = stream});
                  }
                  rw::ReverseV2(to, {0}, {.stream = stream});
                },
                {.warmup = 0});
  step();
}

// A large op and many ranges, in a process where no thread's stack fits.
void WithoutThreads(const Arguments& /*arguments*/) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{1} << 60);
  pthread_setattr_default_np(&attributes);
  for (int i = 0; i < 5000; ++i) const rw::TraceRange range(std::to_string(i));
  rw::Print(rw::ReverseV2(rw::Range(0, 4'000'000, 1), {0}));
}

// Many ranges with no Job, and a forked child that makes more.
void Flood(const Arguments& arguments) {
  for (int i = 0, count = std::stoi(arguments[0]); i < count; ++i)
    const rw::TraceRange range(std::to_string(i));
  if (fork() == 0) {
    {
      const rw::TraceRange range("child");
    }
    std::exit(0);
  }
  wait(nullptr);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << "peak KiB " << usage.ru_maxrss << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(const Arguments&)> scenarios = {
      {"checkpoint", SaveOrLoadCheckpoint},
      {"copy-npy", CopyNpy},
      {"flood", Flood},
      {"pipeline", Pipeline},
      {"print-kinds", PrintKinds},
      {"print-much", PrintMuch},
      {"slices", Slices},
      {"train", Train},
      {"without-threads", WithoutThreads}};
  try {
    scenarios.at(argv[1])({argv + 2, argv + argc});
  } catch (const std::exception& error) {
    const bool is_io = dynamic_cast<const rw::IOError*>(&error) != nullptr;
    std::cerr << (is_io ? "IOError: " : "error: ") + std::string(error.what()) + '\n';
    return 1;
  }
}
