#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "rankwise/context/option_value.h"

namespace rankwise::internal {

// An open file. Whatever fails throws an IOError that names it and the cause.
class File {
 public:
  // `flags` are those of open(2). `shown_as` stands for the path in errors.
  File(const std::filesystem::path& path, int flags, const std::filesystem::path& shown_as = {});
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::string& name() const { return name_; }
  int64_t size() const;

  void ReadAt(int64_t offset, void* data, int64_t bytes) const;
  std::string ReadAt(int64_t offset, int64_t bytes) const;
  void Write(std::string_view bytes) const;
  void Seek(int64_t offset) const;
  bool Truncate(int64_t size) const;  // Returns whether it could.
  void Sync() const;
  void Close();  // A network file system may report a full disk only now.

  // Keeps other processes out, unless one of them has held the file for all of `patience`.
  class Lock {
   public:
    Lock(const File& file, Seconds patience);
    ~Lock();
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    bool held() const { return held_; }

   private:
    const File& file_;
    bool held_ = false;
  };

 private:
  [[noreturn]] void Fail(std::string_view action) const;

  std::string name_;
  int descriptor_;
};

enum class Durability : uint8_t { kSurvivesProcess, kSurvivesPowerCut };

// Makes `path` hold what `write` writes or, if anything fails, what it held before.
void WriteAtomically(const std::filesystem::path& path, Durability durability,
                     const std::function<void(const File&)>& write);

void CreateFolder(const std::filesystem::path& folder);

// The program's own name for something, made fit to be part of a file's name.
std::string FileNamePart(std::string_view name);

}  // namespace rankwise::internal
