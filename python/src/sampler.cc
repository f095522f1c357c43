#include "rankwise/parallel/training/sampler.h"

#include "arguments.h"
#include "call_site.h"
#include "gil.h"
#include "tensor.h"

namespace rankwise::python {
namespace {

void MakeSampler(DistributedSampler* self, const Communicator& group, nb::handle items,
                 nb::handle global_batch_size, bool shuffle, nb::handle seed, bool drop_last) {
  const int64_t count = ToInteger(items, "items");
  const int64_t batch_size = ToInteger(global_batch_size, "global_batch_size");
  const SamplerOptions options = {.drop_last = drop_last, .seed = ToSeed(seed), .shuffle = shuffle};
  const CallSite site = CallersSite();
  new (self) DistributedSampler(
      WithoutGil([&] { return DistributedSampler(group, count, batch_size, options, site); }));
}

// Without the GIL, both work on a copy, which spares the sampler a lock.
SampleBatch NextBatch(DistributedSampler& self, std::optional<std::string_view> location) {
  const SampleOptions options = {.location = ToLocation(location)};
  if (options.location == Location::kCpu) return self.Next(options);
  DistributedSampler copy = self;
  SampleBatch batch = WithoutGil([&] { return copy.Next(options); });
  self = copy;
  return batch;
}

void Restore(DistributedSampler& self, std::string_view json) {
  const SamplerState state = SamplerState::FromJson(json);
  const CallSite site = CallersSite();
  DistributedSampler copy = self;
  WithoutGil([&] { copy.Restore(state, site); });
  self = copy;
}

}  // namespace

void BindSampler(nb::module_& module) {
  nb::class_<SampleBatch>(module, "SampleBatch")
      .def_prop_ro("indices", [](const SampleBatch& self) { return HeldTensor{{}, self.indices}; })
      .def_ro("epoch", &SampleBatch::epoch)
      .def_ro("step", &SampleBatch::step)
      .def_ro("global_size", &SampleBatch::global_size)
      .def_ro("offset", &SampleBatch::offset);

  nb::class_<DistributedSampler>(module, "Sampler")
      .def("__init__", MakeSampler, "group"_a, "items"_a, "global_batch_size"_a, "shuffle"_a,
           "seed"_a.none(), "drop_last"_a)
      .def_prop_ro("epoch", &DistributedSampler::epoch)
      .def_prop_ro("steps_per_epoch", &DistributedSampler::steps_per_epoch)
      .def("set_epoch", &DistributedSampler::SetEpoch, "epoch"_a)
      .def("copy", [](const DistributedSampler& self) { return self; })
      .def("next", NextBatch, "location"_a.none())
      .def("state", [](const DistributedSampler& self) { return self.state().ToJson(); })
      .def("restore", Restore, "state"_a);
}

}  // namespace rankwise::python
