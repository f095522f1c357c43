#include "rankwise/parallel/shm/shm_pipe.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kRingChunks = 4;
constexpr int64_t kMaxChunkBytes = 64 << 10;

int64_t ChunkBytes(int64_t message) {
  return std::clamp<int64_t>(message / 8 / 64 * 64, 4 << 10, kMaxChunkBytes);
}

uint64_t HashOf(const Transfer& transfer) {
  return transfer.call == nullptr ? 0 : Hash(transfer.call->signature);
}

}  // namespace

ShmPipe::End& ShmPipe::EndOf(const Team::Mate& owner, int mate, bool sending) {
  End* const ends = reinterpret_cast<End*>(owner.block + sizeof(ShmCollectives::Control));
  return ends[2 * mate + (sending ? 1 : 0)];
}

ShmPipe::ShmPipe(const Team& team, int mate, bool sending)
    : arena_(*team.arena),
      peer_(team.mates[mate]),
      salt_(team.self().salt),
      own_(EndOf(team.self(), mate, sending)),
      other_(EndOf(peer_, team.rank, !sending)) {
  // The peer looks at these only after it has seen a notice.
  own_.chunks.Set(salt_, 0);
  own_.finished.Set(salt_, 0);
}

void ShmPipe::Start(const Transfer& transfer) {
  End::Notice& notice = own_.notices[++messages_ % 2];
  matched_ = false;
  moved_ = 0;
  if (transfer.call != nullptr) notice.call = {transfer.call->signature, transfer.call->site};
  if (transfer.sending && transfer.bytes <= kInlineBytes) {
    CopyBytes(notice.payload, transfer.data, transfer.bytes);
  } else if (transfer.sending) {
    source_ = {arena_.OffsetOf(transfer.data), /*whole=*/true};
    if (source_.offset == Arena::kNowhere) {
      ring_ = arena_.Take(kRingChunks * kMaxChunkBytes);
      source_ = {ring_.offset(), /*whole=*/false};
    }
    std::memcpy(notice.payload, &source_, sizeof(source_));
    WriteChunk(transfer);
  }
  notice.hash = HashOf(transfer);
  notice.number.Set(salt_, messages_);
}

Pipe::Progress ShmPipe::Advance(const Transfer& transfer) {
  if (!matched_) {
    const End::Notice& notice = other_.notices[messages_ % 2];
    if (!notice.number.Reached(peer_.salt, messages_)) return Progress::kNone;
    if (notice.hash != HashOf(transfer)) return Progress::kMismatch;
    if (transfer.bytes <= kInlineBytes) {
      if (!transfer.sending) CopyBytes(transfer.data, notice.payload, transfer.bytes);
      return Finish();
    }
    if (!transfer.sending) std::memcpy(&source_, notice.payload, sizeof(source_));
    matched_ = true;
  }
  if (moved_ < transfer.bytes) {
    const bool moved = transfer.sending ? WriteChunk(transfer) : ReadChunk(transfer);
    return moved ? Progress::kSome : Progress::kNone;
  }
  // The sender's memory is in use until the last chunk has been read.
  if (transfer.sending && other_.chunks.Below(peer_.salt, chunks_)) return Progress::kNone;
  ring_ = {};
  return Finish();
}

bool ShmPipe::WriteChunk(const Transfer& transfer) {
  int64_t bytes = transfer.bytes;
  if (!source_.whole) {
    const int64_t chunk = ChunkBytes(transfer.bytes);
    if (moved_ >= kRingChunks * chunk &&
        other_.chunks.Below(peer_.salt, chunks_ - kRingChunks + 1)) {
      return false;
    }
    bytes = std::min(chunk, transfer.bytes - moved_);
    std::memcpy(ring_.data() + moved_ % (kRingChunks * chunk), transfer.data + moved_, bytes);
  }
  moved_ += bytes;
  own_.chunks.Set(salt_, ++chunks_);
  return true;
}

bool ShmPipe::ReadChunk(const Transfer& transfer) {
  if (other_.chunks.Below(peer_.salt, chunks_ + 1)) return false;
  const int64_t chunk = source_.whole ? transfer.bytes : ChunkBytes(transfer.bytes);
  const int64_t bytes = std::min(chunk, transfer.bytes - moved_);
  std::memcpy(transfer.data + moved_,
              peer_.memory + source_.offset + moved_ % (kRingChunks * chunk), bytes);
  moved_ += bytes;
  own_.chunks.Set(salt_, ++chunks_);
  return true;
}

Pipe::Progress ShmPipe::Finish() {
  own_.finished.Set(salt_, messages_);
  return Progress::kDone;
}

}  // namespace rankwise::internal
