#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rankwise/context/error.h"
#include "rankwise/context/option_table.h"
#include "rankwise/context/option_value.h"

namespace rankwise {

// The value of every option in option_table.h.
struct Context {
#define RANKWISE_FIELD(name, type, initial, ...) type name = initial;
  RANKWISE_OPTION_TABLE(RANKWISE_FIELD)
#undef RANKWISE_FIELD
};

// New values for some options.
struct ContextUpdate {
#define RANKWISE_FIELD(name, type, ...) Setting<type> name = {};
  RANKWISE_OPTION_TABLE(RANKWISE_FIELD)
#undef RANKWISE_FIELD
};

using NamedOptions = std::vector<std::pair<std::string, OptionValue>>;

// An option comes from code, else from the variable RANKWISE_<NAME>, else from its default.
// A call that throws changes nothing. All of these are safe on any thread.
void SetContext(const ContextUpdate& update);
void SetContext(std::string_view name, const OptionValue& value);
void SetContextByName(const NamedOptions& options);
Context GetContext();
OptionValue GetContext(std::string_view name);

// Forgets what code has set and reads the environment again. Options that can no longer change,
// such as the device_id of a GPU in use, stay.
void ResetContext();

struct OptionInfo {
  std::string name;
  std::string type;
  std::string default_value;
  std::string variable;  // Empty where only code may set the option.
  std::string meaning;
};
std::vector<OptionInfo> DescribeOptions();

}  // namespace rankwise
