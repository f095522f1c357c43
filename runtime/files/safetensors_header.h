#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/files/file.h"

namespace rankwise::internal {

// What a safetensors file says about its contents.
struct SafetensorsHeader {
  static constexpr const char* kMetadataKey = "__metadata__";
  static constexpr uint64_t kMaxBytes = 100'000'000;  // This is the format's own limit.

  struct Entry {
    std::string dtype;  // This is the format's code, such as "F32".
    std::vector<uint64_t> shape;
    // The tensor's bytes are [begin, end), counted from data_offset.
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  // Throws an IOError unless the header is well formed and its tensors fill the rest of the file
  // exactly, each with the bytes that its dtype and shape need.
  static SafetensorsHeader Read(const File& file);

  std::map<std::string, std::string> metadata;
  std::map<std::string, Entry> tensors;
  int64_t data_offset = 0;
};

}  // namespace rankwise::internal
