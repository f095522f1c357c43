#include "rankwise/parallel/training/gradient_buckets.h"

#include <algorithm>
#include <map>

#include "context/log.h"
#include "parallel/call/signature.h"
#include "parallel/group/group_state.h"
#include "parallel/training/agreement.h"
#include "parallel/training/bucket.h"
#include "runtime/gpu_tools.h"
#include "runtime/observe/recording.h"
#include "runtime/storage.h"

namespace rankwise {
namespace {

using internal::Bucket;
using internal::Throw;

int64_t BucketBytes(const BucketOptions& options, Location location) {
  return options.bucket_bytes.value_or(location == Location::kCpu ? 1 << 20 : 16 << 20);
}

void CheckArguments(const std::vector<TensorView>& gradients, const BucketOptions& options) {
  if (options.bucket_bytes && *options.bucket_bytes <= 0) {
    Throw<ValueError>("GradientBuckets: bucket_bytes must be positive, not {}",
                      *options.bucket_bytes);
  }
  if (options.op != ReduceOp::kAverage && options.op != ReduceOp::kSum) {
    Throw<ValueError>("GradientBuckets takes an average or a sum, not {}", Name(options.op));
  }
  std::multimap<const void*, size_t> by_address;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!IsFloating(gradients[i].dtype())) {
      Throw<TypeError>("GradientBuckets: gradient {} holds {}, not floats", i,
                       Name(gradients[i].dtype()));
    }
    if (gradients[i].size() > 0) by_address.emplace(gradients[i].data(), i);
  }
  const auto overlap = std::ranges::adjacent_find(by_address, [&](const auto& a, const auto& b) {
    return Overlap(gradients[a.second], gradients[b.second]);
  });
  if (overlap != by_address.end()) {
    Throw<ValueError>("GradientBuckets: gradients {} and {} overlap; list a shared one once",
                      overlap->second, std::next(overlap)->second);
  }
}

// The positions of each bucket's gradients, in rising order. The buckets are in the order in which
// a backward pass, which runs through the list from its end, fills them.
std::vector<std::vector<int>> PlanBuckets(const std::vector<TensorView>& gradients,
                                          const BucketOptions& options) {
  struct OpenBucket {
    size_t number = 0;
    int64_t bytes = 0;
  };
  std::vector<std::vector<int>> plan;
  std::map<std::pair<DType, Location>, OpenBucket> open;
  for (int index = static_cast<int>(gradients.size()) - 1; index >= 0; --index) {
    const TensorView& gradient = gradients[index];
    const int64_t limit = BucketBytes(options, gradient.location());
    if (gradient.size() == 0) continue;
    OpenBucket& bucket = open[{gradient.dtype(), gradient.location()}];
    if (bucket.bytes == 0 || bucket.bytes >= limit || gradient.bytes() >= limit) {
      bucket = {.number = plan.size()};
      plan.emplace_back();
    }
    plan[bucket.number].push_back(index);
    bucket.bytes += gradient.bytes();
  }
  for (std::vector<int>& members : plan) std::ranges::reverse(members);
  std::ranges::sort(plan, std::greater());
  return plan;
}

}  // namespace

class GradientBuckets::State : public std::enable_shared_from_this<State> {
 public:
  State(const Communicator& group, const std::vector<TensorView>& gradients,
        const BucketOptions& options, CallSite site)
      : group_(group),
        op_(options.op),
        unmarked_is_unused_(options.unmarked_is_unused),
        site_(site),
        entries_(gradients.size()) {
    CheckArguments(gradients, options);
    std::vector<std::string> facts = {
        fmt::format("the operator is {}, and bucket_bytes is {}", Name(op_),
                    options.bucket_bytes ? std::to_string(*options.bucket_bytes) : "unset")};
    for (size_t i = 0; i < gradients.size(); ++i) {
      facts.push_back(internal::DescribeListed("gradient", i, gradients[i]));
      if (internal::Storage* storage = gradients[i].storage())
        owners_.push_back(storage->shared_from_this());
    }
    internal::RequireAgreement(group, "their gradient buckets", facts, site);
    for (const std::vector<int>& indices : PlanBuckets(gradients, options)) {
      std::vector<TensorView> members;
      for (const int index : indices) {
        entries_[index] = {.bucket = static_cast<int>(buckets_.size()),
                           .member = static_cast<int>(members.size())};
        members.push_back(gradients[index]);
      }
      buckets_.emplace_back(group, std::move(members), site);
    }
    if (!std::ranges::all_of(buckets_, &Bucket::on_gpu)) twin_ = group.state().NewTwin(site);
  }

