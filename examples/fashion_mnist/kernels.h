#pragma once

// The network's arithmetic. A kernel is a function of a thread's index, so the same code is a CUDA
// kernel on the GPU and the body of a loop on the CPU.

#include <rankwise/runtime/host_device.h>

#include <cmath>
#include <cstdint>
#include <variant>

#include "dataset.h"

namespace fashion_mnist {

// How many neighbouring elements a thread of Multiply computes. The CPU does them as vectors.
inline constexpr int kStrip = 16;
inline constexpr int kLogits = kStrip;  // The classes, padded to a strip.
inline constexpr int kHidden = 128;

// A thread for each sample: looks it up, and scales its pixels to [0, 1].
struct LoadSamples {
  const uint8_t* images;
  const uint8_t* labels;
  const int64_t* indices;
  float* batch_images;
  uint8_t* batch_labels;

  RANKWISE_HOST_DEVICE void operator()(int64_t sample) const {
    const uint8_t* from = images + indices[sample] * kPixels;
    float* to = batch_images + sample * kPixels;
    for (int pixel = 0; pixel < kPixels; ++pixel) to[pixel] = from[pixel] * (1.0f / 255);
    batch_labels[sample] = labels[indices[sample]];
  }
};

// A thread for each strip of `product` = `left` * `right` + `bias`. The steps say how `left` is
// laid out, so that it can be read transposed.
struct Multiply {
  const float* left;
  int64_t row_step;
  int64_t depth_step;
  int64_t depth;
  const float* right;
  int64_t columns;
  const float* bias = nullptr;
  bool rectify = false;
  float* product;

  RANKWISE_HOST_DEVICE void operator()(int64_t strip) const {
    const int64_t row = strip * kStrip / columns;
    const int64_t column = strip * kStrip % columns;
    float sums[kStrip] = {};
    for (int64_t k = 0; k < depth; ++k) {
      const float factor = left[row * row_step + k * depth_step];
      const float* values = right + k * columns + column;
      for (int i = 0; i < kStrip; ++i) sums[i] += factor * values[i];
    }
    for (int i = 0; i < kStrip; ++i) {
      const float sum = bias == nullptr ? sums[i] : sums[i] + bias[column + i];
      product[strip * kStrip + i] = rectify && sum < 0 ? 0 : sum;
    }
  }
};

// A thread for each sample: its cross-entropy, whether it was classified right, and `weight` times
// the gradient at its logits.
struct Score {
  const float* logits;
  const uint8_t* labels;
  float weight;
  float* losses;
  float* hits;
  float* logit_gradients;

  RANKWISE_HOST_DEVICE void operator()(int64_t sample) const {
    const float* z = logits + sample * kLogits;
    const int label = labels[sample];
    int best = 0;
    for (int c = 1; c < kClasses; ++c) best = z[c] > z[best] ? c : best;
    float total = 0;
    for (int c = 0; c < kClasses; ++c) total += expf(z[c] - z[best]);
    losses[sample] = logf(total) + z[best] - z[label];
    hits[sample] = best == label ? 1 : 0;
    for (int c = 0; c < kLogits; ++c) {
      const float probability = c < kClasses ? expf(z[c] - z[best]) / total : 0;
      logit_gradients[sample * kLogits + c] = weight * (probability - (c == label ? 1 : 0));
    }
  }
};

// A thread for each hidden unit of each sample: the gradient before the rectifier.
struct BackPropagate {
  const float* hidden;
  const float* output_weights;
  const float* logit_gradients;
  float* hidden_gradients;

  RANKWISE_HOST_DEVICE void operator()(int64_t i) const {
    const float* gradients = logit_gradients + i / kHidden * kLogits;
    const float* weights = output_weights + i % kHidden * kLogits;
    float sum = 0;
    for (int c = 0; c < kClasses; ++c) sum += gradients[c] * weights[c];
    hidden_gradients[i] = hidden[i] > 0 ? sum : 0;
  }
};

// A thread for each parameter: gradient descent with momentum.
struct Descend {
  const float* gradients;
  const float* rate;  // In a tensor, where a replayed graph finds the current one.
  float* velocities;
  float* parameters;

  RANKWISE_HOST_DEVICE void operator()(int64_t i) const {
    const float velocity = 0.9f * velocities[i] + gradients[i];
    // Left to decay into subnormal numbers, it would slow the CPU down.
    velocities[i] = fabsf(velocity) < 1e-30f ? 0 : velocity;
    parameters[i] -= *rate * velocity;
  }
};

// One thread. Unlike a copy from the host, it does not wait for the GPU.
struct SetValue {
  float value;
  float* place;

  RANKWISE_HOST_DEVICE void operator()(int64_t /*thread*/) const { *place = value; }
};

using Kernel = std::variant<LoadSamples, Multiply, Score, BackPropagate, Descend, SetValue>;

void LaunchOnGpu(const Kernel& kernel, int64_t threads, rw::Stream stream);

}  // namespace fashion_mnist
