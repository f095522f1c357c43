#pragma once

#include <cstdint>
#include <iterator>
#include <optional>

#include "rankwise/api.h"
#include "rankwise/parallel/communicator.h"
#include "rankwise/parallel/training/sampler_state.h"

namespace rankwise {

struct SamplerOptions {
  Flag drop_last = false;  // Leaves out each epoch's last batch if it is short.
  std::optional<uint64_t> seed = std::nullopt;  // By default one seed for the whole job.
  Flag shuffle = true;                          // Otherwise every epoch counts up from 0.
};

struct SampleOptions {
  DType dtype = DType::kInt64;                      // Or int32.
  std::optional<Location> location = std::nullopt;  // By default the context's target.
  Stream stream = {};
};

// One rank's share of one global batch.
struct SampleBatch {
  Tensor indices;  // Empty where the batch has fewer items than the group has ranks.
  int64_t epoch = 0;
  int64_t step = 0;         // Within the epoch.
  int64_t global_size = 0;  // The items of all ranks. Divide a summed loss by this.
  int64_t offset = 0;       // Where this share starts in the global batch.
};

// Deals the indices 0 to items - 1 to a group's ranks, in a new order each epoch. The order depends
// on the seed and the epoch, never on the number of ranks. A batch needs no communication, and
// time and memory for this rank's share alone.
class RANKWISE_API DistributedSampler {
 public:
  class Epoch;

  // Every member calls this, and gets a MismatchError unless all pass the same values.
  DistributedSampler(const Communicator& group, int64_t items, int64_t global_batch_size,
                     const SamplerOptions& options = {}, CallSite site = CallSite::Here());

  // The next batch. The first of a new epoch follows the last of the old one.
  SampleBatch Next(const SampleOptions& options = {});

  // What is left of the current epoch, for a range-based loop.
  Epoch RestOfEpoch(const SampleOptions& options = {});

  int64_t epoch() const { return state_.epoch; }  // Of the next batch.
  int64_t steps_per_epoch() const;
  // Goes to the start of `epoch`, unless the next batch is in it. Every member does the same.
  void SetEpoch(int64_t epoch);

  // The same on every rank. It counts every batch that has been handed out as used.
  const SamplerState& state() const { return state_; }

  // Every member calls this with the same state, which may come from another number of ranks and
  // another batch size. A sampler that was given no seed takes the state's.
  void Restore(const SamplerState& state, CallSite site = CallSite::Here());

 private:
  void TurnEpochIfSpent();

  Communicator group_;
  int64_t batch_size_;
  SamplerOptions options_;
  SamplerState state_;
};

// Takes each batch from the sampler only as the loop reaches it, so `break` loses none.
class DistributedSampler::Epoch {
 public:
  class Iterator {
   public:
    using value_type = SampleBatch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(const Epoch& epoch) : epoch_(&epoch) { ++*this; }

    const SampleBatch& operator*() const { return *batch_; }
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const { return !batch_; }

   private:
    const Epoch* epoch_;
    std::optional<SampleBatch> batch_;
  };

  Iterator begin() const { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  friend class DistributedSampler;
  Epoch(DistributedSampler& sampler, const SampleOptions& options)
      : sampler_(&sampler), number_(sampler.epoch()), options_(options) {}

  DistributedSampler* sampler_;
  int64_t number_;
  SampleOptions options_;
};

}  // namespace rankwise
