#pragma once

// Every file sees the same converters, as nanobind requires.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "context/log.h"

namespace rankwise::python {

namespace nb = nanobind;
using internal::Throw;
using nb::literals::operator""_a;

void BindCollectives(nb::module_& module);
void BindContext(nb::module_& module);
void BindJob(nb::module_& module);
void BindOps(nb::module_& module);
void BindSampler(nb::module_& module);
void BindTensor(nb::module_& module);
void BindWork(nb::module_& module);

}  // namespace rankwise::python
