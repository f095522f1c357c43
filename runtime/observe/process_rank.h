#pragma once

namespace rankwise::internal {

// The rank that this process's output is tagged with: its Job's, else its launcher's, else 0.
int ProcessRank();
void SetProcessRank(int rank);

}  // namespace rankwise::internal
