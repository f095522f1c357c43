#include "runtime/files/npy_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <vector>

#include "context/log.h"
#include "context/option_text.h"

namespace rankwise::internal {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kMaxHeaderBytes = 1 << 16;
// By dtype.
constexpr std::string_view kTypeCodes[] = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                           "u4", "u8", "f2", "",   "f4", "f8"};

[[noreturn]] void RefuseNpy(const File& file, std::string_view reason) {
  Throw<IOError>("cannot load \"{}\": {}", file.name(), reason);
}

// NumPy evaluates the header as a Python literal. This parser takes the plain spellings of that
// dictionary, and refuses the rest of Python, such as comments, escapes and hexadecimal numbers.
class NpyDictionaryParser {
 public:
  NpyDictionaryParser(const File& file, std::string_view text, int version)
      : file_(file), rest_(text), version_(version) {}

  NpyHeader Parse() {
    Take(" \t");
    if (!rest_.starts_with('{')) Refuse("its header is not a dictionary");
    Expect("{");
    std::set<std::string_view> keys;
    while (!Accept("}")) {
      const std::string_view key = ParseString("its header is damaged");
      if (!keys.insert(key).second) Refuse(fmt::format("its header has '{}' twice", key));
      Expect(":");
      ParseValueOf(key);
      if (Accept(",")) continue;
      Expect("}");
      break;
    }
    // To Python, blanks that follow the last line break are an indentation, which is an error.
    const std::string_view padding = Take(kSpace);
    const size_t last_break = padding.find_last_of("\r\n");
    if (!rest_.empty() || (last_break != std::string::npos && !padding.ends_with('\n'))) {
      Refuse("its header goes on after the dictionary");
    }
    for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
      if (!keys.contains(key)) Refuse(fmt::format("its header lacks '{}'", key));
    }
    return header_;
  }

 private:
  static constexpr std::string_view kSpace = " \t\f\r\n";

  [[noreturn]] void Refuse(std::string_view reason) const { RefuseNpy(file_, reason); }

  // Consumes and returns the longest run of these characters.
  std::string_view Take(std::string_view characters) {
    const std::string_view run = rest_.substr(0, rest_.find_first_not_of(characters));
    rest_.remove_prefix(run.size());
    return run;
  }

  // Consumes white space, and then `token` if that comes next.
  bool Accept(std::string_view token) {
    Take(kSpace);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void Expect(std::string_view token) {
    if (!Accept(token)) Refuse(fmt::format("its header is damaged where '{}' should be", token));
  }

  std::string_view ParseString(std::string_view complaint) {
    for (const std::string_view quote : {"'", "\""}) {
      if (!Accept(quote)) continue;
      const std::string_view text = rest_.substr(0, rest_.find(quote));
      rest_.remove_prefix(text.size());
      Expect(quote);
      return text;
    }
    Refuse(complaint);
  }

  void ParseValueOf(std::string_view key) {
    if (key == "descr") return ParseType();
    if (key == "shape") return ParseShape();
    if (key != "fortran_order") Refuse(fmt::format("its header has the unknown key '{}'", key));
    header_.fortran_order = Accept("True");
    if (!header_.fortran_order && !Accept("False")) Refuse("its fortran_order is not a bool");
  }

  void ParseType() {
    if (Accept("[")) Refuse("it holds records");
    const std::string_view code = ParseString("its descr is not a string");
    header_.big_endian = code.starts_with('>');
    const size_t order = code.find_first_of("<>|=") == 0 ? 1 : 0;
    const auto* const known = std::ranges::find(kTypeCodes, code.substr(order));
    if (known == std::end(kTypeCodes) || known->empty()) {
      Refuse(fmt::format("Rankwise has no dtype for '{}'", code));
    }
    header_.dtype = static_cast<DType>(known - kTypeCodes);
  }

  int64_t ParseDimension() {
    const bool negative = Accept("-");
    const std::string_view digits = Take("0123456789");
    const std::optional<int64_t> value = ParseInteger(digits);
    if (!value || (digits.starts_with('0') && *value != 0)) Refuse("its shape is damaged");
    // Python 2, which never wrote version 3, marks a long integer with an L.
    if (version_ < 3 && rest_.starts_with('L')) rest_.remove_prefix(1);
    return negative ? -*value : *value;
  }

  void ParseShape() {
    if (!Accept("(")) Refuse("its shape is not a tuple");
    std::vector<int64_t> dims;
    while (!Accept(")")) {
      dims.push_back(ParseDimension());
      if (Accept(",")) continue;
      if (!Accept(")")) Refuse("its shape is damaged");
      if (dims.size() == 1) Refuse("its shape is not a tuple");
      break;
    }
    try {
      header_.shape = dims;
    } catch (const ValueError& error) {
      Refuse(WithoutPrefix(error.what()));
    }
  }

  const File& file_;
  std::string_view rest_;
  int version_;
  NpyHeader header_;
};

}  // namespace

NpyHeader NpyHeader::Read(const File& file) {
  if (file.size() < 12 || file.ReadAt(0, kMagic.size()) != kMagic)
    RefuseNpy(file, "it is not .npy");
  uint8_t version[2] = {};
  file.ReadAt(kMagic.size(), version, sizeof(version));
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    RefuseNpy(file, fmt::format("its version, {}.{}, is unknown", version[0], version[1]));
  }
  uint32_t length = 0;
  const int length_bytes = version[0] == 1 ? 2 : 4;
  file.ReadAt(8, &length, length_bytes);
  if (length > kMaxHeaderBytes) RefuseNpy(file, "its header is too long");
  const std::string text = file.ReadAt(8 + length_bytes, length);
  NpyHeader header = NpyDictionaryParser(file, text, version[0]).Parse();
  header.data_offset = 8 + length_bytes + length;
  const int64_t needed = header.shape.elements() * SizeOf(header.dtype);
  if (const int64_t held = file.size() - header.data_offset; held < needed) {
    RefuseNpy(file, fmt::format("it is cut short: {}{} needs {} bytes, and it has {}",
                                Name(header.dtype), header.shape.ToString(), needed, held));
  }
  return header;
}

std::string NpyHeader::Encode(DType dtype, const Shape& shape) {
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  SizeOf(dtype) == 1 ? '|' : '<', kTypeCodes[static_cast<int>(dtype)],
                  fmt::join(shape.dims(), ", "), shape.rank() == 1 ? "," : "");
  text.append(63 - (kMagic.size() + 4 + text.size()) % 64, ' ') += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(text.size()),
                                          static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

}  // namespace rankwise::internal
