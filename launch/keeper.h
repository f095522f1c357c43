#pragma once

namespace rankwise::launch {

// What mpirun starts for each rank of `rankwise run`. It runs the program, reports its output and
// its end, passes signals to it, and kills whatever it leaves behind. Returns an exit status.
int KeepRank();

}  // namespace rankwise::launch
