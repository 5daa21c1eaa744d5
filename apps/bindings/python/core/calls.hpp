// How the extension calls the C API: its arguments, the GIL, and its failures.
#pragma once

#include <pybind11/pybind11.h>
#include <tagwire/tagwire.h>
#include <unistd.h>

#include <memory>
#include <utility>

namespace tagwire::python {

namespace py = pybind11;

// Raises the exception for a call that has just failed.
inline void check(tw_status status) {
  if (status == TW_OK) return;
  const std::string message = tw_last_error();
  const int number = tw_last_errno();
  py::module_::import("tagwire._errors").attr("raise_for")(tw_status_name(status), message, number);
}

template <class Call>
auto without_gil(Call call) {
  PyThreadState* const state = PyEval_SaveThread();
  const auto result = call();
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // The interpreter is exiting, and ends a daemon thread by unwinding it. That would free objects without
    // the GIL.
    for (;;) pause();
  }
  return result;
}

// pybind11's own refusal of an argument would print all the others, and with them a whole buffer.
template <class Number>
void set(Number& field, py::handle value) {
  const auto whole = py::reinterpret_steal<py::object>(PyNumber_Index(value.ptr()));
  const auto number = whole ? PyLong_AsUnsignedLongLong(whole.ptr()) : 0;
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  if (!std::in_range<Number>(number)) throw std::overflow_error(std::to_string(number) + " is too large");
  field = static_cast<Number>(number);
}

// Of a `bytes`, which must outlive it.
inline const char* text_of(py::handle bytes) {
  char* text = nullptr;
  if (PyBytes_AsStringAndSize(bytes.ptr(), &text, nullptr) != 0) throw py::error_already_set();
  return text;
}

inline tw_peer peer_of(const py::tuple& pair) {
  tw_peer peer{};
  set(peer.address, pair[0]);
  set(peer.identity, pair[1]);
  return peer;
}

inline py::str format_key(const std::uint8_t* key) {
  std::array<char, TW_KEY_TEXT_SIZE> text{};
  check(tw_key_format(key, text.data(), text.size()));
  return text.data();
}

template <class T>
using Result = std::unique_ptr<T, void (*)(void*)>;

inline py::dict take_counters(tw_counter* counters) {
  const Result<tw_counter> owner(counters, tw_free);
  py::dict all;
  for (; counters->name != nullptr; ++counters) all[counters->name] = counters->value;
  return all;
}

}  // namespace tagwire::python
