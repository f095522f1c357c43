#include "parallel/job/group_maker.h"

#include <algorithm>
#include <deque>

#include "context/log.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kWelcomeHeadBytes = sizeof(uint64_t) + sizeof(GpuBackend::GroupId);

uint64_t Digest(const Creation& creation) {
  uint64_t digest = Mix(creation.name.size(),
                        (creation.host_only ? 1 : 0) + (creation.overlap_transfers ? 2 : 0));
  digest = Mix(Mix(digest, creation.ctas.least), creation.ctas.most);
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

GroupMaker::GroupMaker(Health& health, std::shared_ptr<CpuFabric> fabric)
    : health_(health),
      fabric_(std::move(fabric)),
      creations_(health.Add(GroupStatus::kCreationId, Everyone(health.devices()), kForever)) {}

std::shared_ptr<GroupState> GroupMaker::Make(const Request& request,
                                             const std::shared_ptr<GpuBackend>& gpu) {
  const InsideCall inside;
  const bool on_gpu = gpu && !request.creation.host_only;
  const bool overlaps = request.creation.overlap_transfers;
  const std::shared_ptr<GroupState> group = MakeOne(request, gpu, on_gpu && !overlaps, nullptr);
  if (!on_gpu || !overlaps) return group;
  try {
    group->LeaveGpuCallsTo(MakeOne(request, gpu, on_gpu, group->cpu_lane()->shared_status()));
  } catch (const Error&) {
    health_.Retire(group->status());
    throw;
  }
  return group;
}

std::shared_ptr<GroupState> GroupMaker::MakeOne(const Request& request,
                                                const std::shared_ptr<GpuBackend>& gpu, bool on_gpu,
                                                const std::shared_ptr<GroupStatus>& parent) {
  const Group& members = request.members;
  const Creation& creation = request.creation;
  if (creations_->failed()) creations_->ThrowFailure();
  health_.RequireRoomForGroup();

  const int leader = std::ranges::min(creation.ranks);
  const int rank = *members.ToGroupRank(health_.rank());
  const bool connects =
      on_gpu && !creation.overlap_transfers && !request.comm && members.size() > 1;
  auto cpu = std::make_unique<CpuBackend>(fabric_, creation.ranks, rank,
                                          /*matches_tags=*/creation.overlap_transfers && !on_gpu);
  std::shared_ptr<GroupStatus> status;
  std::shared_ptr<GroupState> state;
  creations_->NoteCaller();
  creations_->BeginCreation(creation, request.site, request.timeout);
  try {
    Waiter waiter(*creations_, health_.style());
    const Hello hello = {Digest(creation), cpu->endpoint()};
    const Welcome welcome = leader == health_.rank()
                                ? Lead(creation, hello, connects ? gpu.get() : nullptr, waiter)
                                : Follow(creation, hello, leader, waiter);
    cpu->Connect(creation.ranks, welcome.endpoints);
    status = health_.Add(welcome.id, members, request.timeout, parent);
    const GpuSettings settings = request.gpu_settings();
    const std::shared_ptr<NcclComm> comm =
        connects ? gpu->Connect(welcome.gpu_id, rank, members.size(), settings) : request.comm;
    state = std::make_shared<GroupState>(
        GroupState::Parts{status, fabric_, std::move(cpu), gpu, creation.overlap_transfers,
                          on_gpu ? std::optional(settings) : std::nullopt, comm});
  } catch (const std::exception& error) {
    health_.Fail(*creations_, LocalFailure(health_, members.name(), error), creation.ranks);
    if (cpu) cpu->Abandon({});
    if (status) health_.Retire(*status);
  }
  creations_->EndCall();
  if (!state) creations_->ThrowFailure();
  return state;
}

GroupMaker::Welcome GroupMaker::Lead(const Creation& creation, const Hello& own, GpuBackend* gpu,
                                     Waiter& waiter) {
  const int self = health_.rank();
  const std::vector<int>& ranks = creation.ranks;
  Welcome welcome = {.id = health_.NewGroupId(),
                     .endpoints = std::vector(ranks.size(), own.endpoint)};
  if (ranks.size() == 1) return welcome;
  std::deque<OwnedMessage> hellos;
  std::vector<int> missing;  // Positions in `ranks`.
  for (int position = 0; position < std::ssize(ranks); ++position) {
    hellos.emplace_back(*fabric_->transport, sizeof(Hello));
    if (ranks[position] == self) continue;
    hellos.back().Receive({ranks[position], kHelloTag});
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

  if (gpu != nullptr) welcome.gpu_id = gpu->NewGroupId();
  const std::span table = std::as_bytes(std::span(welcome.endpoints));
  OwnedMessage answer(*fabric_->transport, kWelcomeHeadBytes + std::ssize(table));
  std::memcpy(answer.data(), &welcome.id, sizeof(welcome.id));
  std::ranges::copy(welcome.gpu_id, answer.data() + sizeof(welcome.id));
  std::ranges::copy(table, answer.data() + kWelcomeHeadBytes);
  for (const int rank : ranks) {
    if (rank == self) continue;
    answer.Send({rank, kWelcomeTag}, answer.capacity());
    waiter.UntilAny([&] { return std::vector{NeedOf(rank)}; }, [&] { return answer.Done(); });
  }
  return welcome;
}

GroupMaker::Welcome GroupMaker::Follow(const Creation& creation, const Hello& own, int leader,
                                       Waiter& waiter) {
  Welcome welcome = {.endpoints = std::vector<Endpoint>(creation.ranks.size())};
  const std::span table = std::as_writable_bytes(std::span(welcome.endpoints));
  OwnedMessage answer(*fabric_->transport, kWelcomeHeadBytes + std::ssize(table));
  answer.Receive({leader, kWelcomeTag});
  OwnedMessage hello(*fabric_->transport, sizeof(own));
  std::memcpy(hello.data(), &own, sizeof(own));
  hello.Send({leader, kHelloTag}, sizeof(own));
  waiter.UntilAny([&] { return std::vector{NeedOf(leader)}; },
                  [&] { return hello.Done() && answer.Done(); });
  std::memcpy(&welcome.id, answer.data(), sizeof(welcome.id));
  std::copy_n(answer.data() + sizeof(welcome.id), welcome.gpu_id.size(), welcome.gpu_id.begin());
  std::copy_n(answer.data() + kWelcomeHeadBytes, table.size(), table.begin());
  return welcome;
}

}  // namespace rankwise::internal
