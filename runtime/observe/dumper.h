#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rankwise/context/option_value.h"
#include "rankwise/runtime/tensor_view.h"

// The files of enable_dump. Trouble with one never interrupts a call that peers take part in: it
// stops the dump until an option changes, and ThrowIfFailed() reports it.
namespace rankwise::internal::dump {

// Whether the dump is on, and dump_names selects the call or its group.
bool Selects(std::string_view name, std::string_view group);

// Gives a selected call its place in the order, and returns how the paths of its files begin.
// Nothing if dump_steps or dump_max_size leaves it out.
std::optional<std::string> Reserve(std::string_view name, std::string_view group,
                                   const ConstTensorView& input, const ConstTensorView& output);

// Saves what `view` holds, unless it is empty. A tensor on the GPU is copied in the order of
// `stream`, without waiting, and written by a later Flush().
void Save(const std::string& path, const ConstTensorView& view, Stream stream);

// Writes the copies that the GPU has made, or makes within `patience`.
void Flush(Seconds patience = {});
void ThrowIfFailed();
// For the end of a job or of the process, where nobody is left to catch an error.
void FlushAndReport(Seconds patience);

}  // namespace rankwise::internal::dump
