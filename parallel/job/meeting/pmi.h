#pragma once

#include <string>

#include "rankwise/context/option_value.h"

// The little of PMI-1 that it takes to meet under MPICH's or Intel's mpiexec without their MPI. The
// launcher gives each rank a socket, on which a line of words gets such a line as its answer.
namespace rankwise::internal::pmi {

bool IsOffered();

// The same for the ranks of this launch on this host, and for no other process. It sends nothing.
std::string LocalJobId();

// Rank 0's word. All ranks call it, once.
std::string FromRankZero(int rank, const std::string& word, Seconds timeout);

}  // namespace rankwise::internal::pmi
