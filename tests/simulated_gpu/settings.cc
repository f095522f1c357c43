#include "tests/simulated_gpu/settings.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nccl.h>
#include <sys/utsname.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <random>
#include <sstream>

#include "tests/simulated_gpu/engine.h"

namespace simulated_gpu {
namespace {

std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream >> std::ws, part, separator);) parts.push_back(part);
  return parts;
}

std::optional<int64_t> ParseNumber(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < 0) return std::nullopt;
  return value;
}

int64_t Number(const std::string& text) {
  const std::optional<int64_t> value = ParseNumber(text);
  if (!value) Die("a setting holds \"{}\" in place of a number", text);
  return *value;
}

std::string Choice(const char* name, std::initializer_list<std::string_view> choices) {
  std::string value = Variable(name, *choices.begin());
  if (std::ranges::count(choices, value) == 0) {
    Die("{} must be one of {}, not \"{}\"", name, fmt::join(choices, ", "), value);
  }
  return value;
}

std::string UuidDigits(std::string text) {
  if (text.starts_with("GPU-")) text.erase(0, 4);
  std::erase(text, '-');
  return text;
}

// A UUID stands for itself. Any other text seeds one.
std::array<uint8_t, 16> MakeUuid(const std::string& text) {
  const std::string digits = UuidDigits(text);
  const bool literal = digits.size() == 32 && std::ranges::all_of(digits, ::isxdigit);
  std::mt19937_64 random(std::hash<std::string>()(text));
  std::array<uint8_t, 16> uuid = {};
  for (size_t i = 0; i < uuid.size(); ++i) {
    uuid[i] = literal ? std::stoi(digits.substr(2 * i, 2), nullptr, 16) : random();
  }
  return uuid;
}

std::vector<Gpu> InstalledGpus() {
  const std::vector<std::string> uuids = Split(Variable("SIMULATED_GPU_UUIDS"), ',');
  std::vector<Gpu> gpus(
      Number(Variable("SIMULATED_GPU_COUNT", std::to_string(uuids.empty() ? 8 : uuids.size()))));
  for (int slot = 0; slot < std::ssize(gpus); ++slot) {
    gpus[slot] = {
        slot,
        MakeUuid(slot < std::ssize(uuids) ? uuids[slot] : fmt::format("{}/{}", HostName(), slot))};
  }
  return gpus;
}

// Each entry is an index or the start of a UUID. The first invalid one ends the list.
std::vector<Gpu> VisibleGpus(const std::vector<Gpu>& installed) {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return installed;
  std::vector<Gpu> visible;
  for (const std::string& entry : Split(list, ',')) {
    const auto named = [&](const Gpu& gpu) {
      if (!entry.starts_with("GPU-")) return ParseNumber(entry) == gpu.slot;
      return fmt::format("{:02x}", fmt::join(gpu.uuid, "")).starts_with(UuidDigits(entry));
    };
    if (std::ranges::count_if(installed, named) != 1) break;
    visible.push_back(*std::ranges::find_if(installed, named));
  }
  return visible;
}

int64_t WorldRank() { return Number(Variable("OMPI_COMM_WORLD_RANK", "0")); }

int Version(const char* name, int fallback) {
  return static_cast<int>(Number(Variable(name, std::to_string(fallback))));
}