  ~State() {
    if (twin_ && !internal::in_forked_child) group_.state().CloseTwin(twin_, site_);
  }

  void Mark(int index, bool has_value, Stream stream) {
    if (index < 0 || index >= std::ssize(entries_)) {
      Throw<ValueError>("GradientBuckets has {} gradients, and none at {}", entries_.size(), index);
    }
    EnterPass();
    Entry& entry = entries_[index];
    if (entry.marked) {
      Throw<RuntimeError>("GradientBuckets: gradient {} is marked twice in one pass", index);
    }
    Take(entry, has_value, stream);
    entry.marked_in_round = true;
    // By the time the last is full, the pass has nothing left for the CPU to overlap it with.
    const int early = bucket_count() - (buckets_.empty() || buckets_.back().on_gpu() ? 0 : 1);
    while (started_ < early && buckets_[started_].full()) StartNext(/*overlaps=*/true);
  }

  void Finish(Stream stream) {
    EnterPass();
    if (!accumulating_ && !unmarked_is_unused_) RequireMarks();
    for (Entry& entry : entries_) {
      if (!entry.marked) Take(entry, /*has_value=*/false, stream);
    }
    if (accumulating_) {
      // The pass that averages need not mark these gradients, and so may not know their streams.
      for (const Stream other : accumulating_streams_) {
        if (other != stream) internal::gpu::Order(other, stream);
      }
    } else {
      while (started_ < bucket_count()) StartNext(/*overlaps=*/false);
      for (Bucket& bucket : buckets_) bucket.Finish(stream);
    }
    EndPass(/*round_goes_on=*/accumulating_);
  }

  void set_accumulating(bool accumulating) {
    if (in_pass_ && accumulating != accumulating_) {
      Throw<RuntimeError>("GradientBuckets: accumulation can change only between passes");
    }
    accumulating_ = accumulating;
  }

  int bucket_count() const { return static_cast<int>(buckets_.size()); }
  int started() const { return started_; }

 private:
  struct Entry {
    int bucket = -1;  // An empty gradient is in none.
    int member = 0;
    bool marked = false;           // In this pass.
    bool marked_in_round = false;  // By the program, in any pass since the last average.
    bool has_value = false;        // From any pass since the last average.
  };

  void RequireMarks() const {
    const auto is_forgotten = [](const Entry& entry) {
      return !entry.marked_in_round && entry.bucket >= 0;
    };
    const auto first = std::ranges::find_if(entries_, is_forgotten);
    if (first == entries_.end()) return;
    const int64_t others = std::count_if(std::next(first), entries_.end(), is_forgotten);
    Throw<RuntimeError>(
        "GradientBuckets at {}: gradient {} got no mark on rank {}{}. Call MarkReady or MarkUnused "
        "for each, or set unmarked_is_unused",
        internal::DescribeSite(internal::CallRecord({}, site_)), first - entries_.begin(),
        group_.group().ToWorldRank(group_.rank()),
        others > 0 ? fmt::format(", nor did {} of the later ones", others) : "");
  }

  void EndPass(bool round_goes_on) {
    for (Entry& entry : entries_) {
      entry.marked = false;
      entry.marked_in_round &= round_goes_on;
      entry.has_value &= round_goes_on;
    }
    accumulating_streams_.clear();
    started_ = 0;
    in_pass_ = false;
    in_round_ = round_goes_on;
  }

