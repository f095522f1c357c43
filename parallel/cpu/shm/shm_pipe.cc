#include "parallel/cpu/shm/shm_pipe.h"

#include "parallel/cpu/shm/payload.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kRingChunks = 4;
constexpr int64_t kMaxChunkBytes = 64 << 10;

int64_t ChunkBytes(int64_t message) {
  return std::clamp<int64_t>(message / 4 / 64 * 64, 8 << 10, kMaxChunkBytes);
}

uint64_t HashOf(const Transfer& transfer) {
  return transfer.call == nullptr ? 0 : Hash(transfer.call->signature);
}

}  // namespace

ShmPipe::End& ShmPipe::EndOf(const Neighbours::Member& owner, int other, bool sending,
                             Track track) const {
  End* const ends = reinterpret_cast<End*>(owner.block + sizeof(ShmCollectives::Control));
  const int pair = static_cast<int>(track) * neighbours_.size() + other;
  return ends[2 * pair + (sending ? 1 : 0)];
}

ShmPipe::ShmPipe(const Neighbours& neighbours, int other, bool sending, Track track)
    : neighbours_(neighbours),
      peer_(neighbours.members[other]),
      salt_(neighbours.self().salt),
      own_(EndOf(neighbours.self(), other, sending, track)),
      other_(EndOf(peer_, neighbours.rank, !sending, track)) {
  // The peer looks at these only after it has seen a header.
  own_.chunks.Set(salt_, 0);
  own_.finished.Set(salt_, 0);
}

ShmPipe::~ShmPipe() {
  if (neighbours_.gate->closed()) ring_.Quarantine();
}

void ShmPipe::Start(const Transfer& transfer) {
  End::Header& header = own_.headers[++messages_ % 2];
  const uint64_t hash = HashOf(transfer);
  matched_ = false;
  moved_ = 0;
  if (transfer.call != nullptr) {
    header.call.Update(transfer.call->signature, transfer.call->site, header_files_[messages_ % 2]);
  }
  if (transfer.bytes > kInlineBytes) {
    // A sender can help only a receiver that lets it.
    own_offer_ = {transfer.sending || transfer.alone
                      ? neighbours_.gate->Expose(transfer.data, transfer.bytes)
                      : Exposed()};
    const bool by_kernel = transfer.sending && kernel_choice_.Choose(neighbours_, transfer.bytes);
    kernel_choice_.Start();  // Not at the match, which a receive of this rank's could hide.
    if (transfer.sending && !own_offer_.buffer.Reachable(by_kernel)) {
      ring_ = neighbours_.arena->Take(kRingChunks * kMaxChunkBytes);
      own_offer_.ring = ring_.position();
      WriteChunk(transfer);
    }
    std::memcpy(header.payload, &own_offer_, sizeof(own_offer_));
  } else if (transfer.sending) {
    WritePayload(header.payload, {transfer.data, static_cast<size_t>(transfer.bytes)}, stager_);
  }
  header.hash = hash;
  header.number.Set(salt_, messages_);
}

Pipe::Progress ShmPipe::Advance(const Transfer& transfer) {
  if (!matched_) {
    const End::Header& header = other_.headers[messages_ % 2];
    if (!transfer.sending) PrefetchPayload(header.payload, transfer.bytes);
    if (!header.number.Reached(peer_.salt, messages_)) return Progress::kNone;
    if (header.hash != HashOf(transfer)) return Progress::kMismatch;
    if (transfer.bytes <= kInlineBytes) {
      if (!transfer.sending) CopyBytes(transfer.data, header.payload, transfer.bytes);
      return Finish();
    }
    std::memcpy(&peer_offer_, header.payload, sizeof(peer_offer_));
    matched_ = true;
  }
  const bool direct = (transfer.sending ? own_offer_ : peer_offer_).ring == Arena::kNowhere;
  if (moved_ < transfer.bytes) {
    if (direct) CopyDirectly(transfer);
    const bool moved = direct || (transfer.sending ? WriteChunk(transfer) : ReadChunk(transfer));
    return moved ? Progress::kSome : Progress::kNone;
  }
  // This end's memory is in use until the other has done its last chunk.
  if (other_.chunks.Below(peer_.salt, chunks_)) return Progress::kNone;
  if (!transfer.sending)
    neighbours_.gate->RequireStillShared(own_offer_.buffer, transfer.data, transfer.bytes);
  kernel_choice_.Stop();
  ring_ = {};
  if (transfer.bytes >= kStreamFromBytes) FinishStreaming();
  return Finish();
}

void ShmPipe::CopyDirectly(const Transfer& transfer) {
  const Exposed& source = (transfer.sending ? own_offer_ : peer_offer_).buffer;
  const Exposed& destination = (transfer.sending ? peer_offer_ : own_offer_).buffer;
  const bool past_cache = transfer.bytes >= kStreamFromBytes;
  // As in direct.cc, a mapped buffer that fits a cache is best read.
  const bool by_kernel = !source.Reachable(false);
  const bool shared = (by_kernel || past_cache) && destination.Reachable(by_kernel);
  const int64_t pushed = shared ? transfer.bytes / 128 * 64 : 0;
  const Neighbour& neighbour = *peer_.neighbour;
  if (transfer.sending && pushed > 0) {
    const Gate::Writing writing(neighbours_.self().gate(), salt_);
    peer_.RequireOpenGate();
    neighbour.Write(transfer.data, destination, 0, pushed, past_cache);
    if (past_cache) FinishStreaming();
  } else if (!transfer.sending) {
    neighbour.Read(peer_offer_.buffer, pushed, transfer.data + pushed, transfer.bytes - pushed,
                   past_cache);
    peer_.RequireOpenGate();
  }
  if (past_cache) FinishStreaming();
  moved_ = transfer.bytes;
  own_.chunks.Set(salt_, ++chunks_);
}

bool ShmPipe::WriteChunk(const Transfer& transfer) {
  const int64_t chunk = ChunkBytes(transfer.bytes);
  if (moved_ >= kRingChunks * chunk && other_.chunks.Below(peer_.salt, chunks_ - kRingChunks + 1)) {
    return false;
  }
  const int64_t bytes = std::min(chunk, transfer.bytes - moved_);
  stager_.Write(ring_.data() + moved_ % (kRingChunks * chunk), transfer.data + moved_, bytes);
  moved_ += bytes;
  own_.chunks.Set(salt_, ++chunks_);
  return true;
}

bool ShmPipe::ReadChunk(const Transfer& transfer) {
  if (other_.chunks.Below(peer_.salt, chunks_ + 1)) return false;
  const int64_t chunk = ChunkBytes(transfer.bytes);
  const int64_t bytes = std::min(chunk, transfer.bytes - moved_);
  CopyBytes(transfer.data + moved_,
            peer_.neighbour->At(peer_offer_.ring) + moved_ % (kRingChunks * chunk), bytes,
            transfer.bytes >= kStreamFromBytes);
  moved_ += bytes;
  own_.chunks.Set(salt_, ++chunks_);
  return true;
}

Pipe::Progress ShmPipe::Finish() {
  own_.finished.Set(salt_, messages_);
  return Progress::kDone;
}

}  // namespace rankwise::internal
