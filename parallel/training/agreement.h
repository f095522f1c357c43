#pragma once

#include <span>
#include <string>
#include <string_view>

#include "rankwise/parallel/communicator.h"

namespace rankwise::internal {

// Collective. Unless all members pass the same facts, each gets a MismatchError that shows the
// first on which they differ. While they agree, only a hash travels.
void RequireAgreement(const Communicator& group, std::string_view subject,
                      std::span<const std::string> facts, CallSite site);

// Such as "tensor 3 is float32[8, 4] on the GPU".
std::string DescribeListed(std::string_view noun, size_t index, const ConstTensorView& tensor);

}  // namespace rankwise::internal
