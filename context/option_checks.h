#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "rankwise/context/context.h"

// The checks that option_table.h names. Each throws for a bad value, rewrites a good one in its
// usual spelling, and touches nothing else. `label` is how the user named the option.
namespace rankwise::internal {

void AnyValue(std::string_view /*label*/, auto& /*value*/) {}
void CheckAbsoluteFolderPath(std::string_view label, std::string& path);
void CheckDeviceId(std::string_view label, int64_t& id);
void CheckDuration(std::string_view label, Seconds& duration);
void CheckFilePath(std::string_view label, std::string& path);
void CheckFolderPath(std::string_view label, std::string& path);
void CheckGrace(std::string_view label, Seconds& grace);
void CheckMemorySize(std::string_view label, std::string& text);
void CheckMode(std::string_view label, Mode& mode);
void CheckProfilingOptions(std::string_view label, std::string& json);
void CheckSeed(std::string_view label, int64_t& seed);
void CheckSteps(std::string_view label, std::string& text);
void CheckTarget(std::string_view label, std::string& target);
void CheckTorch(std::string_view label, std::string& role);
void CheckTransport(std::string_view label, std::string& transport);

// The bytes in a size such as 3GB, or nothing if it is unlimited.
std::optional<int64_t> ParseMemorySize(std::string_view label, std::string_view text);

// The bytes that variable_memory_max_size allows, or nothing if it is unlimited.
std::optional<int64_t> MemoryCap(const Context& context);

// Throws if the cap exceeds what the target holds.
void CheckMemoryCapFitsTarget(const Context& context);

}  // namespace rankwise::internal
