#include "parallel/job/group_maker.h"

#include <algorithm>
#include <deque>

#include "context/log.h"
#include "parallel/transport/mpi/mpi_request.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kWelcomeHeadBytes = sizeof(uint64_t) + sizeof(GpuBackend::GroupId);

uint64_t Digest(const Creation& creation) {
  uint64_t digest = Mix(creation.name.size(),
                        (creation.host_only ? 1 : 0) + (creation.overlap_transfers ? 2 : 0));
  for (const char c : creation.name) digest = Mix(digest, static_cast<uint8_t>(c));
  for (const int rank : creation.ranks) digest = Mix(digest, rank);
  return digest;
}

Group Everyone(const DeviceManager& devices) {
  Group everyone;
  everyone.Init("new groups", devices.GetDeviceListByStageId(0));
  return everyone;
}

}  // namespace

GroupMaker::GroupMaker(Health& health, CpuFabric& fabric, std::shared_ptr<GpuBackend> gpu)
    : health_(health),
      fabric_(fabric),
      gpu_(std::move(gpu)),
      creations_(health.Add(GroupStatus::kCreationId, Everyone(health.devices()), kForever)) {}

std::shared_ptr<GroupState> GroupMaker::Make(const Group& members, const Creation& creation,
                                             Seconds timeout, CallSite site) {
  const InsideCall inside;
  if (gpu_) gpu_->ThrowIfFailed();
  if (creations_->failed()) health_.Deliver(*creations_);
  if (health_.ledger().full()) {
    Throw<RuntimeError>("a rank can be in at most {} groups at once", Ledger::kMaxGroups - 1);
  }
  if (members.size() > 1 && !fabric_.session->ThisThreadMayCall()) {
    mpi::Session::ThrowNeedsThreads("making a group on a thread other than the job's");
  }
  const int rank = *members.ToGroupRank(health_.rank());
  const int leader = std::ranges::min(creation.ranks);
  const bool uses_gpu = gpu_ && !creation.host_only;
  auto host = std::make_unique<CpuBackend>(fabric_, creation.ranks, rank);
  std::unique_ptr<GpuGroup> gpu_group;
  Welcome welcome;

  creations_->set_timeout(timeout);
  creations_->NoteCaller();
  creations_->BeginCreation(creation, site);
  try {
    Waiter waiter(*creations_, health_.style());
    const Hello hello = {Digest(creation), host->endpoint()};
    welcome = leader == health_.rank()
                  ? Lead(creation, hello, uses_gpu && members.size() > 1, waiter)
                  : Follow(creation, hello, leader, waiter);
    host->Connect(creation.ranks, welcome.endpoints);
    if (uses_gpu) gpu_group = gpu_->Join(welcome.gpu_id, rank, members.size());
  } catch (const std::exception& error) {
    health_.FailAndTell(*creations_, LocalFailure(health_, members.name(), error), creation.ranks);
    host->Abandon();
    creations_->EndCall();
    health_.Deliver(*creations_);
  }
  creations_->EndCall();
  auto state = std::make_shared<GroupState>(
      GroupState::Parts{health_.Add(welcome.id, members, timeout), fabric_, std::move(host), gpu_,
                        std::move(gpu_group), creation.host_only, creation.overlap_transfers});
  state->watch().set_state(state);
  return state;
}

GroupMaker::Welcome GroupMaker::Lead(const Creation& creation, const Hello& own, bool needs_gpu_id,
                                     Waiter& waiter) {
  const int self = health_.rank();
  const std::vector<int>& ranks = creation.ranks;
  Welcome welcome = {.id = ++groups_led_ * health_.devices().size() + self,
                     .endpoints = std::vector(ranks.size(), own.endpoint)};
  std::deque<mpi::Message> hellos;
  std::vector<int> missing;  // Positions in `ranks`.
  for (int position = 0; position < std::ssize(ranks); ++position) {
    hellos.emplace_back(sizeof(Hello));
    if (ranks[position] == self) continue;
    hellos.back().Receive(RouteOf(ranks[position], mpi::kHelloTag));
    missing.push_back(position);
  }
  const auto has_agreed = [&](int position) {
    if (!hellos[position].Done()) return false;
    Hello hello;
    std::memcpy(&hello, hellos[position].data(), sizeof(hello));
    welcome.endpoints[position] = hello.endpoint;
    return hello.digest == own.digest;
  };
  const auto needs = [&] {
    std::vector<Need> awaited;
    awaited.reserve(missing.size());
    for (const int position : missing) awaited.push_back(NeedOf(ranks[position]));
    return awaited;
  };
  while (!missing.empty())
    waiter.UntilAny(needs, [&] { return std::erase_if(missing, has_agreed) > 0; });

  if (needs_gpu_id) welcome.gpu_id = gpu_->NewGroupId();
  const std::span table = std::as_bytes(std::span(welcome.endpoints));
  mpi::Message answer(kWelcomeHeadBytes + std::ssize(table));
  std::memcpy(answer.data(), &welcome.id, sizeof(welcome.id));
  std::ranges::copy(welcome.gpu_id, answer.data() + sizeof(welcome.id));
  std::ranges::copy(table, answer.data() + kWelcomeHeadBytes);
  for (const int rank : ranks) {
    if (rank == self) continue;
    answer.Send(RouteOf(rank, mpi::kWelcomeTag), answer.capacity());
    waiter.UntilAny([&] { return std::vector{NeedOf(rank)}; }, [&] { return answer.Done(); });
  }
  return welcome;
}

GroupMaker::Welcome GroupMaker::Follow(const Creation& creation, const Hello& own, int leader,
                                       Waiter& waiter) {
  Welcome welcome = {.endpoints = std::vector<Endpoint>(creation.ranks.size())};
  const std::span table = std::as_writable_bytes(std::span(welcome.endpoints));
  mpi::Message answer(kWelcomeHeadBytes + std::ssize(table));
  answer.Receive(RouteOf(leader, mpi::kWelcomeTag));
  mpi::Message hello(sizeof(own));
  std::memcpy(hello.data(), &own, sizeof(own));
  hello.Send(RouteOf(leader, mpi::kHelloTag), sizeof(own));
  waiter.UntilAny([&] { return std::vector{NeedOf(leader)}; },
                  [&] { return hello.Done() && answer.Done(); });
  std::memcpy(&welcome.id, answer.data(), sizeof(welcome.id));
  std::copy_n(answer.data() + sizeof(welcome.id), welcome.gpu_id.size(), welcome.gpu_id.begin());
  std::copy_n(answer.data() + kWelcomeHeadBytes, table.size(), table.begin());
  return welcome;
}

}  // namespace rankwise::internal
