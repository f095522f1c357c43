#pragma once

#include <vector>

#include "rankwise/api.h"
#include "rankwise/parallel/communicator.h"

// Parameters that every member of a group holds a copy of. Each member lists the same dtypes,
// shapes and locations in the same order, or all get a MismatchError.
namespace rankwise {

// Gives every member the root's values.
RANKWISE_API void BroadcastParameters(const Communicator& group,
                                      const std::vector<TensorView>& parameters,
                                      const BroadcastOptions& options,
                                      CallSite site = CallSite::Here());

struct CheckReplicasOptions {
  Stream stream = {};
};

// Throws a MismatchError on every member, naming a tensor and the ranks, unless all hold the same
// bits. It reads each tensor once, where it is, sends 16 bytes, and leaves the group usable.
RANKWISE_API void CheckReplicas(const Communicator& group,
                                const std::vector<ConstTensorView>& tensors,
                                const CheckReplicasOptions& options = {},
                                CallSite site = CallSite::Here());

// The same for the list that BroadcastParameters() took.
template <std::derived_from<TensorView> View>
void CheckReplicas(const Communicator& group, const std::vector<View>& tensors,
                   const CheckReplicasOptions& options = {}, CallSite site = CallSite::Here()) {
  CheckReplicas(group, std::vector<ConstTensorView>(tensors.begin(), tensors.end()), options, site);
}

}  // namespace rankwise
