#include <rankwise/parallel/interop.h>

#include "report.h"

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  Report(rankwise::AdoptMpi(MPI_COMM_WORLD));
  MPI_Finalize();
}
