#include "rankwise/parallel/interop.h"

#include "context/log.h"
#include "parallel/job/job_state.h"
#include "parallel/transport/mpi/mpi_library.h"
#include "parallel/transport/mpi/mpi_transport.h"

namespace rankwise {

Job AdoptMpi(MPI_Comm comm, const JobOptions& options) {
  return Job(
      std::make_unique<internal::JobState>(options, [=] { return internal::mpi::Connect(comm); }));
}

MPI_Comm RawMpiComm(const Communicator& group, CallSite site) {
  const auto transport =
      std::dynamic_pointer_cast<internal::mpi::MpiTransport>(group.state().fabric()->mpi);
  if (!transport) {
    internal::Throw<RuntimeError>(
        "this job has no MPI: start it with mpirun, or call MPI_Init_thread first");
  }
  internal::mpi::RequireAllowedThread("RawMpiComm");

  const auto free = [](MPI_Comm* comm) {
    if (internal::mpi::IsRunning() && internal::mpi::AllowsThisThread())
      internal::mpi::MPI_Comm_free(comm);
    delete comm;
  };
  // MPI's own call cannot be interrupted, which is why the members meet first.
  const auto make = [&] {
    return std::shared_ptr<MPI_Comm>(
        new MPI_Comm(transport->NewCommunicator(group.group().ranks())), free);
  };
  return *std::static_pointer_cast<MPI_Comm>(group.state().Attachment(site, make));
}

ncclComm* RawNcclComm(const Communicator& group) {
  group.state().RequireOpen();
  internal::OrderedGpuLane* const lane = group.state().ordered_gpu_lane();
  return lane != nullptr ? lane->raw_comm() : nullptr;
}

CUstream_st* RawCudaStream(const Communicator& group) {
  group.state().RequireOpen();
  internal::OrderedGpuLane* const lane = group.state().ordered_gpu_lane();
  if (lane == nullptr) internal::Throw<ValueError>("group \"{}\" has no GPU stream", group.name());
  return lane->stream().handle();
}

}  // namespace rankwise
