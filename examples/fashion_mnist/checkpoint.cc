#include "checkpoint.h"

#include <array>
#include <filesystem>

namespace fashion_mnist {

void Save(const rw::Communicator& world, const std::string& path, const Network& network,
          const Progress& progress) {
  // One rank's copy can stand for all only while they are the same.
  rw::CheckReplicas(world, {network.parameters(), network.velocities()});
  if (world.rank() != 0) return;
  const rw::SamplerState& sampler = progress.sampler;
  const std::array<int64_t, 6> numbers = {progress.step,    progress.batch_size,
                                          sampler.epoch,    sampler.items,
                                          sampler.position, static_cast<int64_t>(sampler.seed)};
  rw::SaveCheckpoint(path, {{"parameters", network.parameters()},
                            {"velocities", network.velocities()},
                            {"progress", numbers}});
}

std::optional<Progress> Load(const rw::Communicator& world, const std::string& path,
                             const Network& network) {
  if (!rw::BroadcastValue(world, world.rank() == 0 && std::filesystem::exists(path), 0))
    return std::nullopt;
  std::array<int64_t, 6> numbers = {};
  if (world.rank() == 0) {
    rw::LoadCheckpoint(path, {{"parameters", network.parameters()},
                              {"velocities", network.velocities()},
                              {"progress", numbers}});
  }
  const auto [step, batch_size, epoch, items, position, seed] =
      rw::BroadcastValue(world, numbers, 0);
  return Progress{
      step,
      batch_size,
      {.epoch = epoch, .items = items, .position = position, .seed = static_cast<uint64_t>(seed)}};
}

}  // namespace fashion_mnist
