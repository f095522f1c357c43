#include "benchmarks/collectives/overheads.h"

std::vector<double> GpuCallMicroseconds(const rankwise::Communicator& /*world*/) { return {}; }
