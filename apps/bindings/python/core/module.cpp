// The module `tagwire._core`, which the Python files beside it make into the public API.
#include "apps/bindings/python/core/endpoint.hpp"

namespace tagwire::python {
namespace {

struct Node {
  std::unique_ptr<tw_node, void (*)(tw_node*)> handle;
};

struct Memory {
  std::unique_ptr<tw_memory, void (*)(tw_memory*)> handle;
};

Node open_node(const py::dict& given) {
  tw_node_options options{.size = sizeof options,
                          .link = text_of(given["link"]),
                          .address = text_of(given["address"]),
                          .gateway = text_of(given["gateway"]),
                          .key_file = text_of(given["key_file"]),
                          .node_key_file = text_of(given["node_key_file"]),
                          .allow_list_file = text_of(given["allow_list_file"]),
                          .metrics = text_of(given["metrics"]),
                          .flags = TW_NODE_THREAD_SAFE | TW_NODE_INTERRUPTIBLE};
  std::vector<int> cores;
  for (const py::handle each : given["cores"]) cores.push_back(each.cast<int>());
  options.cores = cores.data();
  options.core_count = cores.size();
  set(options.mtu, given["mtu"]);
  set(options.security, given["security"]);
  set(options.dscp, given["dscp"]);
  set(options.vlan, given["vlan"]);
  tw_node* node = nullptr;
  check(without_gil([&] { return tw_node_open(&options, &node); }));
  return {{node, tw_node_free}};
}

std::unique_ptr<Endpoint> open_endpoint(const Node& node, const py::dict& given) {
  tw_endpoint_options options{.size = sizeof options,
                              .node_key_file = text_of(given["node_key_file"]),
                              .allow_list_file = text_of(given["allow_list_file"])};
  set(options.port, given["port"]);
  set(options.member, given["member"]);
  set(options.members, given["members"]);
  for (const auto& [name, field] : {std::pair("max_operations", &options.max_operations),
                                    {"max_peers", &options.max_peers},
                                    {"unexpected_bytes", &options.unexpected_bytes},
                                    {"peer_timeout", &options.peer_timeout_ns},
                                    {"idle_timeout", &options.idle_timeout_ns},
                                    {"linger", &options.linger_ns}}) {
    if (given[name].is_none()) continue;
    set(*field, given[name]);
    if (*field == 0) *field = TW_ZERO;
  }
  tw_endpoint* endpoint = nullptr;
  check(without_gil([&] { return tw_endpoint_open(node.handle.get(), &options, &endpoint); }));
  return std::make_unique<Endpoint>(endpoint);
}

template <class Make>
Memory make_memory(Make make) {
  tw_memory* memory = nullptr;
  check(without_gil([&] { return make(&memory); }));
  return {{memory, tw_memory_free}};
}

void define_node(py::module_& module) {
  py::class_<Memory>(module, "Memory", py::buffer_protocol()).def_buffer([](const Memory& memory) {
    return py::buffer_info(static_cast<std::uint8_t*>(tw_memory_data(memory.handle.get())),
                           static_cast<py::ssize_t>(tw_memory_length(memory.handle.get())));
  });
  py::class_<Node>(module, "Node")
      .def(py::init(&open_node))
      .def("endpoint", &open_endpoint)
      .def("allocate",
           [](const Node& node, py::handle given) {
             std::size_t length = 0;
             set(length, given);
             return make_memory(
                 [&](tw_memory** out) { return tw_memory_allocate(node.handle.get(), length, out); });
           })
      .def("map_file",
           [](const Node& node, py::handle bytes, py::handle given) {
             const char* const path = text_of(bytes);
             std::uint64_t length = 0;
             set(length, given);
             return make_memory(
                 [&](tw_memory** out) { return tw_memory_map_file(node.handle.get(), path, length, out); });
           })
      .def("counters", [](const Node& node) {
        tw_counter* counters = nullptr;
        check(without_gil([&] { return tw_node_get_counters(node.handle.get(), &counters); }));
        return take_counters(counters);
      });
}

// `fields` has those of the rarer verbs and options, by their names in `tw_work`.
std::shared_ptr<Posted> post(Endpoint& endpoint, std::uint32_t verb, std::uint32_t flags,
                             const py::tuple& peer, py::handle tag, py::handle data, bool writable,
                             const py::dict& fields) {
  tw_work work{.verb = verb, .flags = flags, .peer = peer_of(peer)};
  set(work.tag, tag);
  for (const auto& [key, value] : fields) {
    const auto name = key.cast<std::string_view>();
    if (name == "level") set(work.level, value);
    if (name == "offset") set(work.offset, value);
    if (name == "immediate") set(work.immediate, value);
    if (name == "ignore") set(work.ignore, value);
    if (name == "timeout_ns") set(work.timeout_ns, value);
    if (name == "access") set(work.access, value);
    if (name == "code") set(work.code, value);
    if (name == "target") set(work.target, value);
    if (name == "atomic_op") set(work.atomic_op, value);
    if (name == "atomic_type") set(work.atomic_type, value);
    if (name == "compare") work.compare = value.cast<std::string_view>().data();
    if (name == "operands") {
      work.operands = value.cast<std::string_view>().data();
      work.operands_length = py::len(value);
    }
  }
  return endpoint.post(work, data, writable);
}

py::object optional(bool present, std::uint64_t value) {
  return present ? py::int_(value) : py::object(py::none());
}

py::object peek(Endpoint& endpoint, const py::tuple& from, py::handle given_tag, py::handle given_ignore) {
  const tw_peer peer = peer_of(from);
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;
  set(tag, given_tag);
  set(ignore, given_ignore);
  endpoint.poll();
  tw_message found{.size = sizeof found};
  const tw_status status =
      endpoint.call([&](tw_endpoint* handle) { return tw_peek(handle, peer, tag, ignore, &found); });
  if (status == TW_NOT_FOUND) return py::none();
  check(status);
  return py::make_tuple(found.peer.address, found.peer.identity, found.tag, found.length, 0,
                        optional(found.has_immediate != 0, found.immediate), 0);
}

void define_endpoint(py::module_& module) {
  py::class_<Posted, std::shared_ptr<Posted>>(module, "Posted")
      .def_readonly("ended", &Posted::ended)
      .def_readonly("callbacks", &Posted::callbacks)
      .def_property_readonly("id", [](const Posted& posted) { return posted.operation.id; })
      .def_property_readonly("tag", [](const Posted& posted) { return posted.operation.tag; })
      .def("outcome", [](const Posted& posted) {
        const tw_completion& done = posted.outcome;
        return py::make_tuple(
            done.status, done.effect != TW_EFFECT_NONE,
            py::make_tuple(done.peer.address, done.peer.identity, done.tag, done.length, done.offset,
                           optional(done.has_immediate != 0, done.immediate), done.code));
      });
  py::class_<Endpoint>(module, "Endpoint")
      .def("post", &post)
      .def("peek", &peek)
      .def("wait",
           [](Endpoint& endpoint, const Posted& posted, std::int64_t timeout_ns) {
             return endpoint.wait(posted, std::chrono::nanoseconds(timeout_ns));
           })
      .def("cancel", &Endpoint::cancel)
      .def("poll", &Endpoint::poll)
      .def("descriptor", &Endpoint::descriptor)
      .def("close", &Endpoint::close)
      .def("address",
           [](Endpoint& endpoint) {
             tw_address address = 0;
             check(endpoint.call(
                 [&](tw_endpoint* handle) { return tw_endpoint_get_address(handle, &address); }));
             return address;
           })
      .def("key",
           [](Endpoint& endpoint) {
             std::array<std::uint8_t, TW_PUBLIC_KEY_SIZE> key{};
             check(
                 endpoint.call([&](tw_endpoint* handle) { return tw_endpoint_get_key(handle, key.data()); }));
             return format_key(key.data());
           })
      .def("key_of",
           [](Endpoint& endpoint, const py::tuple& pair) {
             const tw_peer peer = peer_of(pair);
             std::array<std::uint8_t, TW_PUBLIC_KEY_SIZE> key{};
             check(endpoint.call(
                 [&](tw_endpoint* handle) { return tw_peer_get_key(handle, peer, key.data()); }));
             return format_key(key.data());
           })
      .def("counters", [](Endpoint& endpoint) {
        tw_counter* counters = nullptr;
        check(
            endpoint.call([&](tw_endpoint* handle) { return tw_endpoint_get_counters(handle, &counters); }));
        return take_counters(counters);
      });
}

void define_values(py::module_& module) {
  module.def("version", tw_version);
  module.def("status_name", tw_status_name);
  module.def("status_text", tw_status_text);
  module.def("parse_address", [](py::handle bytes) {
    const char* const text = text_of(bytes);
    tw_address address = 0;
    check(without_gil([&] { return tw_address_parse(text, &address); }));
    return address;
  });
  module.def("format_address", [](tw_address address) {
    std::array<char, TW_ADDRESS_TEXT_SIZE> text{};
    check(tw_address_format(address, text.data(), text.size()));
    return py::str(text.data());
  });
#define CONSTANT(name) std::pair<const char*, std::uint64_t>(#name, TW_##name)
  for (const auto& [name, value] : {CONSTANT(DEFAULT_PORT),
                                    CONSTANT(ANY_ADDRESS),
                                    CONSTANT(FOREVER),
                                    CONSTANT(SECURITY_GCM),
                                    CONSTANT(SECURITY_NONE),
                                    CONSTANT(SEND),
                                    CONSTANT(RECEIVE),
                                    CONSTANT(EXPOSE),
                                    CONSTANT(OPEN_REGION),
                                    CONSTANT(WRITE),
                                    CONSTANT(READ),
                                    CONSTANT(ATOMIC),
                                    CONSTANT(FINISH),
                                    CONSTANT(FENCE),
                                    CONSTANT(MORE),
                                    CONSTANT(WAIT),
                                    CONSTANT(PATIENT),
                                    CONSTANT(IMMEDIATE),
                                    CONSTANT(REGION),
                                    CONSTANT(OWN_TAG),
                                    CONSTANT(LEVEL_REUSABLE),
                                    CONSTANT(LEVEL_RECEIVED),
                                    CONSTANT(LEVEL_VISIBLE),
                                    CONSTANT(LEVEL_PERSISTENT),
                                    CONSTANT(ACCESS_READ),
                                    CONSTANT(ACCESS_WRITE),
                                    CONSTANT(ACCESS_ATOMIC),
                                    CONSTANT(ACCESS_FINISH),
                                    CONSTANT(ATOMIC_ADD),
                                    CONSTANT(ATOMIC_COMPARE_SWAP),
                                    CONSTANT(U64)})
    module.attr(name) = value;
}

}  // namespace
}  // namespace tagwire::python

PYBIND11_MODULE(_core, module) {
  tagwire::python::define_values(module);
  tagwire::python::define_endpoint(module);
  tagwire::python::define_node(module);
}
