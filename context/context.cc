#include "rankwise/context/context.h"

#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <random>

#include "context/context_internal.h"
#include "context/launcher.h"
#include "context/log.h"
#include "context/mutex.h"
#include "context/option_checks.h"
#include "context/option_text.h"
#include "context/switches.h"

namespace rankwise {
namespace internal {
namespace {

constexpr std::string_view kVariablePrefix = "RANKWISE_";

template <class T>
T Convert(std::string_view label, const OptionValue& value) {
  if (const T* exact = std::get_if<T>(&value.variant())) return *exact;
  if (const int64_t* number = std::get_if<int64_t>(&value.variant())) {
    if constexpr (std::same_as<T, Seconds>) return Seconds(*number);
    if constexpr (std::same_as<T, Mode>) return Mode(std::clamp<int64_t>(*number, -1, INT32_MAX));
  }
  Throw<TypeError>("{} takes a value of type {}, not {}", label, TypeName(T{}), ToText(value));
}

struct Option {
  std::string_view name;
  std::string_view meaning;
  OptionValue (*get)(const Context&);
  void (*set)(Context&, std::string_view label, const OptionValue&);
  const std::optional<OptionValue>& (*requested)(const ContextUpdate&);

  // Replaying a graph skips host code, so the environment must not switch that on.
  bool code_only() const { return name == "mode"; }
  std::string variable() const {
    std::string upper(name);
    for (char& c : upper) c = static_cast<char>(std::toupper(c));
    return std::string(kVariablePrefix) + upper;
  }
};

#define RANKWISE_ROW(name, type, initial, check, meaning)                      \
  {#name, meaning, [](const Context& from) { return OptionValue(from.name); }, \
   [](Context& to, std::string_view label, const OptionValue& value) {         \
     check(label, to.name = Convert<type>(label, value));                      \
   },                                                                          \
   [](const ContextUpdate& update) -> auto& { return update.name.value(); }},
constexpr Option kOptions[] = {RANKWISE_OPTION_TABLE(RANKWISE_ROW)};
#undef RANKWISE_ROW

const Option& FindOption(std::string_view name) {
  const Option* option = std::ranges::find(kOptions, Folded(name), &Option::name);
  if (option != std::end(kOptions)) return *option;
  std::vector<std::string_view> names;
  for (const Option& known : kOptions) names.push_back(known.name);
  Throw<ValueError>("there is no option \"{}\"; the options are {}", name, fmt::join(names, ", "));
}

// A copy of the context that is being changed. Only a commit makes it count.
struct Draft {
  Context context;
  std::vector<std::string_view> changed = {};

  void Set(const Option& option, std::string_view label, const OptionValue& value) {
    option.set(context, label, value);
    changed.push_back(option.name);
  }
  bool Changes(std::string_view name) const { return std::ranges::count(changed, name) > 0; }
};

Draft ReadEnvironment() {
  Draft draft;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view variable = assignment.substr(0, assignment.find('='));
    if (variable == assignment || !Folded(variable).starts_with(Folded(kVariablePrefix))) continue;
    const std::string_view text = assignment.substr(variable.size() + 1);
    if (Folded(text).empty() || Folded(variable) == Folded(kSecretVariable)) continue;
    const Option* option =
        std::ranges::find(kOptions, Folded(variable.substr(kVariablePrefix.size())), &Option::name);
    if (option == std::end(kOptions)) {
      Log(Message("{} is ignored: there is no such option", variable));
    } else if (option->code_only()) {
      Throw<ValueError>("{} is not allowed: only code can set {}", variable, option->name);
    } else if (draft.Changes(option->name)) {
      Throw<ValueError>("{} is set twice, in different letter case", option->variable());
    } else {
      draft.Set(*option, variable, ParseOption(variable, text, option->get(draft.context)));
    }
  }
  return draft;
}

// Changes take `mutex`, and may throw under it. An uncaught exception unwinds nothing, so that
// mutex may stay locked while the process leaves its job. Reading therefore does not need it.
struct Store {
  Mutex mutex;
  bool device_id_chosen RW_GUARDED_BY(mutex) = false;
  std::optional<std::mt19937_64> generator RW_GUARDED_BY(mutex);
  uint64_t job_seed RW_GUARDED_BY(mutex) = 0;
  std::vector<const OptionPin*> pins RW_GUARDED_BY(mutex);

  Mutex context_mutex;
  std::optional<Context> context RW_GUARDED_BY(context_mutex);

  // Empty until the environment has been read.
  std::optional<Context> Committed() {
    const Lock lock(context_mutex);
    return context;
  }

  Context Current() RW_REQUIRES(mutex) {
    if (!Committed()) Commit(ReadEnvironment());
    return *Committed();
  }

