// Parses an operator's command, checks who may give it, and runs it.
#include "engine/monitor/inspector.hpp"

#include <charconv>
#include <iterator>
#include <sstream>

#include <fmt/format.h>

#include "engine/runtime/links.hpp"

namespace tagwire::monitor {
namespace {

using Words = std::span<const std::string>;

Error misuse(const std::string& problem) { return {Error::Kind::configuration, problem}; }

bool take(Words& words, std::string_view word) {
  if (words.empty() || words.front() != word) return false;
  words = words.subspan(1);
  return true;
}

template <class T>
T number_in(Words words, std::size_t index, T highest, std::string_view what) {
  const std::string_view word = index < words.size() ? std::string_view(words[index]) : "";
  T value{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error == std::errc() && end == word.end() && value >= T{} && value <= highest) return value;
  throw misuse(fmt::format("'{}' is not {}; give 0 to {}", word, what, highest));
}

void require_owner(const Client& caller, std::string_view what) {
  if (!caller.owner)
    throw Error(Error::Kind::system, fmt::format("only root and the daemon's user may {}; use sudo", what));
}

// Scripts for testpmd name a port, which is one of the node's links. It is the first by default.
void take_port(ViewContext& context, Words& words) {
  for (std::size_t number = context.members().size(); number-- > 0;) {
    if (!take(words, std::to_string(number))) continue;
    context.number = number;
    return;
  }
  take(words, "all");
}

bool show(ViewContext& context, Words words, Table& table) {
  if (const auto ip = words.size() == 2 && words[0] == "neighbour" ? Ip::parse(words[1]) : std::nullopt) {
    show_neighbour(context, *ip, table);
    return true;
  }
  using Views = std::initializer_list<std::pair<std::string_view, void (*)(const ViewContext&, Table&)>>;
  const Views of_port{{"info", show_port_info}, {"stats", show_port_stats}, {"xstats", show_port_xstats}};
  const Views others{{"cores", show_cores},         {"traffic", show_traffic}, {"peers", show_peers},
                     {"endpoints", show_endpoints}, {"targets", show_targets}, {"clients", show_clients},
                     {"refusals", show_refusals},   {"links", show_links},     {"paths", show_paths}};
  for (const auto& [name, view] : take(words, "port") ? of_port : others) {
    if (!take(words, name)) continue;
    take_port(context, words);
    if (words.empty()) view(context, table);
    return words.empty();
  }
  return false;
}

}  // namespace

std::string Inspector::run(const Client& caller, const std::string& line, std::vector<Client> clients) {
  std::istringstream stream(line);
  const std::vector<std::string> all(std::istream_iterator<std::string>(stream), {});
  Words words = all;
  ViewContext context{cores_, caller, std::move(clients)};
  Table table;
  if (take(words, "flow")) {
    runtime::translating_errors([&] { flow(context, words, table); });
  } else if (line.starts_with("set loss ") && words.size() == 3) {
    require_owner(caller, "inject loss");
    set_loss(number_in(words, 2, 100.0, "a percentage"));
    loss_maker_ = caller.number;
  } else if (line.starts_with("capture start ")) {
    start_capture(caller, words.subspan(2));
  } else if (line == "capture stop") {
    if (!capturer_ || capturer_->number != caller.number)
      throw Error(Error::Kind::system,
                  "the capture was ended early by one of root or the daemon's user; run it again");
    stop_capture();
  } else if (!take(words, "show") || !show(context, words, table)) {
    throw misuse(fmt::format("there is no command '{}'; see `help`", line.substr(0, 80)));
  }
  return table.json();
}

void Inspector::flow(ViewContext& context, Words words, Table& table) {
  const std::string verb = words.empty() ? "" : words.front();
  take(words, verb);
  if (verb != "destroy" || words.size() > 1) take_port(context, words);
  pmd_glue::PortControl& port = context.port();
  if (verb == "list" && words.empty()) {
    for (const auto& [id, rule] : port.flows())
      table.add({{"rule", id ? std::to_string(*id) : "endpoint"}, {"text", rule.to_string()}});
    return;
  }
  require_owner(context.caller, "try or change rules");
  if (verb == "validate") {
    port.validate_flow(pmd_glue::FlowRule::parse(words));
    table.add({{"result", "the port would take this rule"}});
  } else if (verb == "create") {
    const std::uint32_t id = port.create_flow(pmd_glue::FlowRule::parse(words));
    rule_makers_[{&port, id}] = context.caller.number;
    table.add({{"rule", id}});
  } else if (take(words, "rule"); verb == "destroy" && words.size() == 1) {
    const auto id = number_in(words, 0, ~std::uint32_t{0}, "a rule's number");
    port.destroy_flow(id);
    rule_makers_.erase({&port, id});
  } else {
    throw misuse("that is no flow command; see `help flow`");
  }
}

void Inspector::set_loss(double percent) {
  cores_.on_each([&](pollers::PollingCore& core) { core.shard().inject_loss(percent / 100); });
}

void Inspector::start_capture(const Client& caller, Words words) {
  constexpr std::uint64_t kAny = ~std::uint64_t{0};
  const Range room{number_in(words, 0, kAny, "an offset"), number_in(words, 1, kAny, "a size")};
  const runtime::Capture::Options options{.port = number_in<std::uint16_t>(words, 2, 65535, "a port"),
                                          .snap = number_in<std::size_t>(words, 3, 65535, "a length"),
                                          .decrypt = number_in(words, 4, 1, "a choice") == 1};
  if (options.decrypt || cores_.credentials().security == Security::none)
    require_owner(caller, "capture data in the clear");
  if (capturer_ && (!caller.owner || capturer_->owner))
    throw Error(Error::Kind::system, fmt::format("pid {} is capturing already; wait for it", capturer_->pid));
  const Range whole{room.offset, room.length * cores_.all().size()};
  const std::uintptr_t start =
      caller.memory && caller.memory->address_of(room) != 0 ? caller.memory->address_of(whole) : 0;
  if (start == 0 || room.length < sizeof(runtime::Capture::Head) || (start | room.length) % 8 != 0)
    throw misuse("the room for a capture is not in the client's memory; lower its size");

  stop_capture();
  capturer_ = caller;
  capture_room_ = caller.memory->mapping_of(whole);
  for (const auto& core : cores_.all()) {
    runtime::Capture& capture = captures_.emplace_back(
        base::bytes_of({start + (captures_.size() * room.length), room.length}), options);
    core->call([&] { core->shard().set_capture(&capture); });
  }
}

void Inspector::stop_capture() {
  if (capturer_) cores_.on_each([](pollers::PollingCore& core) { core.shard().set_capture(nullptr); });
  captures_.clear();
  capture_room_.reset();
  capturer_.reset();
}

void Inspector::forget(std::uint64_t client) {
  if (capturer_ && capturer_->number == client) stop_capture();
  if (loss_maker_ == client) set_loss(0);
  std::erase_if(rule_makers_, [&](const auto& rule) {
    if (rule.second == client) rule.first.first->destroy_flow(rule.first.second);
    return rule.second == client;
  });
}

}  // namespace tagwire::monitor
