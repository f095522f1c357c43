// The C++ side of bench_ops.py: Rankwise's ops, the standard shuffles, and a fill and a copy.

#include <algorithm>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <stdexcept>

#include "gpu_peers.h"
#include "rankwise/ops/randperm.h"
#include "rankwise/ops/range.h"
#include "rankwise/ops/reverse_v2.h"
#include "runtime/cpu/cores.h"
#include "runtime/cpu/thread_pool.h"

namespace rankwise::bench {
namespace {

// As in bench_ops.py.
enum class Action { kIntoOutput, kIntoNew, kFloor, kShuffle, kSynchronize, kCheck };

DType DTypeNamed(const std::string& name) {
  for (int code = 0; code <= static_cast<int>(DType::kFloat64); ++code) {
    if (Name(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  throw std::invalid_argument("no dtype is called " + name);
}

void Require(bool right) {
  if (!right) throw std::runtime_error("Rankwise's result is wrong");
}

// One op at one size, on the context's target.
class Case {
 public:
  explicit Case(const nlohmann::json& spec)
      : shape_(spec.at("shape").get<std::vector<int64_t>>()),
        dtype_(DTypeNamed(spec.at("dtype"))),
        offset_(spec.at("offset")),
        output_(Allocate()) {}
  virtual ~Case() = default;

  virtual const void* input() const { return nullptr; }

  void Run(Action action) {
    switch (action) {  // clang-format off
      case Action::kIntoOutput: return IntoOutput();
      case Action::kIntoNew: return IntoNew();
      case Action::kFloor: return Floor();
      case Action::kShuffle: return Shuffle();
      case Action::kSynchronize: return Synchronize();
      case Action::kCheck: IntoOutput(); return Check();
    }  // clang-format on
  }

 protected:
  virtual void IntoOutput() = 0;
  virtual void IntoNew() = 0;
  virtual void Check() = 0;

  int64_t size() const { return shape_.elements(); }

  Tensor Allocate() const {
    return Tensor::Zeros({offset_ + size()}, dtype_)
        .Slice(offset_, offset_ + size())
        .Reshape(shape_);
  }

  // Calls `check(index)` for about a thousand elements, the first and last among them.
  void Sample(const std::function<void(int64_t)>& check) const {
    for (int64_t i = 0; i < size(); i += size() / 1009 + 1) check(i);
    check(size() - 1);
  }

  static uint64_t BitsAt(const Tensor& tensor, int64_t index) {
    uint64_t bits = 0;
    Copy(tensor.Reshape({tensor.size()}).Slice(index, index + 1),
         TensorView(&bits, tensor.dtype(), {1}, Location::kCpu));
    return bits;
  }

  Shape shape_;
  DType dtype_;
  int64_t offset_;
  Tensor output_;
  uint64_t seed_ = 0;

 private:
  // A copy if the op has an input, else a fill. Each thread gets one call, the C library's best
  // case.
  void Floor() const {
    const auto* const from = static_cast<const char*>(input());
    auto* const to = static_cast<char*>(output_.data());
    const int64_t bytes = output_.bytes();
    if (output_.location() == Location::kGpu) {
      return from != nullptr ? GpuCopy(from, to, bytes) : GpuFill(to, bytes);
    }
    static const int threads = internal::UsableCores();
    const int64_t grain = std::max<int64_t>(1 << 20, bytes / threads);
    internal::ParallelFor(bytes, grain, [=](int64_t begin, int64_t end) {
      if (from != nullptr) {
        std::memcpy(to + begin, from + begin, end - begin);
      } else {
        std::memset(to + begin, 1, end - begin);
      }
    });
  }

  void Shuffle() {
    auto* const values = output_.data<int64_t>();
    if (output_.location() == Location::kGpu) return ThrustShuffle(values, size(), ++seed_);
    static std::mt19937_64 random;
    std::iota(values, values + size(), 0);
    std::shuffle(values, values + size(), random);
  }
};

class RangeCase : public Case {
  using Case::Case;
  void IntoOutput() override { Range(0, size(), 1, output_); }
  void IntoNew() override { Range(0, size(), 1, {.dtype = dtype_}); }
  void Check() override {
    Sample([this](int64_t i) {
      const uint64_t bits = BitsAt(output_, i);
      const double value = dtype_ == DType::kFloat32   ? std::bit_cast<float>(uint32_t(bits))
                           : dtype_ == DType::kFloat64 ? std::bit_cast<double>(bits)
                                                       : static_cast<double>(bits);
      Require(value ==
              (dtype_ == DType::kFloat32 ? static_cast<float>(i) : static_cast<double>(i)));
    });
  }
};

class RandpermCase : public Case {
  using Case::Case;
  void IntoOutput() override { Randperm(size(), output_); }
  void IntoNew() override { Randperm(size()); }
  void Check() override {
    std::vector<bool> seen(size());
    for (const int64_t value : output_.ToVector<int64_t>()) {
      Require(!seen.at(value));
      seen[value] = true;
    }
  }
};

class ReverseCase : public Case {
 public:
  explicit ReverseCase(const nlohmann::json& spec)
      : Case(spec), axes_(spec.at("axes").get<std::vector<int64_t>>()), input_(Allocate()) {
    std::vector<uint64_t> words(input_.bytes() / 8 + 1);
    std::ranges::generate(words,
                          [word = uint64_t{1}]() mutable { return word *= 0x9e3779b97f4a7c15; });
    Copy(ConstTensorView(words.data(), dtype_, shape_, Location::kCpu), input_);
  }

  const void* input() const override { return input_.data(); }

 private:
  void IntoOutput() override { ReverseV2(input_, axes_, output_); }
  void IntoNew() override { ReverseV2(input_, axes_); }
  void Check() override {
    Sample([this](int64_t i) {
      int64_t source = i;
      int64_t stride = 1;
      for (int axis = shape_.rank() - 1; axis >= 0; stride *= shape_[axis--]) {
        const int64_t at = i / stride % shape_[axis];
        if (std::ranges::count(axes_, axis) > 0) source += (shape_[axis] - 1 - 2 * at) * stride;
      }
      Require(BitsAt(output_, i) == BitsAt(input_, source));
    });
  }

  std::vector<int64_t> axes_;
  Tensor input_;
};

std::unique_ptr<Case> current;

// Returns null, or the message of what `call` threw.
template <class Call>
const char* Catching(const Call& call) {
  static std::string message;
  try {
    call();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace

// Replaces the current case with the one that the JSON `text` describes; with none if it is null.
extern "C" const char* SelectCase(const char* text) {
  return Catching([text] {
    current.reset();
    if (text == nullptr) return;
    const auto spec = nlohmann::json::parse(text);
    if (spec.at("op") == "range") {
      current = std::make_unique<RangeCase>(spec);
    } else if (spec.at("op") == "randperm") {
      current = std::make_unique<RandpermCase>(spec);
    } else {
      current = std::make_unique<ReverseCase>(spec);
    }
  });
}

extern "C" const void* CaseInput() { return current->input(); }

extern "C" const char* RunCase(int action, int repeats) {
  return Catching([=] {
    for (int i = 0; i < repeats; ++i) current->Run(static_cast<Action>(action));
  });
}

}  // namespace rankwise::bench
