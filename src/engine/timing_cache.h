// A file of timed choices and compiled code, which builds share so that none repeats another's work.
#pragma once

#include <filesystem>

#include "plan/plan.h"

namespace camshaft {

struct TimingCache {
  Choices choices;
  CodeCache code;
};

/// Empty if there is no such file, or if it is damaged, which adds to `notes`. Throws if it is plainly another file.
TimingCache read_timing_cache(const std::filesystem::path& path, std::vector<std::string>& notes);

/// Adds to the file what it lacks. Any number of builds may do so at once.
void extend_timing_cache(const std::filesystem::path& path, const TimingCache& more);

}  // namespace camshaft
