#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rankwise/api.h"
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
RANKWISE_API void SetContext(const ContextUpdate& update);
RANKWISE_API void SetContext(std::string_view name, const OptionValue& value);
RANKWISE_API void SetContextByName(const NamedOptions& options);
RANKWISE_API Context GetContext();
RANKWISE_API OptionValue GetContext(std::string_view name);

// Forgets what code has set and reads the environment again. Options that can no longer change,
// such as the device_id of a GPU in use, stay.
RANKWISE_API void ResetContext();

struct OptionInfo {
  std::string name;
  std::string type;
  std::string default_value;
  std::string variable;  // Empty where only code may set the option.
  std::string meaning;
};
RANKWISE_API std::vector<OptionInfo> DescribeOptions();

}  // namespace rankwise
