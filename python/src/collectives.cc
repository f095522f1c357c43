#include "arguments.h"
#include "call_site.h"
#include "gil.h"
#include "rankwise/parallel/bindings.h"
#include "rankwise/parallel/training/values.h"
#include "tensor.h"
#include "work.h"

namespace rankwise::python {
namespace {

using MaybeCounts = const std::optional<Counts>&;

// Borrows the arrays of one call.
class Buffers {
 public:
  struct Views {
    const TensorView& input;
    const TensorView& output;
  };

  // A Call is made for no group in particular, and has no `rank`.
  Buffers(Borrowed& memory, std::string_view function, const HeldStream& stream,
          std::optional<int> rank)
      : memory_(memory), function_(function), stream_(stream), rank_(rank) {}

  bool MayBeRoot(int64_t root) const { return !rank_ || *rank_ == root; }
  bool MayBeOther(int64_t root) const { return rank_ != root; }

  const TensorView& Input(nb::handle array, bool optional = false) {
    if (!optional || !array.is_none()) memory_.input.Borrow(array, {"input", function_}, stream_);
    return memory_.input.view();
  }
  const TensorView& Output(nb::handle array, bool optional = false) {
    if (!optional || !array.is_none()) memory_.output.Borrow(array, {"output", function_}, stream_);
    memory_.output.RequireWritable();
    return memory_.output.view();
  }
  // With no output the call runs in place, and then `writes` says whether it does on this rank.
  Views Both(nb::handle input, nb::handle output, bool writes = true) {
    if (!output.is_none()) return {Input(input), Output(output)};
    memory_.output.Borrow(input, {"buffer", function_}, stream_);
    if (writes) memory_.output.RequireWritable();
    return {memory_.output.view(), memory_.output.view()};
  }

  const CallSite site = CallersSite();