Settings ReadSettings() {
  Settings settings{
      .gpus = VisibleGpus(InstalledGpus()),
      .installed_gpus = static_cast<int>(InstalledGpus().size()),
      .driver_version = Version("SIMULATED_GPU_DRIVER_VERSION", CUDART_VERSION),
      .nccl_version = Version("SIMULATED_GPU_NCCL_VERSION", NCCL_VERSION_CODE),
      .major = std::stoi(Choice("SIMULATED_GPU_MAJOR", {"8", "9"})),
      .fabric = Choice("SIMULATED_GPU_FABRIC", {"0", "1"}) == "1",
      .exclusive = Choice("SIMULATED_GPU_EXCLUSIVE", {"0", "1"}) == "1",
      .allow_several = Choice("SIMULATED_GPU_ALLOW_SEVERAL", {"0", "1"}) == "1",
      .allow_host_access = Choice("SIMULATED_GPU_ALLOW_HOST_ACCESS", {"0", "1"}) == "1",
      .memory_bytes = Number(Variable("SIMULATED_GPU_MEMORY_MB", "16384")) << 20,
      .max_delay_us = Number(Variable("SIMULATED_GPU_DELAY_US", "300")),
      .nccl_delay_us = Number(Variable("SIMULATED_GPU_NCCL_DELAY_US", "0")),
      .seed =
          static_cast<uint64_t>(Number(Variable("SIMULATED_GPU_SEED", "1"))) * 4096 + WorldRank(),
      .mismatch = Choice("SIMULATED_GPU_MISMATCH", {"auto", "hang", "corrupt"})};
  if (settings.gpus.empty()) settings.driver_error = cudaErrorNoDevice;
  const std::string driver =
      Choice("SIMULATED_GPU_DRIVER", {"ok", "none", "stub", "old", "broken"});
  if (driver == "none" || driver == "old") settings.driver_error = cudaErrorInsufficientDriver;
  if (driver == "stub") settings.driver_error = cudaErrorStubLibrary;
  if (driver == "broken") settings.driver_error = cudaErrorSystemDriverMismatch;
  if (driver == "none" || driver == "stub") settings.driver_version = 0;
  if (driver == "old") settings.driver_version = 11000;
  return settings;
}

struct Failure {
  std::string call;
  int64_t calls_left = 1;
  bool lasting = false;
  std::string outcome;
};

// CALL[:NTH[+][:CODE|hang|async]][@RANK], separated by commas.
std::vector<Failure> ParseFailures(const std::string& rules) {
  std::vector<Failure> failures;
  for (const std::string& rule : Split(rules, ',')) {
    const size_t at = rule.find('@');
    std::vector<std::string> fields = Split(rule.substr(0, at), ':');
    fields.resize(3);
    if (fields[0] != "cudaLaunchKernelEx" && dlsym(RTLD_DEFAULT, fields[0].c_str()) == nullptr) {
      Die("\"{}\" cannot fail: no such call is simulated", fields[0]);
    }
    if (at != std::string::npos && Number(rule.substr(at + 1)) != WorldRank()) continue;
    const bool lasting = fields[1].ends_with('+');
    if (lasting) fields[1].pop_back();
    failures.push_back({fields[0], fields[1].empty() ? 1 : Number(fields[1]), lasting, fields[2]});
  }
  return failures;
}

std::vector<Failure>& Failures() {
  static auto& failures = *new std::vector(ParseFailures(Variable("SIMULATED_GPU_FAIL")));
  return failures;
}

}  // namespace

const Settings& TheSettings() {
  static const Settings& settings = *new Settings(ReadSettings());
  return settings;
}

std::string Variable(const char* name, std::string_view fallback) {
  const char* value = std::getenv(name);
  return std::string(value == nullptr || *value == '\0' ? fallback : value);
}

std::string HostName() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

int InjectedFailure(std::string_view call, int default_code) {
  std::optional<std::string> outcome;
  for (Failure& failure : Failures()) {
    if (failure.call != call) continue;
    const int64_t left = --failure.calls_left;
    if (left == 0 || (left < 0 && failure.lasting)) outcome = failure.outcome;
  }
  if (!outcome) return 0;
  if (outcome == "hang") Await([] { return false; });
  if (outcome == "async") return kAsyncFailure;
  return outcome->empty() ? default_code : static_cast<int>(Number(*outcome));
}

void SetFailures(std::string_view rules) {
  const std::lock_guard lock(TheLock());
  Failures() = ParseFailures(std::string(rules));
}

}  // namespace simulated_gpu
