// What joins libfabric's tables of C functions to classes.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>
#include <utility>

#include <tagwire/tagwire.hpp>

namespace tagwire::fabric {

// Each of the two libraries defines its own.
fi_provider& provider();

// These two give a positive FI_E number. The second reports the failure too.
int errno_of(Status status);
int errno_of(const std::exception& failure) noexcept;
// The text for a `prov_errno`, in `buffer` if there is one.
const char* explain(int status, char* buffer, std::size_t size);

// Copies as much as fits, and gives the whole size back.
inline int copy_out(const void* from, std::size_t size, void* to, std::size_t& room) {
  if (room > 0) std::memcpy(to, from, std::min(size, room));
  return std::exchange(room, size) >= size ? 0 : -FI_ETOOSMALL;
}

// Fills any slot of a table, since most are called unchecked.
struct Unsupported {
  template <class Result, class... Arguments>
  using Function = Result (*)(Arguments...);
  template <class Result, class... Arguments>
  constexpr operator Function<Result, Arguments...>() const {
    return [](Arguments...) -> Result { return -FI_ENOSYS; };
  }
};
inline constexpr Unsupported kUnsupported;

// Each class here starts with its libfabric struct, and that with its `fid`.
template <class Object, class Handle>
Object& object_of(Handle* handle) {
  return *reinterpret_cast<Object*>(handle);
}

// No exception may reach C.
template <class Call>
auto guarded(Call call) noexcept -> decltype(call()) {
  try {
    return call();
  } catch (const std::exception& failure) {
    return -errno_of(failure);
  }
}

// `Method<&Class::member>::call` is that member as a slot.
template <auto Member>
struct Method;
template <class Object, class Result, class... Arguments, Result (Object::*Member)(Arguments...)>
struct Method<Member> {
  template <class Handle>
  static Result call(Handle* handle, Arguments... arguments) {
    return guarded([&] { return (object_of<Object>(handle).*Member)(arguments...); });
  }
};
template <class Object, class Result, class... Arguments, Result (Object::*Member)(Arguments...) const>
struct Method<Member> {
  template <class Handle>
  static Result call(Handle* handle, Arguments... arguments) {
    return (object_of<Object>(handle).*Member)(arguments...);
  }
};

// How many objects depend on one. It cannot be closed until there is none.
class Users {
 public:
  class Hold {
   public:
    explicit Hold(Users& users) : users_(users) { ++users_.count_; }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { --users_.count_; }

   private:
    Users& users_;
  };
  [[nodiscard]] bool any() const { return count_ > 0; }

 private:
  std::atomic<int> count_{0};
};

// A pointer that counts as one of its object's `users`.
template <class Object>
class Bound {
 public:
  Bound() = default;
  explicit Bound(Object& object) { bind(object); }
  void bind(Object& object) {
    hold_.emplace(object.users);
    object_ = &object;
  }
  explicit operator bool() const { return object_ != nullptr; }
  Object* operator->() const { return object_; }
  Object& operator*() const { return *object_; }
  [[nodiscard]] Object* get() const { return object_; }

 private:
  Object* object_ = nullptr;
  std::optional<Users::Hold> hold_;
};

// The table that every object has. It gets the slots for which `Object` has members.
template <class Object>
fid make_fid(std::size_t fclass, void* context) {
  static fi_ops table = [] {
    const auto close = [](fid* handle) {
      auto& object = object_of<Object>(handle);
      if constexpr (requires { object.users; }) {
        if (object.users.any()) return -FI_EBUSY;
      }
      delete &object;
      return 0;
    };
    fi_ops made{sizeof made, close, kUnsupported, kUnsupported, kUnsupported, kUnsupported, kUnsupported};
    if constexpr (requires { &Object::bind; }) made.bind = Method<&Object::bind>::call;
    if constexpr (requires { &Object::control; }) made.control = Method<&Object::control>::call;
    if constexpr (requires { &Object::open_ops; }) made.ops_open = Method<&Object::open_ops>::call;
    return made;
  }();
  return {fclass, context, &table};
}

}  // namespace tagwire::fabric
