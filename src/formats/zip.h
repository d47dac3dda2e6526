// Reading zip archives, which is what .npz files are.
#pragma once

#include <functional>
#include <string_view>

namespace camshaft {

/// Visits the files of an archive in order, each unpacked and checked. `contents` lasts only for the call.
void visit_zip(std::string_view archive,
               const std::function<void(std::string_view name, std::string_view contents)>& visit);

}  // namespace camshaft
