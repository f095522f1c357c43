#include "rankwise/parallel/job.h"

#include <csignal>

#include "arguments.h"
#include "call_site.h"
#include "gil.h"
#include "rankwise/bindings.h"
#include "rankwise/context/context.h"
#include "work.h"

namespace rankwise::python {
namespace {

// MPI's start cannot be interrupted, so while ranks wait there, Ctrl-C ends the process at once.
class FatalInterrupt {
 public:
  FatalInterrupt() {
    const nb::module_ signals = nb::module_::import_("signal");
    if (!GetContext().end_process || !bindings::IsLaunched() ||
        !signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"))) {
      return;
    }
    const struct sigaction fatal = {};
    sigaction(SIGINT, &fatal, &pythons_.emplace());
  }
  ~FatalInterrupt() {
    if (pythons_) sigaction(SIGINT, &*pythons_, nullptr);
  }

 private:
  std::optional<struct sigaction> pythons_;
};

using MaybeGpu = const std::optional<GpuOptions>&;

std::optional<Seconds> MaybeTimeout(nb::handle timeout) {
  return timeout.is_none() ? std::nullopt : std::optional(ToTimeout(timeout));
}

// The job uses it only while it starts, and the caller keeps the object for that long.
class PythonStore final : public Store {
 public:
  explicit PythonStore(nb::handle store) : store_(store) {}

  void Set(const std::string& key, const std::string& value) override {
    const nb::gil_scoped_acquire gil;
    store_.attr("set")(key, value);
  }

  std::optional<std::string> Get(const std::string& key) override {
    const nb::gil_scoped_acquire gil;
    nb::object value = store_.attr("get")(key);
    if (nb::isinstance<nb::bytes>(value)) value = value.attr("decode")();
    std::optional<std::string> text;
    if (nb::try_cast(value, text)) return text;
    Throw<TypeError>("a store's get() must give str, bytes or None, not {}",
                     nb::inst_name(value).c_str());
  }

 private:
  nb::handle store_;
};

std::optional<Membership> MembershipOf(std::optional<int> rank, std::optional<int> size,
                                       nb::handle store) {
  if (!rank && !size && store.is_none()) return std::nullopt;
  if (!rank || !size) Throw<ValueError>("a Job takes rank, size and store together");
  return Membership{*rank, *size, store.is_none() ? nullptr : std::make_shared<PythonStore>(store)};
}

std::shared_ptr<Job> Join(const JobOptions& options) {
  const FatalInterrupt fatal;
  return WithoutGil([&] { return std::make_shared<Job>(options); });
}

// Owns the job until it is closed. If it never is, it ends in exit(), which knows the exit status
// and comes after all of Python's atexit functions.
std::shared_ptr<Job>& OpenJob() {
  static auto& job = *new std::shared_ptr<Job>;  // Guarded by the GIL.
  return job;
}

// The base of rankwise.Job.
class HeldJob {
 public:
  HeldJob(bool host_only, MaybeGpu gpu, nb::handle timeout, std::optional<int> rank,
          std::optional<int> size, nb::handle store)
      : HeldJob(OpenJob() = Join({host_only, gpu.value_or(GpuOptions()), MaybeTimeout(timeout),
                                  MembershipOf(rank, size, store)})) {}

  bool closed() const { return closed_; }

  // Runs `body` without the GIL, so another thread may close the job meanwhile.
  template <class Body>
  auto With(const Body& body) const {
    if (closed_) Throw<RuntimeError>("the job has ended");
    const CallSite site = CallersSite();
    const std::shared_ptr<Job> job = OpenJob();
    return WithoutGil([&] { return body(*job, site); });
  }

  void End(const std::optional<std::string>& trouble) {
    if (closed_) return;
    bool ended = false;
    const auto forget = [&] {
      if (ended && !std::exchange(closed_, true)) OpenJob().reset();
    };
    try {
      With([&](Job& job, CallSite) {
        trouble ? job.Abandon(*trouble) : job.Close();
        ended = true;
      });
    } catch (...) {
      forget();  // A signal handler may have raised.
      throw;
    }
    forget();
    ReleaseEndedCalls(/*all=*/true);
  }

  const Communicator world;
  const int local_rank;
  const Location location;

 private:
  explicit HeldJob(const std::shared_ptr<Job>& job)
      : world(job->world()), local_rank(job->local_rank()), location(job->location()) {}

