#pragma once

#include <concepts>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "rankwise/api.h"
#include "rankwise/runtime/tensor_view.h"

namespace rankwise {

// One thing to print: text, a number, or a borrowed tensor.
class RANKWISE_API Printable {
 public:
  Printable(const char* text);
  Printable(std::string_view text) : content_(std::string(text)) {}
  Printable(const std::string& text) : content_(text) {}
  Printable(char letter) : content_(std::string(1, letter)) {}
  template <Element T>
  Printable(T number) : content_(NumberText(&number, kDTypeOf<T>)) {}
  Printable(const ConstTensorView& tensor) : content_(tensor) {}
  template <ElementRange R>
    requires(!std::convertible_to<const R&, std::string_view>)
  Printable(const R& range) : content_(ConstTensorView(range)) {}

  const std::variant<std::string, ConstTensorView>& content() const { return content_; }

 private:
  static std::string NumberText(const void* number, DType dtype);

  std::variant<std::string, ConstTensorView> content_;
};

// Appends the items, with spaces between them, to print_file_path or else to standard output. Each
// line begins with "[rank N] ". It waits for `stream` if a tensor is on the GPU.
RANKWISE_API void PrintAll(std::span<const Printable> items, Stream stream = {});

template <std::convertible_to<Printable>... Items>
void Print(Stream stream, const Items&... items) {
  PrintAll(std::initializer_list<Printable>{items...}, stream);
}

template <std::convertible_to<Printable>... Items>
void Print(const Items&... items) {
  Print(Stream(), items...);
}

}  // namespace rankwise
