#include "rankwise/runtime/tensor.h"

#include "rankwise/context/context.h"
#include "runtime/visit_dtype.h"
#include "tests/context/expect_error.h"

namespace rankwise {
namespace {

using testing::ElementsAre;

static_assert(std::convertible_to<std::vector<int>&, TensorView>);
static_assert(std::convertible_to<std::span<int>, TensorView>);
static_assert(std::convertible_to<std::vector<int>, ConstTensorView>);
static_assert(!std::convertible_to<std::vector<int>, TensorView>);
static_assert(!std::convertible_to<const std::vector<int>&, TensorView>);
static_assert(!std::convertible_to<std::vector<bool>&, ConstTensorView>);
static_assert(!std::convertible_to<ConstTensorView, TensorView>);
static_assert(!std::constructible_from<Stream, int>);
static_assert(kDTypeOf<char> == DType::kUInt8 && kDTypeOf<long long> == DType::kInt64);

TEST(DType, AgreesWithItsCppType) {
  for (int i = 0; i <= static_cast<int>(DType::kFloat64); ++i) {
    const auto dtype = static_cast<DType>(i);
    internal::VisitDType(dtype, [&]<class T>(T) {
      EXPECT_TRUE(kDTypeOf<T> == dtype && SizeOf(dtype) == sizeof(T) &&
                  IsFloating(dtype) != std::is_integral_v<T>)
          << dtype;
    });
  }
  EXPECT_EQ(Name(DType::kBFloat16), "bfloat16");
}

TEST(Shape, CountsElements) {
  EXPECT_EQ(Shape().elements(), 1);
  EXPECT_EQ(Shape({3, 0}).elements(), 0);
  EXPECT_EQ(Shape({1 << 20, 1 << 20}).elements(), int64_t{1} << 40);
  EXPECT_EQ(Shape({3, 4}).ToString(), "[3, 4]");
  EXPECT_EQ(Shape::Flat(5), Shape({5}));
  EXPECT_NE(Shape({5, 1}), Shape({5}));
}

TEST(Shape, HasLimits) {
  EXPECT_ERROR(ValueError, "negative", Shape({2, -1}));
  EXPECT_ERROR(ValueError, "at most 8", Shape(std::vector<int64_t>(9, 1)));
  EXPECT_ERROR(ValueError, "2^59", Shape({1 << 30, 1 << 30}));
  EXPECT_ERROR(ValueError, "2^59", Shape({0, int64_t{1} << 32, int64_t{1} << 32}));
}

TEST(View, SlicesAndReshapesInPlace) {
  std::vector<int> values = {0, 1, 2, 3, 4, 5};
  const TensorView rows = TensorView(values).Reshape({3, 2});
  EXPECT_EQ(rows.Slice(1, 3).shape(), Shape({2, 2}));
  EXPECT_EQ(rows.Slice(1, 3).data<int>(), &values[2]);
  EXPECT_EQ(rows.Slice(3, 3).size(), 0);
  EXPECT_ERROR(ValueError, "[2, 4)", rows.Slice(2, 4));
  EXPECT_ERROR(ValueError, "[2, 1)", rows.Slice(2, 1));
  EXPECT_ERROR(ValueError, "cannot become", rows.Reshape({4}));
  EXPECT_ERROR(TypeError, "int32, not float32", rows.data<float>());
}

TEST(View, ChecksItsPointer) {
  alignas(4) char bytes[8] = {};
  EXPECT_ERROR(ValueError, "aligned", TensorView(bytes + 1, DType::kInt32, {1}, Location::kCpu));
  EXPECT_ERROR(ValueError, "null", TensorView(nullptr, DType::kInt32, {1}, Location::kCpu));
  EXPECT_ERROR(TypeError, "not a dtype", TensorView(bytes, DType{99}, {1}, Location::kCpu));
}

TEST(View, CopiesOnlyWhatMatches) {
  std::vector<int> values = {1, 2, 3, 4};
  const TensorView all = values;
  Copy(all.Slice(0, 2), all.Slice(2, 4));
  EXPECT_THAT(values, ElementsAre(1, 2, 1, 2));
  EXPECT_ERROR(ValueError, "overlap", Copy(all.Slice(0, 2), all.Slice(1, 3)));
  EXPECT_ERROR(ValueError, "1 elements to 4", Copy(all.Slice(0, 1), all));
  EXPECT_ERROR(TypeError, "float32 to int32", Copy(std::vector<float>(4), all));
}

class CpuTensor : public testing::Test {
 protected:
  void SetUp() override {
    SetContext({.device_target = "CPU", .variable_memory_max_size = "unlimited"});
  }
};

TEST_F(CpuTensor, HoldsItsValues) {
  EXPECT_THAT(Tensor::Zeros({2}, DType::kFloat64).ToVector<double>(), ElementsAre(0, 0));
  EXPECT_THAT(Tensor::From({true, false}).ToVector<bool>(), ElementsAre(true, false));
  EXPECT_THAT(Tensor::Zeros({0, 3}, DType::kInt8).ToVector<int8_t>(), ElementsAre());
  EXPECT_EQ(Tensor::Empty({}, DType::kInt16).bytes(), 2);
}

TEST_F(CpuTensor, SharesItsMemoryUntilTheLastOwnerGoes) {
  Tensor whole = Tensor::From({1, 2, 3, 4});
  const Tensor tail = whole.Reshape({2, 2}).Slice(1, 2);
  whole.data<int>()[3] = 9;
  Tensor moved = std::move(whole);
  EXPECT_EQ(whole.size(), 0);  // NOLINT(bugprone-use-after-move)
  moved = {};
  EXPECT_THAT(tail.ToVector<int>(), ElementsAre(3, 9));
}

TEST_F(CpuTensor, ObeysTheCapToTheByte) {
  SetContext({.variable_memory_max_size = "1MB"});
  Tensor slice = Tensor::Empty({1 << 20}, DType::kUInt8).Slice(0, 1);
  EXPECT_ERROR(RuntimeError, "1048576 are in use", Tensor::Empty({1}, DType::kUInt8));
  slice = {};
  EXPECT_EQ(Tensor::Empty({1 << 18}, DType::kInt32).bytes(), 1 << 20);
}

TEST_F(CpuTensor, NeverStandsInForAnotherTarget) {
  SetContext({.device_target = "Ascend"});
  EXPECT_ERROR(RuntimeError, "cannot run on Ascend", Tensor::Empty({1}, DType::kInt8));
}

}  // namespace
}  // namespace rankwise
