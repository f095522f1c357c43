#include "rankwise/parallel/training/sampler.h"

#include <algorithm>
#include <map>

#include "context/context_internal.h"
#include "context/log.h"
#include "ops/randperm_plan.h"
#include "parallel/call/signature.h"
#include "parallel/group/group_state.h"
#include "rankwise/ops/randperm.h"
#include "rankwise/ops/range.h"
#include "runtime/gpu_tools.h"
#include "runtime/observe/recording.h"

namespace rankwise {
namespace {

using internal::Throw;

constexpr int64_t kLastEpoch = int64_t{1} << 62;  // Far from overflow.

struct Field {
  enum class Kind : uint8_t { kSigned, kUnsigned, kFlag };

  Field(std::string_view name, int64_t value) : name(name), bits(value), kind(Kind::kSigned) {}
  Field(std::string_view name, uint64_t value) : name(name), bits(value), kind(Kind::kUnsigned) {}
  Field(std::string_view name, bool value) : name(name), bits(value), kind(Kind::kFlag) {}

  std::string Describe(uint64_t value) const {
    if (kind == Kind::kFlag) return value != 0 ? "true" : "false";
    return kind == Kind::kSigned ? std::to_string(static_cast<int64_t>(value))
                                 : std::to_string(value);
  }

  std::string_view name;
  uint64_t bits;
  Kind kind;
};

// Throws on every member unless all have the same fields. It comes before the checks of single
// values, so that those too fail on every member or on none.
void RequireAgreement(const Communicator& group, const std::vector<Field>& fields, CallSite site) {
  constexpr int kMaxValuesShown = 8;
  std::vector<uint64_t> own(fields.size());
  std::ranges::transform(fields, own.begin(), &Field::bits);
  std::vector<uint64_t> all(own.size() * group.size());
  group.AllGather(own, all, {}, site);

  std::string report;
  for (size_t index = 0; index < fields.size(); ++index) {
    std::map<uint64_t, std::vector<int>> holders;
    for (int member = 0; member < group.size(); ++member) {
      holders[all[member * fields.size() + index]].push_back(group.group().ToWorldRank(member));
    }
    if (holders.size() == 1) continue;
    report += fmt::format("\n  {}:", fields[index].name);
    int shown = 0;
    for (const auto& [value, ranks] : holders) {
      if (shown++ == kMaxValuesShown) {
        report += fmt::format(" and {} more", holders.size() - kMaxValuesShown);
        break;
      }
      report += fmt::format("{} {} on {}", shown == 1 ? "" : ";", fields[index].Describe(value),
                            internal::DescribeRanks(ranks));
    }
  }
  if (report.empty()) return;
  Throw<MismatchError>("ranks disagree on the sampler of group \"{}\" at {}:{}{}", group.name(),
                       site.file, site.line, report);
}

}  // namespace

DistributedSampler::DistributedSampler(const Communicator& group, int64_t items,
                                       int64_t global_batch_size, const SamplerOptions& options,
                                       CallSite site)
    : group_(group),
      batch_size_(global_batch_size),
      options_(options),
      state_{.items = items, .seed = options.seed.value_or(0), .shuffle = options.shuffle} {
  RequireAgreement(group,
                   {{"items", items},
                    {"global_batch_size", global_batch_size},
                    {"drop_last", bool{options.drop_last}},
                    {"shuffle", state_.shuffle},
                    {"whether a seed is given", options.seed.has_value()},
                    {"seed", state_.seed}},
                   site);
  if (items < 1 || items > kMaxPermutationSize) {
    Throw<ValueError>("a sampler needs 1 to 2^62 items, not {}", items);
  }
  if (batch_size_ < 1) Throw<ValueError>("global_batch_size must be positive, not {}", batch_size_);
  if (steps_per_epoch() == 0) {
    Throw<ValueError>("with drop_last, {} items make no batch of {}", items, batch_size_);
  }
  if (state_.shuffle && !options.seed) {
    internal::DrawSeed();  // A sampler counts as one draw of the process's generator.
    state_.seed = internal::JobSeed();
    // Ranks may have set seeds of their own since the job started. Only a group of all ranks can
    // settle that for the whole job.
    if (group.size() == group.state().status().health().devices().size()) {
      group.Broadcast(std::span(&state_.seed, 1), {.root = 0}, site);
    } else {
      RequireAgreement(
          group,
          {{"the default seed (the context's seeds differ, so give the sampler its own)",
            state_.seed}},
          site);
    }
  }
}

int64_t DistributedSampler::steps_per_epoch() const {
  return options_.drop_last ? state_.items / batch_size_ : (state_.items - 1) / batch_size_ + 1;
}

SampleBatch DistributedSampler::Next(const SampleOptions& options) {
  if (options.dtype != DType::kInt32 && options.dtype != DType::kInt64) {
    Throw<TypeError>("a sampler's indices are int32 or int64, not {}", Name(options.dtype));
  }
  if (options.dtype == DType::kInt32 && state_.items > INT32_MAX) {
    Throw<ValueError>("{} items are too many for int32 indices", state_.items);
  }
  internal::RefuseInCapturedStep("DistributedSampler");
  if (options.stream != Stream() && internal::gpu::CaptureOf(options.stream) != 0) {
    Throw<RuntimeError>("a sampler cannot be captured, since every replay would give one batch");
  }
  // Shares differ by at most one item, and the lower ranks get the larger.
  const int64_t size = std::min(batch_size_, state_.items - state_.position);
  const auto share_start = [&](int64_t rank) {
    return rank * (size / group_.size()) + std::min(rank, size % group_.size());
  };
  const int64_t begin = state_.position + share_start(group_.rank());
  const int64_t end = state_.position + share_start(group_.rank() + 1);

  SampleBatch batch{.indices = {},
                    .epoch = state_.epoch,
                    .step = state_.position / batch_size_,
                    .global_size = size,
                    .offset = begin - state_.position};
  const auto& [dtype, location, stream] = options;
  if (state_.shuffle) {
    const uint64_t seed = internal::DeriveSeed(state_.seed, state_.epoch);
    batch.indices = RandpermSlice({.begin = begin, .end = end, .n = state_.items, .seed = seed},
                                  {.dtype = dtype, .location = location, .stream = stream});
  } else {
    batch.indices = Range(begin, end, 1, {.dtype = dtype, .location = location, .stream = stream});
  }
  state_.position += size;
  TurnEpochIfSpent();
  return batch;
}

void DistributedSampler::SetEpoch(int64_t epoch) {
  if (epoch < 0 || epoch > kLastEpoch) Throw<ValueError>("an epoch is 0 to 2^62, not {}", epoch);
  if (std::exchange(state_.epoch, epoch) != epoch) state_.position = 0;
}

void DistributedSampler::TurnEpochIfSpent() {
  if (state_.items - state_.position >= (options_.drop_last ? batch_size_ : 1)) return;
  ++state_.epoch;
  state_.position = 0;
}

void DistributedSampler::Restore(const SamplerState& state, CallSite site) {
  RequireAgreement(group_,
                   {{"saved epoch", state.epoch},
                    {"saved items", state.items},
                    {"saved position", state.position},
                    {"saved seed", state.seed},
                    {"saved shuffle", state.shuffle}},
                   site);
  const auto require_same = [](std::string_view name, auto saved, auto own) {
    if (saved == own) return;
    Throw<ValueError>("the saved state has {} = {}, but this sampler has {}", name, saved, own);
  };
  require_same("items", state.items, state_.items);
  require_same("shuffle", state.shuffle, state_.shuffle);
  require_same("seed", state.seed, options_.seed.value_or(state.seed));
  if (state.epoch < 0 || state.epoch > kLastEpoch || state.position < 0 ||
      state.position > state.items) {
    Throw<ValueError>("a sampler of {} items cannot be at position {} of epoch {}", state.items,
                      state.position, state.epoch);
  }
  state_ = state;
  TurnEpochIfSpent();
}

DistributedSampler::Epoch DistributedSampler::RestOfEpoch(const SampleOptions& options) {
  return {*this, options};
}

DistributedSampler::Epoch::Iterator& DistributedSampler::Epoch::Iterator::operator++() {
  batch_.reset();
  if (epoch_->sampler_->epoch() == epoch_->number_)
    batch_ = epoch_->sampler_->Next(epoch_->options_);
  return *this;
}

}  // namespace rankwise
