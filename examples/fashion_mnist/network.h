#pragma once

#include <rankwise/rankwise.h>

#include <cstdint>
#include <functional>
#include <vector>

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
  const rw::Tensor& velocities() const { return velocities_; }
  std::vector<rw::TensorView> layer_gradients() const;

  // Classifies the samples at `indices`. Each counts for `weight` in the gradient.
  void Forward(const Dataset& data, const rw::Tensor& indices, float weight = 1,
               rw::Stream stream = {});
  Totals totals() const;  // Over the samples of the last Forward().
  // Sets the gradients from the last Forward(), and names each layer once it has its own.
  void Backward(const std::function<void(int)>& on_layer_done, rw::Stream stream);
  void SetRate(float rate);
  void Update(rw::Stream stream);

 private:
  template <class Body>
  void Run(rw::Stream stream, int64_t threads, Body body) const;
  void Differentiate(const rw::Tensor& inputs, const rw::Tensor& output_gradients, float* weights,
                     float* biases, rw::Stream stream) const;

  rw::Tensor parameters_, gradients_, velocities_, rate_;

  // These have a row for each sample.
  int64_t samples_ = 0;
  rw::Tensor images_, labels_, hidden_, logits_, losses_, hits_;
  rw::Tensor hidden_gradients_, logit_gradients_, ones_;
};

}  // namespace fashion_mnist
