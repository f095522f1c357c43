#pragma once

#include <mpi.h>

#include <algorithm>

// Rankwise is compiled with MPI's header, but not linked with its library, which is loaded only for
// a job that uses it. After Load() or IsRunning() has returned true, code that includes this file
// calls MPI as usual.
namespace rankwise::internal::mpi {

// Throws if MPI has no such function or variable.
void* FindSymbol(const char* name);

template <size_t kSize>
struct SymbolName {
  constexpr SymbolName(const char (&name)[kSize]) { std::ranges::copy(name, text); }
  char text[kSize] = {};
};

template <SymbolName kName>
void* Symbol() {
  static void* const address = FindSymbol(kName.text);
  return address;
}

template <SymbolName kName, class Function>
struct Loaded;

template <SymbolName kName, class Result, class... Parameters>
struct Loaded<kName, Result(Parameters...)> {
  Result operator()(Parameters... arguments) const {
    return reinterpret_cast<Result (*)(Parameters...)>(Symbol<kName>())(arguments...);
  }
};

// Hides one of MPI's functions, within a namespace, behind an object that looks it up.
// NOLINTBEGIN(bugprone-macro-parentheses): It declares the name.
#define RW_LOAD_MPI(name) \
  inline constexpr ::rankwise::internal::mpi::Loaded<#name, decltype(::name)> name = {}
// NOLINTEND(bugprone-macro-parentheses)

RW_LOAD_MPI(MPI_Bcast);
RW_LOAD_MPI(MPI_Cancel);
RW_LOAD_MPI(MPI_Comm_create_group);
RW_LOAD_MPI(MPI_Comm_create_keyval);
RW_LOAD_MPI(MPI_Comm_dup);
RW_LOAD_MPI(MPI_Comm_free);
RW_LOAD_MPI(MPI_Comm_get_attr);
RW_LOAD_MPI(MPI_Comm_group);
RW_LOAD_MPI(MPI_Comm_rank);
RW_LOAD_MPI(MPI_Comm_set_attr);
RW_LOAD_MPI(MPI_Comm_set_errhandler);
RW_LOAD_MPI(MPI_Comm_size);
RW_LOAD_MPI(MPI_Comm_split_type);
RW_LOAD_MPI(MPI_Comm_test_inter);
RW_LOAD_MPI(MPI_Error_string);
RW_LOAD_MPI(MPI_Finalize);
RW_LOAD_MPI(MPI_Finalized);
RW_LOAD_MPI(MPI_Get_count);
RW_LOAD_MPI(MPI_Get_library_version);
RW_LOAD_MPI(MPI_Group_free);
RW_LOAD_MPI(MPI_Group_incl);
RW_LOAD_MPI(MPI_Init_thread);
RW_LOAD_MPI(MPI_Initialized);
RW_LOAD_MPI(MPI_Iprobe);
RW_LOAD_MPI(MPI_Irecv);
RW_LOAD_MPI(MPI_Is_thread_main);
RW_LOAD_MPI(MPI_Isend);
RW_LOAD_MPI(MPI_Query_thread);
RW_LOAD_MPI(MPI_Request_free);
RW_LOAD_MPI(MPI_Test);

}  // namespace rankwise::internal::mpi

// Open MPI's constants, such as MPI_COMM_WORLD, are addresses of its variables. MPICH's are
// numbers.
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) \
  (static_cast<type>(::rankwise::internal::mpi::Symbol<#global>()))