  bool closed_ = false;
};

GroupOptions OptionsOf(bool host_only, bool overlap_transfers, nb::handle timeout, MaybeGpu gpu) {
  return {.host_only = host_only,
          .overlap_transfers = overlap_transfers,
          .timeout = MaybeTimeout(timeout),
          .gpu = gpu.value_or(GpuOptions())};
}

Communicator NewGroup(const HeldJob& self, const std::string& name, const std::vector<int>& ranks,
                      bool host_only, bool overlap_transfers, nb::handle timeout, MaybeGpu gpu) {
  const GroupOptions options = OptionsOf(host_only, overlap_transfers, timeout, gpu);
  return self.With(
      [&](Job& job, CallSite site) { return job.NewGroup(name, ranks, options, site); });
}

std::optional<Communicator> Split(const HeldJob& self, const Communicator& parent,
                                  const std::string& name, std::optional<int> color, int key,
                                  bool host_only, bool overlap_transfers, nb::handle timeout,
                                  MaybeGpu gpu) {
  const GroupOptions options = OptionsOf(host_only, overlap_transfers, timeout, gpu);
  return self.With([&](Job& job, CallSite site) {
    return job.Split(parent, name, color.value_or(-1), key, options, site);
  });
}

Mesh NewMesh(const HeldJob& self, const nb::dict& sizes, bool host_only, bool overlap_transfers,
             nb::handle timeout, MaybeGpu gpu) {
  const GroupOptions options = OptionsOf(host_only, overlap_transfers, timeout, gpu);
  std::vector<MeshAxis> axes;
  for (const auto [name, size] : sizes) {
    MeshAxis& axis = axes.emplace_back();
    if (!nb::try_cast(name, axis.name) || !nb::try_cast(size, axis.size)) {
      Throw<TypeError>("a mesh's axes map names to sizes, unlike {}", nb::repr(sizes).c_str());
    }
  }
  return self.With([&](Job& job, CallSite site) { return job.NewMesh(axes, options, site); });
}

void DestroyGroup(const HeldJob& self, const Communicator& group) {
  self.With([&](Job& job, CallSite site) { job.DestroyGroup(group, site); });
  ReleaseEndedCalls(/*all=*/true);
}

void AbortGroup(const HeldJob& self, const Communicator& group) {
  self.With([&](Job& job, CallSite site) { job.AbortGroup(group, site); });
  ReleaseEndedCalls(/*all=*/true);
}

void BindGpuOptions(nb::module_& module) {
  const auto construct = [](GpuOptions* self, bool high_priority, std::optional<int> min_ctas,
                            std::optional<int> max_ctas) {
    new (self) GpuOptions{high_priority, min_ctas, max_ctas};
  };
  nb::class_<GpuOptions>(module, "GpuOptions")
      .def("__init__", construct, nb::kw_only(), "high_priority"_a = true,
           "min_ctas"_a = nb::none(), "max_ctas"_a = nb::none())
      .def_prop_ro("high_priority",
                   [](const GpuOptions& self) -> bool { return self.high_priority; })
      .def_ro("min_ctas", &GpuOptions::min_ctas)
      .def_ro("max_ctas", &GpuOptions::max_ctas)
      .def("__repr__", [](nb::handle self) {
        return nb::str("rankwise.GpuOptions(high_priority={}, min_ctas={}, max_ctas={})")
            .format(self.attr("high_priority"), self.attr("min_ctas"), self.attr("max_ctas"));
      });
}

void BindMesh(nb::module_& module) {
  nb::class_<Mesh>(module, "Mesh")
      .def("__getitem__", &Mesh::operator[], "axis"_a)
      .def("__iter__", [](nb::handle self) { return nb::iter(self.attr("axes")); })
      .def_prop_ro("axes",
                   [](const Mesh& self) {
                     nb::dict sizes;
                     for (const MeshAxis& axis : self.plan().axes())
                       sizes[nb::cast(axis.name)] = axis.size;
                     return sizes;
                   })
      .def("__repr__", [](const Mesh& self) {
        return fmt::format("<rankwise.Mesh {}>", self.plan().ToString());
      });
}

}  // namespace

void BindJob(nb::module_& module) {
  using Self = const HeldJob&;
  BindGpuOptions(module);
  BindMesh(module);
  nb::class_<bindings::LaunchedPlace>(module, "LaunchedPlace")
      .def_ro("rank", &bindings::LaunchedPlace::rank)
      .def_ro("size", &bindings::LaunchedPlace::size)
      .def_ro("self_connected", &bindings::LaunchedPlace::self_connected);
  module.def("launched_place", bindings::FindLaunchedPlace);
  const auto host_only = "host_only"_a = false;
  const auto overlap = "overlap_transfers"_a = false;
  const auto timeout = "timeout"_a = nb::none();
  const auto gpu = "gpu"_a = nb::none();
  const nb::kw_only named;
  nb::class_<HeldJob>(module, "Job")
      .def(nb::init<bool, MaybeGpu, nb::handle, std::optional<int>, std::optional<int>,
                    nb::handle>(),
           named, host_only, gpu, timeout, "rank"_a = nb::none(), "size"_a = nb::none(),
           "store"_a = nb::none())
      .def_prop_ro("rank", [](Self self) { return self.world.rank(); })
      .def_prop_ro("size", [](Self self) { return self.world.size(); })
      .def_prop_ro("local_rank", [](Self self) { return self.local_rank; })
      .def_prop_ro("location", [](Self self) { return NameOf(self.location); })
      .def_prop_ro("world", [](Self self) { return self.world; })
      .def_prop_ro("closed", &HeldJob::closed)
      .def("new_group", NewGroup, "name"_a, "ranks"_a, named, host_only, overlap, timeout, gpu)
      .def("split", Split, "parent"_a, "name"_a, named, "color"_a.none(), "key"_a = 0, host_only,
           overlap, timeout, gpu)
      .def("new_mesh", NewMesh, "axes"_a, named, host_only, overlap, timeout, gpu)
      .def("destroy_group", DestroyGroup, "group"_a)
      .def("abort_group", AbortGroup, "group"_a)
      .def("close", [](HeldJob& self) { self.End(std::nullopt); })
      .def(
          "abandon", [](HeldJob& self, const std::string& reason) { self.End(reason); },
          "reason"_a);
}

}  // namespace rankwise::python
