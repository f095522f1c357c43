#pragma once

namespace rankwise::internal {

// Sets the NCCL variables that Rankwise relies on, where the user has not set them. It must come
// before NCCL's first use, which caches them, and before MPI starts threads that read variables.
void OfferNcclVariables(bool one_host);

}  // namespace rankwise::internal
