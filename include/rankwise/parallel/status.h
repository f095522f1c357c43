#pragma once

namespace rankwise {

// The result of a registry call. Everything else in Rankwise throws.
enum class Status { SUCCESS, FAILED };

}  // namespace rankwise
