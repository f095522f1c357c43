#include "rankwise/ops/print.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstdio>
#include <cstring>

#include "context/log.h"
#include "context/write.h"
#include "rankwise/context/context.h"
#include "runtime/files/file.h"
#include "runtime/observe/process_rank.h"
#include "runtime/observe/recording.h"
#include "runtime/visit_dtype.h"

namespace rankwise {
namespace internal {
namespace {

constexpr int64_t kMaxWholeElements = 1000;  // A larger tensor shows the ends of each axis.
constexpr int64_t kEndElements = 3;
constexpr int64_t kElementsPerLine = 16;

// The shortest text that reads back as the same value.
std::string ElementText(const void* element, DType dtype) {
  return VisitDType(dtype, [&]<class T>(T value) {
    if constexpr (std::same_as<T, bool>) {
      return fmt::format("{}", *static_cast<const uint8_t*>(element) != 0);
    } else {
      std::memcpy(static_cast<void*>(&value), element, sizeof(value));
      return fmt::format("{}",
                         static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(value));
    }
  });
}

class TensorText {
 public:
  TensorText(const ConstTensorView& tensor, Stream stream)
      : flat_(tensor.Reshape(Shape::Flat(tensor.size()))), shape_(tensor.shape()), stream_(stream) {
    text_ = DescribeTensor(tensor) + (shape_.rank() > 1 && tensor.size() > 0 ? '\n' : ' ');
    if (tensor.size() == 0) {
      text_ += "[]";
    } else if (shape_.rank() == 0) {
      AddElements(0, 1);
    } else {
      AddAxis(0, 0, tensor.size());
    }
  }

  const std::string& text() const { return text_; }

 private:
  void AddElements(int64_t begin, int64_t end) {
    std::vector<uint64_t> room(end - begin);
    const TensorView host(room.data(), flat_.dtype(), Shape::Flat(end - begin), Location::kCpu);
    Copy(flat_.Slice(begin, end), host, stream_);
    for (int64_t i = 0; i < host.size(); ++i) {
      if (i > 0) text_ += i % kElementsPerLine == 0 ? LineBreak(shape_.rank()) : " ";
      text_ += ElementText(host.Slice(i, i + 1).data(), host.dtype());
    }
  }

  void AddAxis(int axis, int64_t first, int64_t count) {
    const int64_t length = shape_[axis];
    const int64_t stride = count / length;
    const bool is_last = axis == shape_.rank() - 1;
    const std::string gap = is_last ? " " : LineBreak(axis + 1);
    const auto add = [&](int64_t begin, int64_t end) {
      if (is_last) return AddElements(first + begin, first + end);
      for (int64_t i = begin; i < end; ++i) {
        if (i > begin) text_ += gap;
        AddAxis(axis + 1, first + i * stride, stride);
      }
    };
    text_ += '[';
    if (flat_.size() > kMaxWholeElements && length > 2 * kEndElements) {
      add(0, kEndElements);
      text_ += gap + "..." + gap;
      add(length - kEndElements, length);
    } else {
      add(0, length);
    }
    text_ += ']';
  }

  static std::string LineBreak(int indent) { return '\n' + std::string(indent, ' '); }

  const ConstTensorView flat_;
  const Shape shape_;
  const Stream stream_;
  std::string text_;
};

std::vector<std::string> TaggedLines(std::span<const Printable> items, Stream stream) {
  std::vector<std::string> texts;
  for (const Printable& item : items) {
    const auto* const tensor = std::get_if<ConstTensorView>(&item.content());
    texts.push_back(tensor != nullptr ? TensorText(*tensor, stream).text()
                                      : std::get<std::string>(item.content()));
  }
  const std::string text = fmt::format("{}", fmt::join(texts, " "));
  const int rank = ProcessRank();
  std::vector<std::string> lines;
  for (size_t begin = 0; begin < text.size() || lines.empty();) {
    const size_t end = std::min(text.find('\n', begin), text.size());
    lines.push_back(fmt::format("[rank {}] {}\n", rank, text.substr(begin, end - begin)));
    begin = end + 1;
  }
  return lines;
}

void Append(const std::filesystem::path& path, std::string_view text) {
  if (path.has_parent_path()) CreateFolder(path.parent_path());
  File file(path, O_WRONLY | O_CREAT | O_APPEND);
  {
    // Appending alone keeps lines whole on a local disk, so a frozen rank need not hold this up.
    const File::Lock lock(file, Seconds(5));
    const int64_t size = file.size();
    try {
      file.Write(text);
    } catch (const IOError&) {
      if (lock.held()) file.Truncate(size);
      throw;
    }
  }
  file.Close();
}

// The graph copies the tensors at this point, and each replay prints the copies.
void PrintAfterEachReplay(Recording& recording, std::span<const Printable> items, Stream stream) {
  std::vector<Printable> kept;
  std::vector<Tensor> copies;
  for (const Printable& item : items) {
    const auto* const tensor = std::get_if<ConstTensorView>(&item.content());
    if (tensor != nullptr) {
      recording.RequireCaptured("Print", tensor->location(), stream);
      recording.Keep(*tensor);
      Copy(*tensor, copies.emplace_back(recording.NewLike(*tensor)), stream);
    }
    kept.push_back(tensor != nullptr ? Printable(copies.back()) : item);
  }
  recording.AfterEachReplay([kept, copies](Stream replayed_on) { PrintAll(kept, replayed_on); });
}

}  // namespace
}  // namespace internal

Printable::Printable(const char* text) {
  if (text == nullptr) internal::Throw<ValueError>("Print: text cannot be a null pointer");
  content_ = std::string(text);
}

std::string Printable::NumberText(const void* number, DType dtype) {
  return internal::ElementText(number, dtype);
}

void PrintAll(std::span<const Printable> items, Stream stream) {
  if (internal::Recording* recording = internal::Recording::Capturing()) {
    return internal::PrintAfterEachReplay(*recording, items, stream);
  }
  const std::vector<std::string> lines = internal::TaggedLines(items, stream);
  if (const std::string path = GetContext().print_file_path; !path.empty()) {
    return internal::Append(path, fmt::format("{}", fmt::join(lines, "")));
  }
  // A line at a time, since mpirun passes on whatever it finds in each rank's pipe.
  for (const std::string& line : lines) {
    const auto write = [&] {
      return std::fflush(stdout) == 0 && std::fwrite(line.data(), line.size(), 1, stdout) == 1 &&
             std::fflush(stdout) == 0;
    };
    if (!internal::WithoutFileSizeSignal(write)) {
      internal::Throw<IOError>("cannot write to standard output: {}",
                               std::generic_category().message(errno));
    }
  }
}

}  // namespace rankwise
