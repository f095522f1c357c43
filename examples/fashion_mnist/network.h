#pragma once

#include <rankwise/rankwise.h>

#include <cstdint>

#include "dataset.h"

namespace fashion_mnist {

// A classifier with one hidden layer, on the job's device. It knows nothing of other ranks.
class Network {
 public:
  struct Totals {
    double loss;
    double hits;
  };

  // It takes up to `max_samples` at a time.
  Network(int64_t max_samples, uint64_t seed);

  // All layers, end to end.
  const rw::Tensor& parameters() const { return parameters_; }
  const rw::Tensor& gradients() const { return gradients_; }

  // Classifies the samples at `indices`. Each counts for `weight` in the gradient.
  void Forward(const Dataset& data, const rw::Tensor& indices, float weight = 1);
  Totals totals() const;  // Over the samples of the last Forward().
  void Backward();        // Sets gradients() from the last Forward().
  void Update(float rate);

 private:
  template <class Body>
  void Run(int64_t threads, Body body) const;
  void Differentiate(const rw::Tensor& inputs, const rw::Tensor& output_gradients, float* weights,
                     float* biases) const;

  rw::Tensor parameters_, gradients_, velocities_;

  // These have a row for each sample.
  int64_t samples_ = 0;
  rw::Tensor images_, labels_, hidden_, logits_, losses_, hits_;
  rw::Tensor hidden_gradients_, logit_gradients_, ones_;
};

}  // namespace fashion_mnist
