#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>

// Memory of each rank's that the other has mapped, with no help from Rankwise.
class Window {
 public:
  Window(int rank, int64_t bytes) {
    MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window_);
    MPI_Aint length = 0;
    int unit = 0;
    MPI_Win_shared_query(window_, 1 - rank, &length, &unit, &theirs);
  }
  ~Window() { MPI_Win_free(&window_); }

  std::byte* own = nullptr;
  std::byte* theirs = nullptr;

 private:
  MPI_Win window_ = MPI_WIN_NULL;
};
