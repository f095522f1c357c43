#include "tests/support/job_main.h"

#include <gtest/gtest.h>

#include <iostream>

namespace {

rankwise::Job* the_job = nullptr;

// Ranks but the first say nothing unless they fail.
class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) std::cerr << "rank " << the_job->rank() << ": " << result << '\n';
  }
};

}  // namespace

rankwise::Job& TheJob() { return *the_job; }

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  rankwise::Job job;
  the_job = &job;
  if (job.rank() != 0) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new FailurePrinter);
  }
  return RUN_ALL_TESTS();
}
