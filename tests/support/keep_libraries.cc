// Open MPI unloads its components as it ends. A sanitizer's suppressions name them, and work only
// while they are loaded.
extern "C" int dlclose(void* /*library*/) noexcept { return 0; }
