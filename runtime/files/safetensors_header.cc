#include "runtime/files/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <tuple>

#include "context/log.h"

namespace rankwise::internal {
namespace {

using nlohmann::json;
using Entry = SafetensorsHeader::Entry;

[[noreturn]] void ThrowDamaged(const File& file, std::string_view reason) {
  Throw<IOError>("\"{}\" is not a checkpoint, or is damaged: {}", file.name(), reason);
}

// Refuses a key that an object has twice, of which json::parse would silently keep the last.
class RepeatedKeyCheck : public json::json_sax_t {
 public:
  explicit RepeatedKeyCheck(const File& file) : file_(file) {}

  bool start_object(size_t /*size*/) override {
    open_objects_.emplace_back();
    return true;
  }
  bool key(std::string& key) override {
    if (open_objects_.back().insert(key).second) return true;
    ThrowDamaged(file_, fmt::format("its header has the key \"{}\" twice", key));
  }
  bool end_object() override {
    open_objects_.pop_back();
    return true;
  }
  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const json::exception& error) override {
    ThrowDamaged(file_, error.what());
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(json::binary_t& /*value*/) override { return true; }
  bool start_array(size_t /*size*/) override { return true; }
  bool end_array() override { return true; }

 private:
  const File& file_;
  std::vector<std::set<std::string>> open_objects_;
};

json ParseObject(const File& file, const std::string& text) {
  // The JSON library would skip a byte order mark and stop at a NUL, but the format allows neither.
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos || text[first] != '{' || text.find('\0') != std::string::npos) {
    ThrowDamaged(file, "its header is not a JSON object");
  }
  RepeatedKeyCheck check(file);
  json::sax_parse(text, &check);
  return json::parse(text);
}

// A file may hold any of the format's dtypes, including those that Rankwise cannot load.
std::optional<uint64_t> BitsPerElement(std::string_view dtype) {
  constexpr std::pair<std::string_view, int> kBits[] = {
      {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6},     {"BOOL", 8},    {"I8", 8},
      {"U8", 8},      {"F8_E4M3", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2", 8}, {"F8_E5M2FNUZ", 8},
      {"F8_E8M0", 8}, {"I16", 16},    {"U16", 16},        {"F16", 16},    {"BF16", 16},
      {"I32", 32},    {"U32", 32},    {"F32", 32},        {"I64", 64},    {"U64", 64},
      {"F64", 64},    {"C64", 64}};
  for (const auto& [code, bits] : kBits) {
    if (code == dtype) return bits;
  }
  return std::nullopt;
}

Entry ParseEntry(const File& file, const std::string& name, const json& fields) {
  const auto refuse = [&](std::string_view reason) {
    ThrowDamaged(file, fmt::format("\"{}\" {}", name, reason));
  };
  const auto sizes = [&](const char* key) {
    const json& list = fields.at(key);
    if (!list.is_array() ||
        !std::all_of(list.begin(), list.end(), std::mem_fn(&json::is_number_unsigned))) {
      refuse(fmt::format("needs a list of whole numbers, none negative, as its {}", key));
    }
    return list.get<std::vector<uint64_t>>();
  };
  const std::vector<uint64_t> offsets = sizes("data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) refuse("needs two data_offsets, in order");
  Entry entry = {fields.at("dtype"), sizes("shape"), offsets[0], offsets[1]};

  const std::optional<uint64_t> width = BitsPerElement(entry.dtype);
  if (!width) refuse(fmt::format("has the unknown dtype {}", entry.dtype));
  uint64_t elements = 1;
  uint64_t bits = 0;
  bool overflows = false;
  for (const uint64_t dim : entry.shape)
    overflows |= __builtin_mul_overflow(elements, dim, &elements);
  overflows |= __builtin_mul_overflow(elements, width.value_or(0), &bits);
  if (overflows || bits % 8 != 0 || bits / 8 != entry.end - entry.begin) {
    refuse(
        fmt::format("has {} bytes, which do not fit its dtype and shape", entry.end - entry.begin));
  }
  return entry;
}

void RequireExactCover(const File& file, const SafetensorsHeader& header) {
  // An empty tensor sorts before the one that begins where it lies.
  std::vector<std::tuple<uint64_t, uint64_t, std::string_view>> in_order;
  in_order.reserve(header.tensors.size());
  for (const auto& [name, entry] : header.tensors)
    in_order.emplace_back(entry.begin, entry.end, name);
  std::ranges::sort(in_order);
  const uint64_t data_bytes = file.size() - header.data_offset;
  uint64_t covered = 0;
  for (const auto& [begin, end, name] : in_order) {
    if (begin < covered) ThrowDamaged(file, fmt::format("\"{}\" overlaps another tensor", name));
    if (begin > covered) {
      ThrowDamaged(
          file, fmt::format("{} bytes before \"{}\" belong to no tensor", begin - covered, name));
    }
    if (end > data_bytes) ThrowDamaged(file, fmt::format("it is cut short, at \"{}\"", name));
    covered = end;
  }
  if (covered < data_bytes) {
    ThrowDamaged(file,
                 fmt::format("it has {} bytes more than its tensors need", data_bytes - covered));
  }
}

}  // namespace

SafetensorsHeader SafetensorsHeader::Read(const File& file) {
  uint64_t length = 0;
  file.ReadAt(0, &length, sizeof(length));
  if (length > std::min<uint64_t>(kMaxBytes, file.size() - sizeof(length))) {
    Throw<IOError>("\"{}\" is not a checkpoint, or is cut short", file.name());
  }
  SafetensorsHeader header;
  header.data_offset = sizeof(length) + length;
  try {
    const json object = ParseObject(file, file.ReadAt(sizeof(length), length));
    for (const auto& [name, value] : object.items()) {
      if (name != kMetadataKey) {
        header.tensors[name] = ParseEntry(file, name, value);
      } else if (!value.is_null()) {
        value.get_to(header.metadata);
      }
    }
  } catch (const json::exception& error) {
    ThrowDamaged(file, error.what());
  }
  RequireExactCover(file, header);
  return header;
}

}  // namespace rankwise::internal
