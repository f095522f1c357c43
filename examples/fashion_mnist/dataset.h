#pragma once

#include <rankwise/rankwise.h>

#include <cstdint>
#include <filesystem>
#include <string>

namespace fashion_mnist {

namespace rw = rankwise;

inline constexpr int kSide = 28;
inline constexpr int kPixels = kSide * kSide;
inline constexpr int kClasses = 10;

struct Dataset {
  int64_t size() const { return labels.size(); }

  rw::Tensor images;  // uint8[size, kSide, kSide]
  rw::Tensor labels;  // uint8[size]
};

// Reads the IDX files of `part`, "train" or "t10k", gzipped or plain, onto the job's device.
Dataset LoadDataset(const std::filesystem::path& folder, const std::string& part);

// `data`, followed by its mirror images.
Dataset WithMirrorImages(const Dataset& data);

}  // namespace fashion_mnist