 private:
  Borrowed& memory_;
  std::string_view function_;
  const HeldStream& stream_;
  std::optional<int> rank_;
};

CallTimeout TimeoutOf(nb::handle timeout) {
  return timeout.is_none() ? std::nullopt : CallTimeout(ToTimeout(timeout));
}

Counts TableOf(MaybeCounts counts) {
  if (counts && counts->empty()) Throw<ValueError>("a table of counts cannot be empty");
  return counts.value_or(Counts());
}

Call AllReduce(Buffers& buffers, nb::handle input, nb::handle output, std::string_view op) {
  const auto [from, to] = buffers.Both(input, output);
  return Call::AllReduce(from, to, {.op = ToReduceOp(op)}, buffers.site);
}

Call Reduce(Buffers& buffers, nb::handle input, nb::handle output, int64_t root,
            std::string_view op) {
  const auto [from, to] = buffers.Both(input, output, buffers.MayBeRoot(root));
  return Call::Reduce(from, to, {.op = ToReduceOp(op), .root = root}, buffers.site);
}

Call Broadcast(Buffers& buffers, nb::handle input, nb::handle output, int64_t root) {
  const auto [from, to] = input.is_none() && !output.is_none()
                              ? Buffers::Views{buffers.Input(input, true), buffers.Output(output)}
                              : buffers.Both(input, output, buffers.MayBeOther(root));
  return Call::Broadcast(from, to, {.root = root}, buffers.site);
}

Call AllGather(Buffers& buffers, nb::handle input, nb::handle output, MaybeCounts counts) {
  const auto [from, to] = buffers.Both(input, output);
  const AllGatherOptions options = {.counts = TableOf(counts)};
  return output.is_none() ? Call::AllGather(to, options, buffers.site)
                          : Call::AllGather(from, to, options, buffers.site);
}

Call Gather(Buffers& buffers, nb::handle input, nb::handle output, int64_t root,
            MaybeCounts counts) {
  return Call::Gather(buffers.Input(input), buffers.Output(output, /*optional=*/true),
                      {.counts = TableOf(counts), .root = root}, buffers.site);
}

Call Scatter(Buffers& buffers, nb::handle input, nb::handle output, int64_t root,
             MaybeCounts counts) {
  return Call::Scatter(buffers.Input(input, /*optional=*/true), buffers.Output(output),
                       {.counts = TableOf(counts), .root = root}, buffers.site);
}

Call ReduceScatter(Buffers& buffers, nb::handle input, nb::handle output, std::string_view op,
                   MaybeCounts counts) {
  return Call::ReduceScatter(buffers.Input(input), buffers.Output(output),
                             {.counts = TableOf(counts), .op = ToReduceOp(op)}, buffers.site);
}

Call AllToAll(Buffers& buffers, nb::handle input, nb::handle output, MaybeCounts send_counts,
              MaybeCounts recv_counts) {
  const auto [from, to] = buffers.Both(input, output);
  return Call::AllToAll(from, to,
                        {.recv_counts = TableOf(recv_counts), .send_counts = TableOf(send_counts)},
                        buffers.site);
}

Call Send(Buffers& buffers, nb::handle input, int64_t peer, int64_t tag) {
  return Call::Send(buffers.Input(input), {.peer = peer, .tag = tag}, buffers.site);
}

Call Recv(Buffers& buffers, nb::handle output, int64_t peer, int64_t tag) {
  return Call::Recv(buffers.Output(output), {.peer = peer, .tag = tag}, buffers.site);
}

struct Swap {
  const TensorView& input;
  const TensorView& output;
  int64_t to;
  int64_t source;
  CallSite site;
};

Swap SendRecv(Buffers& buffers, nb::handle input, nb::handle output, int64_t to, int64_t source) {
  const auto [from, into] = buffers.Both(input, output);
  return {from, into, to, source, buffers.site};
}

void RunOn(const Communicator& group, Call& call, Stream stream, const CallTimeout& timeout) {
  group.Run(std::move(call), stream, timeout);
}
Work StartOn(const Communicator& group, Call& call, Stream stream, const CallTimeout& timeout) {
  return group.Start(std::move(call), stream, timeout);
}

void RunOn(const Communicator& group, const Swap& swap, Stream stream, const CallTimeout& timeout) {
  group.SendRecv(swap.input, swap.output,
                 {.from = swap.source, .stream = stream, .to = swap.to, .timeout = timeout},
                 swap.site);
}
Work StartOn(const Communicator& group, const Swap& swap, Stream stream,
             const CallTimeout& timeout) {
  return group.SendRecvAsync(
      swap.input, swap.output,
      {.from = swap.source, .stream = stream, .to = swap.to, .timeout = timeout}, swap.site);
}

void RunOn(const Communicator& group, std::vector<Call>& calls, Stream stream,
           const CallTimeout& timeout) {
  group.Batch(std::move(calls), {.stream = stream, .timeout = timeout});
}
Work StartOn(const Communicator& group, std::vector<Call>& calls, Stream stream,
             const CallTimeout& timeout) {
  return group.BatchAsync(std::move(calls), {.stream = stream, .timeout = timeout});
}

template <class Request>
void RunRequest(const Communicator& group, Request& request, const CallStreams& streams,
                nb::handle limit) {
  const CallTimeout timeout = TimeoutOf(limit);
  WithoutGil([&] {
    streams.Enter();
    RunOn(group, request, streams.chosen().stream, timeout);
    streams.Leave();
  });
  ReleaseEndedCalls();
}

template <class Request>
HeldWork StartRequest(const Communicator& group, Request& request, std::unique_ptr<Borrowed> memory,
                      CallStreams streams, nb::handle limit) {
  const CallTimeout timeout = TimeoutOf(limit);
  ReleaseEndedCalls();
  HeldWork work(std::move(memory), std::move(streams));
  WithoutGil(
      [&] { work.Begin([&](Stream stream) { return StartOn(group, request, stream, timeout); }); });
  return work;
}

void AddStreams(CallStreams& streams, const Borrowed& memory) {
  streams.Add(memory.input);
  streams.Add(memory.output);
}

// rankwise.Call.
struct HeldCall {
  std::unique_ptr<Borrowed> memory;
  Call call;
};

// Takes no more of an iterable than a batch can hold.
nb::tuple ToBatch(const nb::iterable& items) {
  const auto require_room = [](size_t calls) {
    if (std::cmp_greater(calls, kMaxBatchSize))
      Throw<ValueError>("a batch holds at most {} calls", kMaxBatchSize);
  };
  if (PyList_CheckExact(items.ptr()) || PyTuple_CheckExact(items.ptr())) {
    require_room(nb::len(items));
    return nb::tuple(items);
  }
  nb::list taken;
  for (const nb::handle item : items) {
    taken.append(item);
    require_room(taken.size());
  }
  return nb::tuple(taken);
}

std::vector<Call> Unpack(const nb::tuple& items, CallStreams& streams) {
  std::vector<Call> calls;
  calls.reserve(items.size());
  for (const nb::handle item : items) {
    const HeldCall* held = nullptr;
    if (!nb::try_cast(item, held) || held == nullptr) {
      Throw<TypeError>("a batch holds rankwise.Calls, not a {}", TypeNameOf(item));
    }
    AddStreams(streams, *held->memory);
    calls.push_back(held->call);
  }
  return calls;
}

void Batch(const Communicator& group, const nb::iterable& items, nb::handle stream,
           nb::handle timeout) {
  const nb::tuple held = ToBatch(items);
  CallStreams streams(stream);
  std::vector<Call> calls = Unpack(held, streams);
  RunRequest(group, calls, streams, timeout);
}

HeldWork BatchAsync(const Communicator& group, const nb::iterable& items, nb::handle stream,
                    nb::handle timeout) {
  const nb::tuple held = ToBatch(items);
  CallStreams streams(stream);
  std::vector<Call> calls = Unpack(held, streams);
  auto memory = std::make_unique<Borrowed>();
  memory->calls = held;
  return StartRequest(group, calls, std::move(memory), std::move(streams), timeout);
}

struct Classes {
  nb::class_<Communicator>& group;
  nb::class_<HeldCall>& call;
};

// Gives a collective its three forms: blocking, asynchronous, and as a Call for a batch.
template <class Request, class... Args, class... Names>
void Define(Classes classes, const char* name, Request (*make)(Buffers&, Args...),
            const Names&... names) {
  const auto describe = [=](const Communicator& group, Borrowed& memory, CallStreams& streams,
                            Args... args) {
    Buffers buffers(memory, name, streams.chosen(), group.rank());
    Request request = make(buffers, args...);
    AddStreams(streams, memory);
    return request;
  };
  const auto run = [=](const Communicator& group, Args... args, nb::handle stream,
                       nb::handle timeout) {
    Borrowed memory;
    CallStreams streams(stream);
    Request request = describe(group, memory, streams, args...);
    RunRequest(group, request, streams, timeout);
  };
  const auto start = [=](const Communicator& group, Args... args, nb::handle stream,
                         nb::handle timeout) {
    auto memory = std::make_unique<Borrowed>();
    CallStreams streams(stream);
    Request request = describe(group, *memory, streams, args...);
    return StartRequest(group, request, std::move(memory), std::move(streams), timeout);
  };
  classes.group.def(name, run, names..., "stream"_a = nb::none(), "timeout"_a = nb::none());
  classes.group.def(fmt::format("{}_async", name).c_str(), start, names..., "stream"_a = nb::none(),
                    "timeout"_a = nb::none());
  if constexpr (std::same_as<Request, Call>) {
    const auto hold = [=](Args... args) {
      auto memory = std::make_unique<Borrowed>();
      const HeldStream default_stream;
      Buffers buffers(*memory, name, default_stream, std::nullopt);
      Call call = make(buffers, args...);
      return HeldCall{std::move(memory), std::move(call)};
    };
    classes.call.def_static(name, hold, names...);
  }
}

void DefineCollectives(Classes classes) {
  const auto input = "input"_a.none();
  const auto output = "output"_a.none();
  const auto in_place = "output"_a = nb::none();
  const auto op = "op"_a = "sum";
  const auto counts = "counts"_a = nb::none();
  const nb::kw_only named;
  Define(classes, "all_reduce", AllReduce, input, in_place, named, op);
  Define(classes, "reduce", Reduce, input, in_place, named, "root"_a, op);
  Define(classes, "broadcast", Broadcast, input, in_place, named, "root"_a);
  Define(classes, "all_gather", AllGather, input, in_place, named, counts);
  Define(classes, "gather", Gather, input, in_place, named, "root"_a, counts);
  Define(classes, "scatter", Scatter, input, output, named, "root"_a, counts);
  Define(classes, "reduce_scatter", ReduceScatter, input, output, named, op, counts);
  Define(classes, "all_to_all", AllToAll, input, in_place, named, "send_counts"_a = nb::none(),
         "recv_counts"_a = nb::none());
  Define(classes, "send", Send, input, named, "peer"_a, "tag"_a = 0);
  Define(classes, "recv", Recv, output, named, "peer"_a, "tag"_a = 0);
  Define(classes, "send_recv", SendRecv, input, in_place, named, "to"_a, "source"_a);
  classes.group.def("batch", Batch, "calls"_a, named, "stream"_a = nb::none(),
                    "timeout"_a = nb::none());
  classes.group.def("batch_async", BatchAsync, "calls"_a, named, "stream"_a = nb::none(),
                    "timeout"_a = nb::none());
}

HeldWork RecvFromAnyAsync(const Communicator& group, nb::handle output, int64_t tag,
                          nb::handle timeout) {
  const RecvFromAnyOptions options = {.tag = tag, .timeout = TimeoutOf(timeout)};
  auto memory = std::make_unique<Borrowed>();
  CallStreams streams{nb::none()};
  Buffers buffers(*memory, "recv_from_any", streams.chosen(), group.rank());
  const TensorView& view = buffers.Output(output);
  ReleaseEndedCalls();
  HeldWork work(std::move(memory), std::move(streams));
  WithoutGil([&] {
    work.Begin([&](Stream) { return group.RecvFromAnyAsync(view, options, buffers.site); });
  });
  return work;
}

int RecvFromAny(const Communicator& group, nb::handle output, int64_t tag, nb::handle timeout) {
  return RecvFromAnyAsync(group, output, tag, timeout).Sender();
}

void Barrier(const Communicator& group, nb::handle timeout) {
  const BarrierOptions options = {.timeout = TimeoutOf(timeout)};
  const CallSite site = CallersSite();
  WithoutGil([&] { group.Barrier(options, site); });
  ReleaseEndedCalls();
}

HeldWork BarrierAsync(const Communicator& group, nb::handle timeout) {
  const BarrierOptions options = {.timeout = TimeoutOf(timeout)};
  const CallSite site = CallersSite();
  HeldWork work(nullptr, CallStreams(nb::none()));
  WithoutGil([&] { work.Begin([&](Stream) { return group.BarrierAsync(options, site); }); });
  return work;
}

void SynchronizeGroup(const Communicator& group) {
  WithoutGil([&] { group.Synchronize(); });
  ReleaseEndedCalls(/*all=*/true);
}

void FollowWriters(const Communicator& group, uintptr_t address, int64_t size, nb::handle stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const ConstTensorView memory(reinterpret_cast<const uint8_t*>(address), {size}, Location::kGpu);
  const Stream follower = ToStream(stream).stream;
  WithoutGil([&] { bindings::FollowWriters(group, memory, follower); });
}

template <bool kRegistered>
HeldTensor NewTensor(const Communicator& group, nb::handle shape, nb::handle dtype,
                     std::optional<std::string_view> location, nb::handle stream) {
  const HeldStream home = ToStream(stream);
  const TensorOptions options = {.location = ToLocation(location), .stream = home.stream};
  const Shape dims = ToShape(shape);
  const DType type = ToDType(dtype);
  const CallSite site = CallersSite();
  return {home, WithoutGil([&] {
            return kRegistered ? group.NewRegisteredTensor(dims, type, options, site)
                               : group.NewTensor(dims, type, options);
          })};
}

nb::object ReduceValue(const Communicator& group, nb::handle value, std::string_view name) {
  const CallSite site = CallersSite();
  const ReduceOp op = ToReduceOp(name);
  const auto reduce = [&](auto own) {
    return nb::cast(WithoutGil([&] { return AllReduceValue(group, own, op, site); }));
  };
  // NumPy's scalars and tensors of one element have item().
  const bool is_plain = PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr());
  const nb::object plain =
      !is_plain && nb::hasattr(value, "item") ? value.attr("item")() : nb::borrow(value);
  if (PyBool_Check(plain.ptr())) return reduce(plain.is(Py_True));
  if (PyFloat_Check(plain.ptr())) return reduce(PyFloat_AsDouble(plain.ptr()));
  if (PyLong_Check(plain.ptr())) return reduce(ToInteger(plain, "the value"));
  Throw<TypeError>("the value must be a bool, an int or a float, not {}", TypeNameOf(value));
}

nb::bytes BroadcastBytes(const Communicator& group, const std::optional<nb::bytes>& data,
                         int64_t root) {
  if (!data && root == group.rank()) Throw<TypeError>("the root must pass bytes, not None");
  const CallSite site = CallersSite();
  const std::string_view own = data ? std::string_view(data->c_str(), data->size()) : "";
  const std::string text = WithoutGil([&] { return BroadcastString(group, own, root, site); });
  return nb::bytes(text.data(), text.size());
}

nb::list AllGatherBytes(const Communicator& group, const nb::bytes& data) {
  const CallSite site = CallersSite();
  const std::string_view own(data.c_str(), data.size());
  nb::list all;
  for (const std::string& text : WithoutGil([&] { return AllGatherStrings(group, own, site); }))
    all.append(nb::bytes(text.data(), text.size()));
  return all;
}

}  // namespace

