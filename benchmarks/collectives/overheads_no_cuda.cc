#include "benchmarks/collectives/overheads.h"

double GpuCheckMicroseconds(const rankwise::Communicator& /*world*/) { return 0; }