  // A replay skips the marks, so a captured step must hold all of a round's passes or none.
  void EnterPass() {
    internal::Recording* const recording = internal::Recording::Capturing();
    const auto refuse = [] {
      Throw<RuntimeError>(
          "GradientBuckets: a captured step must hold every pass from the first "
          "mark to the Finish() that averages");
    };
    const uint64_t capture = recording != nullptr ? recording->capture() : 0;
    if (in_round_ && capture != capture_) {
      if (capture_ == 0) refuse();
      // That capture failed, so none of its round has run.
      for (Bucket& bucket : buckets_) bucket.Clear();
      EndPass(/*round_goes_on=*/false);
    }
    if (!in_round_ && recording != nullptr) {
      recording->AtEndOfCapture([refuse, recording, self = shared_from_this()] {
        if (self->in_round_) refuse();
        recording->BeforeEachReplay([refuse, self, accumulating = self->accumulating_] {
          if (self->in_round_ || self->accumulating_ != accumulating) refuse();
        });
      });
    }
    capture_ = capture;
    in_round_ = in_pass_ = true;
  }

  void Take(Entry& entry, bool has_value, Stream stream) {
    has_value |= entry.has_value;
    if (!accumulating_ && entry.bucket >= 0)
      buckets_[entry.bucket].Fill(entry.member, !has_value, stream);
    if (accumulating_ && entry.bucket >= 0 && buckets_[entry.bucket].on_gpu() &&
        std::ranges::count(accumulating_streams_, stream) == 0) {
      accumulating_streams_.push_back(stream);
    }
    entry.has_value = has_value;
    entry.marked = true;
  }

  void StartNext(bool overlaps) {
    Bucket& bucket = buckets_[started_];
    try {
      group_.state().RequireUsable();
      bucket.Start(bucket.on_gpu() ? group_ : Communicator(twin_), started_ + 1, op_, overlaps,
                   site_);
    } catch (const Error&) {
      // The earlier buckets must have given their gradients back before the program is told.
      if (twin_ && twin_->status().failed()) twin_->Drain();
      throw;
    }
    ++started_;
  }

  const Communicator group_;
  std::shared_ptr<internal::GroupState> twin_;  // For the buckets on the CPU.
  const ReduceOp op_;
  const bool unmarked_is_unused_;
  const CallSite site_;
  std::vector<std::shared_ptr<internal::Storage>> owners_;
  std::vector<Entry> entries_;
  std::vector<Bucket> buckets_;

  std::vector<Stream> accumulating_streams_;  // Of this pass.
  int started_ = 0;
  bool accumulating_ = false;
  bool in_pass_ = false;
  bool in_round_ = false;  // The passes from one average to the next.
  uint64_t capture_ = 0;   // That of the round, if any.
};

GradientBuckets::GradientBuckets(const Communicator& group,
                                 const std::vector<TensorView>& gradients,
                                 const BucketOptions& options, CallSite site)
    : state_(std::make_shared<State>(group, gradients, options, site)) {}

GradientBuckets::~GradientBuckets() = default;

GradientBuckets::GradientBuckets(GradientBuckets&&) noexcept = default;

GradientBuckets& GradientBuckets::operator=(GradientBuckets&&) noexcept = default;

GradientBuckets::State& GradientBuckets::state() const {
  if (!state_) Throw<RuntimeError>("these GradientBuckets have been moved from");
  return *state_;
}

void GradientBuckets::MarkReady(int index, Stream stream) { state().Mark(index, true, stream); }

void GradientBuckets::MarkUnused(int index, Stream stream) { state().Mark(index, false, stream); }

void GradientBuckets::Finish(Stream stream) { state().Finish(stream); }

void GradientBuckets::set_accumulating(Flag accumulating) {
  state().set_accumulating(accumulating);
}

int GradientBuckets::bucket_count() const { return state().bucket_count(); }

int GradientBuckets::buckets_started() const { return state().started(); }

}  // namespace rankwise
