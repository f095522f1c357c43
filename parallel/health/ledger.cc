#include "parallel/health/ledger.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "context/option_text.h"

namespace rankwise::internal {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLabel = "rankwise-ledger";
constexpr uint64_t kFormat = 0x52414e4b57490002;  // Changes with the layout of Pages.

// Processes come and go while /proc is read, so errors only shorten the list.
std::vector<int> NumberedEntries(const fs::path& folder) {
  std::vector<int> numbers;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (const auto number = ParseInteger(entry->path().filename().native())) {
      numbers.push_back(static_cast<int>(*number));
    }
  }
  return numbers;
}

}  // namespace

Clock::time_point CoarseNow() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return Clock::time_point(std::chrono::seconds(now.tv_sec) +
                           std::chrono::nanoseconds(now.tv_nsec));
}

Ledger::Ledger(const Identity& identity) : memory_(SharedMemory::Create(kLabel, sizeof(Pages))) {
  void* start = memory_ ? memory_->data() : nullptr;
  if (!memory_) {  // Then only this rank's own monitor can tell what it is doing.
    size_t bytes = sizeof(Pages) + alignof(Pages);
    private_memory_.reset(static_cast<std::byte*>(start = std::calloc(1, bytes)));
    if (start == nullptr) throw std::bad_alloc();
    std::align(alignof(Pages), sizeof(Pages), start, bytes);
  }
  pages_ = static_cast<Pages*>(start);
  set_identity(identity);
  pages_->format = kFormat;
}

Ledger::Ledger(std::unique_ptr<SharedMemory> memory)
    : memory_(std::move(memory)), pages_(reinterpret_cast<Pages*>(memory_->data())) {}

std::unique_ptr<Ledger> Ledger::Open(const SharedMemory::Address& address) {
  std::unique_ptr<SharedMemory> memory =
      SharedMemory::Open(address, {0, sizeof(Pages)}, SharedMemory::Access::kRead);
  if (!memory) return nullptr;
  std::unique_ptr<Ledger> ledger(new Ledger(std::move(memory)));
  return ledger->pages_->format == kFormat ? std::move(ledger) : nullptr;
}

std::vector<std::unique_ptr<Ledger>> Ledger::FindAll() {
  std::vector<std::unique_ptr<Ledger>> ledgers;
  for (const int pid : NumberedEntries("/proc")) {
    const fs::path folder = fmt::format("/proc/{}/fd", pid);
    for (const int descriptor : NumberedEntries(folder)) {
      const fs::path link = folder / std::to_string(descriptor);
      std::error_code error;
      struct stat status{};
      if (!fs::read_symlink(link, error).native().starts_with(fmt::format("/memfd:{}", kLabel)) ||
          stat(link.c_str(), &status) != 0) {
        continue;
      }
      std::unique_ptr<Ledger> ledger = Open({pid, descriptor, status.st_ino});
      // A forked child holds its parent's too.
      if (ledger && ledger->identity().pid == pid) ledgers.push_back(std::move(ledger));
    }
  }
  return ledgers;
}

SharedMemory::Address Ledger::address() const {
  return memory_ ? memory_->address() : SharedMemory::Address{};
}

void Ledger::Hide() {
  if (memory_) memory_->Hide();
}

bool Ledger::ProcessIsGone() const { return kill(identity().pid, 0) != 0 && errno == ESRCH; }

ProcessState Ledger::process_state() const {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", identity().pid)), line);
  const size_t name_end = line.rfind(") ");
  if (name_end == std::string::npos) {
    return ProcessIsGone() ? ProcessState::kDead : ProcessState::kAlive;
  }
  const char state = line[name_end + 2];
  if (state == 'T' || state == 't') return ProcessState::kStopped;
  return state == 'Z' || state == 'X' ? ProcessState::kDead : ProcessState::kAlive;
}

std::optional<Ledger::Activity> Ledger::ActivityAt(int index) const {
  const Slot& slot = pages_->slots[index];
  const std::optional<GroupEntry> group = slot.group.Read();
  const std::optional<CallEntry> call = slot.call.Read();
  if (!group || !call) return std::nullopt;
  return Activity{.group_id = group->id,
                  .group = {group->name, strnlen(group->name, sizeof(group->name))},
                  .call = *call,
                  .in_progress = call->serial > slot.ended_serial,
                  .awaited = slot.awaited};
}

std::optional<Ledger::Activity> Ledger::ActivityIn(uint64_t group_id) const {
  for (int index = 0; index < pages_->slots_used; ++index) {
    std::optional<Activity> activity = ActivityAt(index);
    if (activity && activity->group_id == group_id) return activity;
  }
  return std::nullopt;
}

std::optional<Ledger::Activity> Ledger::CurrentActivity() const {
  std::optional<Activity> current = ActivityAt(pages_->latest);
  for (int index = 0; index < pages_->slots_used; ++index) {
    std::optional<Activity> other = ActivityAt(index);
    if (!other || !other->in_progress) continue;
    if (!current || !current->in_progress || other->call.started < current->call.started) {
      current = std::move(other);
    }
  }
  return current && current->call.serial > 0 ? current : std::nullopt;
}

std::optional<Ledger::Activity> Ledger::GpuActivity() const {
  for (int index = 0; index < pages_->slots_used; ++index) {
    const std::optional<CallEntry> call = pages_->slots[index].device_call.Read();
    const std::optional<Activity> latest =
        call && call->serial > 0 ? ActivityAt(index) : std::nullopt;
    if (latest) return Activity{latest->group_id, latest->group, *call, /*in_progress=*/true, -1};
  }
  return std::nullopt;
}

Ledger::Slot& Ledger::TakeSlot(uint64_t group_id, const std::string& name) {
  if (free_slots_.empty()) free_slots_.push_back(pages_->slots_used++);
  Slot& slot = pages_->slots[free_slots_.back()];
  free_slots_.pop_back();
  GroupEntry group = {.id = group_id};
  name.copy(group.name, sizeof(group.name));
  slot.call.Write({});
  slot.ended_serial = 0;
  slot.awaited = -1;
  slot.group.Write(group);
  return slot;
}

}  // namespace rankwise::internal