  void Commit(const Draft& draft) RW_REQUIRES(mutex);
};

std::atomic<uint64_t> context_version = 1;

std::atomic<bool> forked_from_observed = false;

void SetSwitches(const Context& context) {
  const uint32_t on = (context.enable_dump ? kDumpSwitch : Switch{}) |
                      (context.enable_profiling ? kProfilingSwitch : Switch{});
  static std::once_flag watching_forks;
  if (on != 0) {
    std::call_once(
        watching_forks, pthread_atfork, nullptr, nullptr, +[] { forked_from_observed = true; });
  }
  switches |= on;
  switches &= on | ~(kRecordingUnit - 1);
}

Store& TheStore() {
  static Store& store = *new Store;  // Never destroyed: helper threads may outlive main.
  return store;
}

std::mt19937_64 NewGenerator(int64_t seed) {
  if (seed >= 0) return std::mt19937_64(seed);
  std::random_device entropy;
  return std::mt19937_64(uint64_t{entropy()} << 32 | entropy());
}

void Store::Commit(const Draft& draft) {
  for (const OptionPin* pin : pins) {
    const Option& option = FindOption(pin->name());
    if (option.get(draft.context) != option.get(*Committed())) {
      Throw<RuntimeError>("{} must stay {}: {}", option.name, ToText(option.get(*Committed())),
                          pin->reason());
    }
  }
  CheckMemoryCapFitsTarget(draft.context);
  if (draft.Changes("save_graphs_path")) {  // Last, because it cannot be undone.
    std::error_code error;
    std::filesystem::create_directories(draft.context.save_graphs_path, error);
    if (error) {
      Throw<IOError>("cannot create save_graphs_path \"{}\": {}", draft.context.save_graphs_path,
                     error.message());
    }
  }
  device_id_chosen |= draft.Changes("device_id");
  if (draft.Changes("seed")) generator.reset();
  if (draft.Changes("seed") && draft.context.seed >= 0)
    job_seed = NewGenerator(draft.context.seed)();
  const Lock lock(context_mutex);
  context = draft.context;
  ++context_version;
  SetSwitches(draft.context);
}

}  // namespace

std::atomic<uint32_t> switches = kUnreadSwitch;

bool IsOn(Switch which) {
  if ((switches & kUnreadSwitch) != 0) GetContext();
  return (switches & which) != 0 && !forked_from_observed;
}

uint64_t ContextVersion() { return context_version.load(std::memory_order_acquire); }

std::optional<int> ChosenDeviceId() {
  Store& store = TheStore();
  const Lock lock(store.mutex);
  const int64_t id = store.Current().device_id;
  return store.device_id_chosen ? std::optional<int>(id) : std::nullopt;
}

uint64_t DrawSeed() {
  Store& store = TheStore();
  const Lock lock(store.mutex);
  const int64_t seed = store.Current().seed;
  // A forked data loader must not repeat its parent's unseeded draws.
  static pid_t seeded_process = 0;
  if (!store.generator || (seed < 0 && seeded_process != getpid())) {
    store.generator = NewGenerator(seed);
    seeded_process = getpid();
  }
  return (*store.generator)();
}

uint64_t ProposeJobSeed() { return NewGenerator(GetContext().seed)(); }

void SetJobSeed(uint64_t seed) {
  Store& store = TheStore();
  const Lock lock(store.mutex);
  store.job_seed = seed;
}

uint64_t JobSeed() {
  Store& store = TheStore();
  const Lock lock(store.mutex);
  return store.job_seed;
}

OptionPin::OptionPin(std::string name, std::string reason)
    : name_(std::move(name)), reason_(std::move(reason)) {
  Store& store = TheStore();
  const Lock lock(store.mutex);
  store.Current();
  store.pins.push_back(this);
}

OptionPin::~OptionPin() {
  Store& store = TheStore();
  const Lock lock(store.mutex);
  std::erase(store.pins, this);
}

}  // namespace internal

using internal::kOptions;
using internal::Option;
using internal::Store;
using internal::TheStore;

void OptionValue::ThrowTooLarge(uint64_t value) {
  internal::Throw<ValueError>("an option's value must be below 2^63, not {}", value);
}

OptionValue::OptionValue(const char* value) {
  if (value == nullptr) internal::Throw<ValueError>("an option's value cannot be a null pointer");
  value_ = std::string(value);
}

void SetContext(const ContextUpdate& update) {
  NamedOptions options;
  for (const Option& option : kOptions) {
    if (const auto& value = option.requested(update)) options.emplace_back(option.name, *value);
  }
  SetContextByName(options);
}

void SetContext(std::string_view name, const OptionValue& value) {
  SetContextByName({{std::string(name), value}});
}

void SetContextByName(const NamedOptions& options) {
  Store& store = TheStore();
  const internal::Lock lock(store.mutex);
  internal::Draft draft{store.Current()};
  for (const auto& [name, value] : options) draft.Set(internal::FindOption(name), name, value);
  store.Commit(draft);
}

Context GetContext() {
  Store& store = TheStore();
  if (std::optional<Context> context = store.Committed()) return *std::move(context);
  const internal::Lock lock(store.mutex);
  return store.Current();
}

OptionValue GetContext(std::string_view name) {
  return internal::FindOption(name).get(GetContext());
}

void ResetContext() {
  Store& store = TheStore();
  const internal::Lock lock(store.mutex);
  internal::Draft draft = internal::ReadEnvironment();
  // Otherwise a reset would throw on every rank whose GPU is not the default one.
  for (const internal::OptionPin* pin : store.pins) {
    const Option& option = internal::FindOption(pin->name());
    draft.Set(option, option.name, option.get(store.Current()));
  }
  store.Commit(draft);
  store.device_id_chosen = draft.Changes("device_id");
  store.generator.reset();
}

std::vector<OptionInfo> DescribeOptions() {
  std::vector<OptionInfo> options;
  for (const Option& option : kOptions) {
    const OptionValue initial = option.get(Context{});
    options.push_back({.name = std::string(option.name),
                       .type = std::string(internal::TypeName(initial)),
                       .default_value = internal::ToText(initial),
                       .variable = option.code_only() ? "" : option.variable(),
                       .meaning = std::string(option.meaning)});
  }
  return options;
}

}  // namespace rankwise
