#include "parallel/health/notices.h"

#include <nlohmann/json.hpp>

namespace rankwise::internal {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Need, peer, type, number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Creation, name, ranks, host_only, overlap_transfers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, type, text, printed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Probe, origin, origin_group, origin_serial, asker, group, need,
                                   on_gpu, call, creation, visited, lines, proven, disputant,
                                   dispute)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GroupFailure, group, failure)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Loss, rank, failure)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Query, asker, inquiry, group, collective)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankStatus, rank, healthy, collectives, in_call, text)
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
std::string Encode(const Notice& message) {
  const auto body =
      std::visit([](const auto& content) { return nlohmann::json(content); }, message);
  std::string bytes;
  nlohmann::json::to_msgpack(nlohmann::json::array({message.index(), body}), bytes);
  return bytes;
}

Notice Decode(const std::string& bytes) {
  const nlohmann::json message = nlohmann::json::from_msgpack(bytes);
  return FromJson(message.at(0), message.at(1));
}

}  // namespace rankwise::internal
