// Tagwire's C++ API: tagged messages and use-once RMA over encrypted UDP. docs/api.md is the guide.
//
// It is all inline wrappers over <tagwire/tagwire.h>, so none of its types crosses the library's boundary.
// They are in an inline namespace, whose name changes whenever one of them gains a field.
#pragma once

#if __cplusplus < 202002L
#error "Tagwire's C++ API needs C++20; compile with -std=c++20, or include <tagwire/tagwire.h>"
#endif

#include <tagwire/endpoint.hpp>
#include <tagwire/node.hpp>
