#include "network.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "kernels.h"

namespace fashion_mnist {
namespace {

// Where each part starts among the parameters, and among their gradients.
constexpr int64_t kHiddenWeights = 0;
constexpr int64_t kHiddenBiases = kHiddenWeights + kPixels * kHidden;
constexpr int64_t kOutputWeights = kHiddenBiases + kHidden;
constexpr int64_t kOutputBiases = kOutputWeights + kHidden * kLogits;
constexpr int64_t kParameters = kOutputBiases + kLogits;

rw::Tensor Floats(const rw::Shape& shape) { return rw::Tensor::Zeros(shape, rw::DType::kFloat32); }

rw::Tensor InitialParameters(uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::vector<float> values(kParameters);
  const auto randomize = [&](int64_t begin, int inputs, int outputs) {
    std::normal_distribution<float> normal(0, std::sqrt(2.0f / inputs));
    std::generate_n(&values[begin], inputs * outputs, [&] { return normal(generator); });
  };
  randomize(kHiddenWeights, kPixels, kHidden);
  randomize(kOutputWeights, kHidden, kLogits);
  return rw::Tensor::From(values);
}

double Sum(const rw::Tensor& tensor) {
  const std::vector<float> values = tensor.ToVector<float>();
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace

Network::Network(int64_t max_samples, uint64_t seed)
    : parameters_(InitialParameters(seed)),
      gradients_(Floats({kParameters})),
      velocities_(Floats({kParameters})),
      rate_(Floats({})),
      images_(Floats({max_samples, kPixels})),
      labels_(rw::Tensor::Empty({max_samples}, rw::DType::kUInt8)),
      hidden_(Floats({max_samples, kHidden})),
      logits_(Floats({max_samples, kLogits})),
      losses_(Floats({max_samples})),
      hits_(Floats({max_samples})),
      hidden_gradients_(Floats({max_samples, kHidden})),
      logit_gradients_(Floats({max_samples, kLogits})),
      ones_(rw::Tensor::From(std::vector<float>(max_samples, 1))) {}

std::vector<rw::TensorView> Network::layer_gradients() const {
  return {gradients_.Slice(0, kOutputWeights), gradients_.Slice(kOutputWeights, kParameters)};
}

template <class Body>
void Network::Run(rw::Stream stream, int64_t threads, Body body) const {
  if (parameters_.location() == rw::Location::kGpu) return LaunchOnGpu(body, threads, stream);
  for (int64_t thread = 0; thread < threads; ++thread) body(thread);
}

void Network::Forward(const Dataset& data, const rw::Tensor& indices, float weight,
                      rw::Stream stream) {
  samples_ = indices.size();
  Run(stream, samples_,
      LoadSamples{.images = data.images.data<uint8_t>(),
                  .labels = data.labels.data<uint8_t>(),
                  .indices = indices.data<int64_t>(),
                  .batch_images = images_.data<float>(),
                  .batch_labels = labels_.data<uint8_t>()});
  const auto layer = [&](const rw::Tensor& in, int64_t weights, int64_t biases, bool rectify,
                         const rw::Tensor& out) {
    Run(stream, samples_ * out.shape()[1] / kStrip,
        Multiply{.left = in.data<float>(),
                 .row_step = in.shape()[1],
                 .depth_step = 1,
                 .depth = in.shape()[1],
                 .right = parameters_.data<float>() + weights,
                 .columns = out.shape()[1],
                 .bias = parameters_.data<float>() + biases,
                 .rectify = rectify,
                 .product = out.data<float>()});
  };
  layer(images_, kHiddenWeights, kHiddenBiases, /*rectify=*/true, hidden_);
  layer(hidden_, kOutputWeights, kOutputBiases, /*rectify=*/false, logits_);
  Run(stream, samples_,
      Score{.logits = logits_.data<float>(),
            .labels = labels_.data<uint8_t>(),
            .weight = weight,
            .losses = losses_.data<float>(),
            .hits = hits_.data<float>(),
            .logit_gradients = logit_gradients_.data<float>()});
}

Network::Totals Network::totals() const {
  return {.loss = Sum(losses_.Slice(0, samples_)), .hits = Sum(hits_.Slice(0, samples_))};
}

void Network::Backward(const std::function<void(int)>& on_layer_done, rw::Stream stream) {
  float* gradients = gradients_.data<float>();
  Differentiate(hidden_, logit_gradients_, gradients + kOutputWeights, gradients + kOutputBiases,
                stream);
  on_layer_done(1);
  Run(stream, samples_ * kHidden,
      BackPropagate{.hidden = hidden_.data<float>(),
                    .output_weights = parameters_.data<float>() + kOutputWeights,
                    .logit_gradients = logit_gradients_.data<float>(),
                    .hidden_gradients = hidden_gradients_.data<float>()});
  Differentiate(images_, hidden_gradients_, gradients + kHiddenWeights, gradients + kHiddenBiases,
                stream);
  on_layer_done(0);
}

// One layer's gradients. A bias is the weight of an input that is always 1.
void Network::Differentiate(const rw::Tensor& inputs, const rw::Tensor& output_gradients,
                            float* weights, float* biases, rw::Stream stream) const {
  const int64_t columns = output_gradients.shape()[1];
  const auto multiply_transposed = [&](const rw::Tensor& left, int64_t rows, float* product) {
    Run(stream, rows * columns / kStrip,
        Multiply{.left = left.data<float>(),
                 .row_step = 1,
                 .depth_step = rows,
                 .depth = samples_,
                 .right = output_gradients.data<float>(),
                 .columns = columns,
                 .product = product});
  };
  multiply_transposed(inputs, inputs.shape()[1], weights);
  multiply_transposed(ones_, 1, biases);
}

void Network::SetRate(float rate) { Run({}, 1, SetValue{rate, rate_.data<float>()}); }

void Network::Update(rw::Stream stream) {
  Run(stream, kParameters,
      Descend{.gradients = gradients_.data<float>(),
              .rate = rate_.data<float>(),
              .velocities = velocities_.data<float>(),
              .parameters = parameters_.data<float>()});
}

}  // namespace fashion_mnist
