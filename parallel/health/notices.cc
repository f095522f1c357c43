#include "parallel/health/notices.h"

#include <nlohmann/json.hpp>

namespace rankwise::internal {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Need, peer, type, number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CtaLimits, least, most)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Creation, name, ranks, host_only, overlap_transfers, ctas)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, type, text, printed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Probe, origin, origin_group, origin_serial, asker, group, need,
                                   on_gpu, call, creation, visited, lines, proven, disputant,
                                   dispute)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GroupFailure, group, failure)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LastCall, rank, failure)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Loss, rank, failure, died)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hold, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Acknowledgement, rank)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Query, asker, inquiry, group, collective)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankStatus, rank, healthy, left, collectives, in_call, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, inquiry, ranks)

namespace {

template <size_t kIndex = 0>
Notice FromJson(size_t index, const nlohmann::json& body) {
  if constexpr (kIndex + 1 < std::variant_size_v<Notice>) {
    if (index != kIndex) return FromJson<kIndex + 1>(index, body);
  }
  return body.get<std::variant_alternative_t<kIndex, Notice>>();
}

}  // namespace

// MessagePack, unlike JSON, carries names that are not UTF-8.
std::string Encode(const Envelope& envelope) {
  const auto body =
      std::visit([](const auto& content) { return nlohmann::json(content); }, envelope.notice);
  std::string bytes;
  nlohmann::json::to_msgpack(
      nlohmann::json::array({envelope.notice.index(), body, envelope.acknowledge_to}), bytes);
  return bytes;
}

Envelope Decode(const std::string& bytes) {
  const nlohmann::json message = nlohmann::json::from_msgpack(bytes);
  return {FromJson(message.at(0), message.at(1)), message.at(2)};
}

}  // namespace rankwise::internal