void BindCollectives(nb::module_& module) {
  nb::class_<HeldCall> call(module, "Call");
  nb::class_<Communicator> group(module, "Communicator");
  DefineCollectives({group, call});
  group.def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("size", &Communicator::size)
      .def_prop_ro("name", &Communicator::name)
      .def_prop_ro("ranks", [](const Communicator& self) { return self.group().ranks(); })
      .def_prop_rw(
          "timeout", [](const Communicator& self) { return self.timeout().count(); },
          [](const Communicator& self, nb::handle timeout) {
            self.set_timeout(ToTimeout(timeout));
          })
      .def("recv_from_any", RecvFromAny, "output"_a, nb::kw_only(), "tag"_a = 0,
           "timeout"_a = nb::none())
      .def("recv_from_any_async", RecvFromAnyAsync, "output"_a, nb::kw_only(), "tag"_a = 0,
           "timeout"_a = nb::none())
      .def("barrier", Barrier, nb::kw_only(), "timeout"_a = nb::none())
      .def("barrier_async", BarrierAsync, nb::kw_only(), "timeout"_a = nb::none())
      .def("synchronize", SynchronizeGroup)
      .def("_follow_writers", FollowWriters, "address"_a, "size"_a, "stream"_a)
      .def_prop_ro("_overlaps_gpu_calls", bindings::OverlapsGpuCalls)
      .def("new_tensor", NewTensor<false>, "shape"_a, "dtype"_a = "float32", nb::kw_only(),
           "location"_a = nb::none(), "stream"_a = nb::none())
      .def("new_registered_tensor", NewTensor<true>, "shape"_a, "dtype"_a = "float32",
           nb::kw_only(), "location"_a = nb::none(), "stream"_a = nb::none())
      .def("all_reduce_value", ReduceValue, "value"_a, nb::kw_only(), "op"_a = "sum")
      .def("broadcast_bytes", BroadcastBytes, "data"_a.none(), nb::kw_only(), "root"_a)
      .def("all_gather_bytes", AllGatherBytes, "data"_a)
      .def(
          "__eq__",
          [](const Communicator& self, const Communicator& other) { return self == other; },
          nb::is_operator())
      .def("__hash__",
           [](const Communicator& self) { return reinterpret_cast<intptr_t>(&self.state()); })
      .def("__repr__", [](const Communicator& self) {
        return fmt::format("<rankwise.Communicator \"{}\", rank {} of {}>", self.name(),
                           self.rank(), self.size());
      });
}

}  // namespace rankwise::python
