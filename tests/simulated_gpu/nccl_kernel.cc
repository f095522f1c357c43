#include "tests/simulated_gpu/nccl_kernel.h"

#include <algorithm>
#include <cstring>

#include "tests/simulated_gpu/memory.h"
#include "tests/simulated_gpu/nccl_reduce.h"
#include "tests/simulated_gpu/settings.h"

namespace simulated_gpu {
namespace {

constexpr size_t kHeaderBytes = sizeof(Signature);

size_t PayloadBytes(const Signature& header) { return header.count * SizeOf(header.type); }

Signature HeaderOf(const Call& call) {
  if (!call.point_to_point()) return call;
  return {.kind = Signature::kSend,
          .type = call.type,
          .count = call.count,
          .registered = call.registered};
}

// Whether, in the collective `call`, data goes from one rank to another.
bool Flows(const Call& call, int from, int to) {
  if (call.kind == Call::kReduce) return to == call.root;
  return call.kind != Call::kBroadcast || from == call.root;
}

bool MismatchHangs(const Signature& mine, const Signature& theirs) {
  const std::string& setting = TheSettings().mismatch;
  if (setting != "auto") return setting == "hang";
  return mine.kind != theirs.kind || PayloadBytes(mine) != PayloadBytes(theirs);
}

}  // namespace

size_t Call::bytes() const { return PayloadBytes(*this); }

size_t Call::InputBytes(const Communicator& communicator) const {
  if (kind == kRecv || (kind == kBroadcast && communicator.rank != root)) return 0;
  return bytes() * (kind == kReduceScatter ? communicator.ranks : 1);
}

size_t Call::OutputBytes(const Communicator& communicator) const {
  if (kind == kSend || (kind == kReduce && communicator.rank != root)) return 0;
  return bytes() * (kind == kAllGather ? communicator.ranks : 1);
}

NcclKernel::NcclKernel(std::shared_ptr<Communicator> communicator, const std::vector<Call>& calls)
    : communicator_(std::move(communicator)), token_(communicator_->kernel_token) {
  const int rank = communicator_->rank;
  for (const Call& call : calls) {
    std::vector<Message>& messages = tasks_.emplace_back(Task{call}).messages;
    if (call.point_to_point()) {
      messages.push_back({call.root, call.kind == Call::kSend});
      continue;
    }
    for (int peer = 0; peer < communicator_->ranks; ++peer) {
      if (peer != rank && Flows(call, rank, peer)) messages.push_back({peer, true});
      if (peer != rank && Flows(call, peer, rank)) messages.push_back({peer, false});
    }
  }
}

Channel& NcclKernel::ChannelOf(const Call& call, const Message& message) const {
  Fabric& fabric = *communicator_->fabric;
  auto& channels = call.point_to_point() ? fabric.point_to_point : fabric.collective;
  const int rank = communicator_->rank;
  return message.outgoing ? channels[rank][message.peer] : channels[message.peer][rank];
}

bool NcclKernel::Send(const Call& call, Message& message) const {
  Channel& channel = ChannelOf(call, message);
  const Signature header = HeaderOf(call);
  const size_t offset = call.kind == Call::kReduceScatter ? message.peer * call.bytes() : 0;
  const std::span payload(static_cast<const std::byte*>(call.input) + offset, call.bytes());
  while (message.moved < kHeaderBytes + payload.size()) {
    const size_t count = channel.Write(
        message.moved < kHeaderBytes ? std::as_bytes(std::span(&header, 1)).subspan(message.moved)
                                     : payload.subspan(message.moved - kHeaderBytes));
    if (count == 0) return false;
    message.moved += count;
  }
  // A collective's small messages are buffered, but ncclSend lasts until it has been received.
  return !call.point_to_point() || channel.read == channel.written;
}

bool NcclKernel::Receive(Task& task, Message& message) const {
  Channel& channel = ChannelOf(task.call, message);
  const auto read_all = [&](std::span<std::byte> part, size_t start) {
    while (message.moved < start + part.size()) {
      const size_t count = channel.Read(part.subspan(message.moved - start));
      if (count == 0) return false;
      message.moved += count;
    }
    return true;
  };
  if (!read_all(std::as_writable_bytes(std::span(&message.header, 1)), 0)) return false;
  if (message.header != HeaderOf(task.call)) {
    Signature otherwise = message.header;
    otherwise.registered = task.call.registered;
    if (otherwise == HeaderOf(task.call)) {
      Die("{} is given registered buffers on some ranks only", task.call.name);
    }
    if (MismatchHangs(HeaderOf(task.call), message.header)) return false;
    task.corrupt = true;
  }
  message.received.resize(PayloadBytes(message.header));
  return read_all(message.received, kHeaderBytes);
}

void NcclKernel::Advance(Task& task, std::set<ChannelEnd>& busy) const {
  Communicator& communicator = *communicator_;
  if (task.call.fails) {
    communicator.error = ncclRemoteError;
    return;
  }
  for (Message& message : task.messages) {
    const ChannelEnd end(&ChannelOf(task.call, message), message.outgoing);
    if (message.done || busy.contains(end)) continue;
    Member& peer = communicator.member(message.peer);
    const bool peer_had_left = peer.left;
    const size_t moved_before = message.moved;
    message.done = message.outgoing ? Send(task.call, message) : Receive(task, message);
    if (message.moved != moved_before) Ring(peer.bell);
    if (message.done) continue;
    busy.insert(end);
    // Only the network notices a closed connection.
    if (peer_had_left && peer.host != communicator.member(communicator.rank).host) {
      communicator.error = ncclRemoteError;
    }
  }
  task.done = std::ranges::all_of(task.messages, &Message::done);
  if (task.done) WriteOutput(task);
}

void NcclKernel::WriteOutput(const Task& task) const {
  const Call& call = task.call;
  const size_t output_bytes = call.OutputBytes(*communicator_);
  if (output_bytes == 0) return;
  auto* output = static_cast<std::byte*>(call.output);
  if (task.corrupt) {
    std::memset(output, kPoison, output_bytes);
    return;
  }
  const size_t rank = communicator_->rank;
  const size_t ranks = communicator_->ranks;
  const size_t shift = call.reordered ? 1 : 0;
  std::vector<const std::byte*> inputs(ranks);
  inputs[rank] = static_cast<const std::byte*>(call.input);
  for (const Message& message : task.messages) {
    if (!message.outgoing) inputs[message.peer] = message.received.data();
  }
  if (call.kind == Call::kAllGather) {
    for (size_t i = 0; i < ranks; ++i)
      std::memmove(output + i * call.bytes(), inputs[i], call.bytes());
  } else if (!call.reduces()) {
    std::memmove(output, inputs[call.root], output_bytes);
  } else if (call.kind != Call::kAllReduce) {
    if (call.kind == Call::kReduceScatter) inputs[rank] += rank * call.bytes();
    Reduce(inputs, (rank + 1 + shift) % ranks, output, call.count, call.type, call.op);
  } else {
    // Each part goes round the ring from a different rank, so the order depends on the position.
    for (size_t part = 0; part < ranks; ++part) {
      const size_t count = (call.count + part) / ranks;
      Reduce(inputs, (part + shift) % ranks, output, count, call.type, call.op);
      output += count * SizeOf(call.type);
      for (const std::byte*& input : inputs) input += count * SizeOf(call.type);
    }
  }
}

bool NcclKernel::Step() {
  const DeviceAccess access;
  std::set<ChannelEnd> busy;  // Messages on one channel keep their order.
  for (Task& task : tasks_) {
    if (task.done) continue;
    const Call& call = task.call;
    CheckRunningAccess(call.name, call.input, call.InputBytes(*communicator_));
    CheckRunningAccess(call.name, call.output, call.OutputBytes(*communicator_));
    if (communicator_->aborted) {
      task.corrupt = task.done = true;
      WriteOutput(task);
    } else {
      Advance(task, busy);
    }
  }
  return std::ranges::all_of(tasks_, &Task::done);
}

}  // namespace simulated_gpu
