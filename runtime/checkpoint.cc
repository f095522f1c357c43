#include "rankwise/runtime/checkpoint.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "context/log.h"
#include "runtime/files/tensor_bytes.h"

namespace rankwise {
namespace {

using internal::File;
using internal::Throw;
using nlohmann::json;

constexpr const char* kMetadata = "__metadata__";
constexpr const char* kVersionKey = "rankwise_checkpoint";
constexpr const char* kVersion = "1";
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

std::string TypeCode(DType dtype) {
  constexpr const char* kCodes[] = {"BOOL", "I8",  "I16", "I32",  "I64", "U8", "U16",
                                    "U32",  "U64", "F16", "BF16", "F32", "F64"};
  return kCodes[static_cast<int>(dtype)];
}

std::vector<int64_t> DimsOf(const ConstTensorView& tensor) {
  return {tensor.shape().dims().begin(), tensor.shape().dims().end()};
}

// Where the tensor's bytes begin, counted from the end of the header.
int64_t Locate(const File& file, const json& header, int64_t data_bytes, const std::string& name,
               const TensorView& tensor) {
  if (!header.contains(name)) Throw<ValueError>("\"{}\" has no tensor \"{}\"", file.name(), name);
  const json& entry = header.at(name);
  if (const std::string code = entry.at("dtype"); code != TypeCode(tensor.dtype())) {
    Throw<TypeError>("\"{}\" in \"{}\" holds {}, not {}", name, file.name(), code,
                     TypeCode(tensor.dtype()));
  }
  if (const std::vector<int64_t> dims = entry.at("shape"); dims != DimsOf(tensor)) {
    Throw<ValueError>("\"{}\" in \"{}\" has shape [{}], not {}", name, file.name(),
                      fmt::join(dims, ", "), tensor.shape().ToString());
  }
  const std::array<int64_t, 2> bounds = entry.at("data_offsets");
  if (bounds[0] < 0 || bounds[1] < bounds[0] || bounds[1] - bounds[0] != tensor.bytes() ||
      bounds[1] > data_bytes) {
    Throw<IOError>("\"{}\" is damaged or cut short, at \"{}\"", file.name(), name);
  }
  return bounds[0];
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
  if (text.size() > kMaxHeaderBytes) Throw<ValueError>("a checkpoint's names exceed 100 MB");
  internal::WriteAtomically(path, internal::Durability::kSurvivesPowerCut, [&](const File& file) {
    internal::WriteElements(file, std::array<uint64_t, 1>{text.size()}, {});
    file.Write(text);
    for (const ConstTensorView& tensor : in_order) internal::WriteElements(file, tensor, stream);
  });
}

void LoadCheckpoint(const std::filesystem::path& path,
                    const std::map<std::string, TensorView>& tensors, Stream stream) {
  const File file(path, O_RDONLY);
  uint64_t length = 0;
  file.ReadAt(0, &length, sizeof(length));
  if (length > std::min<uint64_t>(kMaxHeaderBytes, file.size() - sizeof(length))) {
    Throw<IOError>("\"{}\" is not a checkpoint, or is cut short", file.name());
  }
  const int64_t data = sizeof(length) + length;
  std::vector<int64_t> offsets;
  try {
    const json header = json::parse(file.ReadAt(sizeof(length), length));
    const std::string version =
        header.value(json::json_pointer() / kMetadata / kVersionKey, kVersion);
    if (version != kVersion) {
      Throw<IOError>("\"{}\" is a checkpoint of version {}, which needs a later Rankwise",
                     file.name(), version);
    }
    for (const auto& [name, tensor] : tensors) {
      offsets.push_back(data + Locate(file, header, file.size() - data, name, tensor));
    }
  } catch (const json::exception& error) {
    Throw<IOError>("\"{}\" is not a checkpoint, or is damaged: {}", file.name(), error.what());
  }
  auto offset = offsets.begin();
  for (const auto& [name, tensor] : tensors)
    internal::ReadElements(file, *offset++, tensor, stream);
}

}  // namespace rankwise
