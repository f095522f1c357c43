#include "rankwise/parallel/training/sampler_state.h"

#include <nlohmann/json.hpp>

#include "context/log.h"

namespace rankwise {
namespace {

using internal::Throw;
using nlohmann::json;

// A number that has been through a double may have lost digits, so only integers are taken.
uint64_t WholeNumber(const json& object, const char* name, uint64_t highest = INT64_MAX) {
  const auto field = object.find(name);
  if (field == object.end() || !field->is_number_unsigned() || field->get<uint64_t>() > highest) {
    Throw<ValueError>("a sampler's state needs \"{}\", an integer from 0 to {}", name, highest);
  }
  return *field;
}

}  // namespace

std::string SamplerState::ToJson() const {
  return json{{"version", kVersion},  {"epoch", epoch}, {"items", items},
              {"position", position}, {"seed", seed},   {"shuffle", shuffle}}
      .dump();
}

SamplerState SamplerState::FromJson(std::string_view text) {
  const json object = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) Throw<ValueError>("a sampler's state must be a JSON object");
  if (const uint64_t version = WholeNumber(object, "version"); version != kVersion) {
    Throw<ValueError>("a sampler's state has version {}, but this Rankwise reads version {}",
                      version, kVersion);
  }
  const auto shuffle = object.find("shuffle");
  if (shuffle == object.end() || !shuffle->is_boolean()) {
    Throw<ValueError>("a sampler's state needs \"shuffle\", true or false");
  }
  return {.epoch = static_cast<int64_t>(WholeNumber(object, "epoch")),
          .items = static_cast<int64_t>(WholeNumber(object, "items")),
          .position = static_cast<int64_t>(WholeNumber(object, "position")),
          .seed = WholeNumber(object, "seed", UINT64_MAX),
          .shuffle = *shuffle};
}

}  // namespace rankwise
