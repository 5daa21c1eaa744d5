// A seeded random program between two nodes, checked against a model of their memory.
#pragma once

#include <atomic>

#include <tagwire/tagwire.hpp>

namespace tagwire::differential {

// Where its buffers lie. With `mixed`, one list may have both kinds.
enum class MemoryKind : std::uint8_t { ordinary, shared, mixed };

// It uses the public API alone, so it is the same program in every mode. Throws `std::runtime_error`, with
// the steps that led there, when a byte or a completion differs from the model's.
void run_program(Node& first, Node& second, MemoryKind memory, std::uint64_t seed);

// Of all programs, for another thread to watch.
inline std::atomic<std::uint64_t> completions_so_far{0};

}  // namespace tagwire::differential
