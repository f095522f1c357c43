#include "rankwise/runtime/checkpoint.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "context/log.h"
#include "runtime/files/safetensors_header.h"
#include "runtime/files/tensor_bytes.h"

namespace rankwise {
namespace {

using internal::File;
using internal::SafetensorsHeader;
using internal::Throw;
using nlohmann::json;

constexpr const char* kMetadata = SafetensorsHeader::kMetadataKey;
constexpr const char* kVersionKey = "rankwise_checkpoint";
constexpr const char* kVersion = "1";

std::string TypeCode(DType dtype) {
  constexpr const char* kCodes[] = {"BOOL", "I8",  "I16", "I32",  "I64", "U8", "U16",
                                    "U32",  "U64", "F16", "BF16", "F32", "F64"};
  return kCodes[static_cast<int>(dtype)];
}

std::vector<uint64_t> DimsOf(const ConstTensorView& tensor) {
  return {tensor.shape().dims().begin(), tensor.shape().dims().end()};
}

// Returns where in the file the tensor's bytes begin.
int64_t Locate(const File& file, const SafetensorsHeader& header, const std::string& name,
               const TensorView& tensor) {
  const auto found = header.tensors.find(name);
  if (found == header.tensors.end())
    Throw<ValueError>("\"{}\" has no tensor \"{}\"", file.name(), name);
  const SafetensorsHeader::Entry& entry = found->second;
  if (entry.dtype != TypeCode(tensor.dtype())) {
    Throw<TypeError>("\"{}\" in \"{}\" holds {}, not {}", name, file.name(), entry.dtype,
                     TypeCode(tensor.dtype()));
  }
  if (entry.shape != DimsOf(tensor)) {
    Throw<ValueError>("\"{}\" in \"{}\" has shape [{}], not {}", name, file.name(),
                      fmt::join(entry.shape, ", "), tensor.shape().ToString());
  }
  return header.data_offset + entry.begin;
}

}  // namespace

void SaveCheckpoint(const std::filesystem::path& path,
                    const std::map<std::string, ConstTensorView>& tensors, Stream stream) {
  if (tensors.contains(kMetadata)) Throw<ValueError>("a tensor cannot be named {}", kMetadata);
  json header = {{kMetadata, {{kVersionKey, kVersion}}}};
  std::vector<ConstTensorView> in_order;
  int64_t offset = 0;
  for (const int width : {8, 4, 2, 1}) {  // The widest first, so that all are aligned.
    for (const auto& [name, tensor] : tensors) {
      if (SizeOf(tensor.dtype()) != width) continue;
      header[name] = {{"dtype", TypeCode(tensor.dtype())},
                      {"shape", DimsOf(tensor)},
                      {"data_offsets", {offset, offset + tensor.bytes()}}};
      offset += tensor.bytes();
      in_order.push_back(tensor);
    }
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::exception&) {
    Throw<ValueError>("the names of a checkpoint's tensors must be UTF-8");
  }
  text.append((8 - text.size() % 8) % 8, ' ');
  if (text.size() > SafetensorsHeader::kMaxBytes)
    Throw<ValueError>("a checkpoint's names exceed 100 MB");
  internal::WriteAtomically(path, internal::Durability::kSurvivesPowerCut, [&](const File& file) {
    internal::WriteElements(file, std::array<uint64_t, 1>{text.size()}, {});
    file.Write(text);
    for (const ConstTensorView& tensor : in_order) internal::WriteElements(file, tensor, stream);
  });
}

void LoadCheckpoint(const std::filesystem::path& path,
                    const std::map<std::string, TensorView>& tensors, Stream stream) {
  const File file(path, O_RDONLY);
  const SafetensorsHeader header = SafetensorsHeader::Read(file);
  if (const auto version = header.metadata.find(kVersionKey);
      version != header.metadata.end() && version->second != kVersion) {
    Throw<IOError>("\"{}\" is a checkpoint of version {}, which needs a later Rankwise",
                   file.name(), version->second);
  }
  std::vector<int64_t> offsets;
  offsets.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) offsets.push_back(Locate(file, header, name, tensor));
  auto offset = offsets.begin();
  for (const auto& [name, tensor] : tensors)
    internal::ReadElements(file, *offset++, tensor, stream);
}

}  // namespace rankwise
