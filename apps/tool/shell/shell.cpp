// Parses the shell's command lines, posts their operations, and prints the completions.
#include "apps/tool/shell/shell.hpp"

#include <charconv>
#include <iomanip>
#include <sstream>

#include "engine/base/text.hpp"

namespace tagwire::tool {
namespace {

using Word = Shell::Word;

constexpr std::uint64_t kMostBytes = 64 << 20;
constexpr std::size_t kMostPosted = 64;
constexpr std::size_t kMostShown = 64;

std::vector<Word> words_in(const std::string& line) {
  std::vector<Word> words;
  std::istringstream in(line);
  for (Word word; (in >> std::ws).good() && in.peek() != '#'; words.push_back(word)) {
    word.quoted = in.peek() == '"';
    if (!(in >> std::quoted(word.text))) throw bad_usage("a quotation is not closed; add a \"");
  }
  return words;
}

std::string joined(std::span<const Word> words) {
  std::string text;
  for (const Word& word : words) text += (text.empty() ? "" : " ") + word.text;
  return text;
}

// In decimal or as 0x..., perhaps with K or M behind it.
std::uint64_t whole_number(const Word& word, std::string_view what,
                           std::uint64_t highest = ~std::uint64_t{0}) {
  std::string_view digits = word.text;
  const bool hex = digits.starts_with("0x");
  const int shift = digits.ends_with('K') ? 10 : (digits.ends_with('M') ? 20 : 0);
  digits = digits.substr(0, digits.size() - (shift > 0 ? 1 : 0)).substr(hex ? 2 : 0);
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, hex ? 16 : 10);
  if (error == std::errc() && end == digits.end() && value <= highest >> shift) return value << shift;
  throw bad_usage(fmt::format("'{}' is not {}; give a number up to {}", word.text, what, highest));
}

Tag tag_in(const Word& word) { return Tag{whole_number(word, "a tag")}; }

Clock::duration time_in(const Word& word) {
  double value = -1;
  const std::string_view text = word.text;
  if (std::from_chars(text.begin(), text.end(), value).ptr == text.end() && value >= 0 && value <= 1e6)
    return duration_of(value);
  throw bad_usage(fmt::format("'{}' is not a time; give seconds, such as 0.5", text));
}

std::vector<char> data_in(const Word& word) {
  if (word.quoted || word.text.empty() || std::isdigit(static_cast<unsigned char>(word.text[0])) == 0)
    return {word.text.begin(), word.text.end()};
  std::vector<char> data(whole_number(word, "a size", kMostBytes), '.');
  return data;
}

}  // namespace

const std::vector<Shell::Command>& Shell::commands() {
  static const std::vector<Command> kCommands{
      {"show port info", "", "the link, its driver and its steering"},
      {"show port stats", "", "the counters of the link and all its endpoints"},
      {"clear port stats", "[PORT]", "count those from zero, in this shell only", &Shell::clear_stats},
      {"show port xstats", "", "the driver's own counters"},
      {"show cores", "", "each core's time and traffic"},
      {"show links", "", "each of the node's links, with its port number"},
      {"show paths", "", "each path of each session, and whether it works"},
      {"show traffic", "", "packets and bytes by peer address"},
      {"show peers", "", "each session, with its MTU, round trip and window"},
      {"show endpoints", "", "each UDP port, with its core and client"},
      {"show targets", "", "targets and regions that are open"},
      {"show clients", "", "the programs on the daemon"},
      {"show refusals", "", "where refused handshakes came from, and why"},
      {"show neighbour", "IP", "what ARP has found on the way there"},
      {"flow validate", "RULE", "ask whether the port would take a rule"},
      {"flow create", "RULE", "add one, until the shell ends"},
      {"flow list", "", "the endpoints' rules, and those that were added"},
      {"flow destroy", "NUMBER", "remove one"},
      {"set loss", "PERCENT", "drop arriving packets, until the shell ends"},
      {"ping", "PEER [COUNT]", "time round trips to an endpoint or a daemon", &Shell::ping},
      {"expose", "PEER TAG DATA", "open a buffer to one read or write", &Shell::expose},
      {"read", "PEER TAG SIZE", "read a target", &Shell::read},
      {"write", "PEER TAG DATA", "write to one", &Shell::write},
      {"send", "PEER TAG DATA", "send a message", &Shell::send},
      {"recv", "TAG [SIZE]", "post a receive", &Shell::receive},
      {"wait", "[SECONDS]", "for all targets and receives to complete", &Shell::wait},
      {"start", "PEER [SIZE] [DEPTH]", "generate writes, which any endpoint discards", &Shell::start},
      {"stop", "", "end that, and report", &Shell::stop},
      {"sleep", "SECONDS", "pause", &Shell::sleep},
      {"help", "[WORD]", "this list, or a part of it", &Shell::help},
      {"quit", "", "leave", &Shell::quit}};
  return kCommands;
}

Shell::Shell(const ShellOptions& options)
    : json_(options.json),
      node_(open_inspectable(reattaching(options.node))),
      endpoint_(node_.endpoint({.port = options.port, .peer_timeout = kProbing.peer_timeout})) {}

std::string Shell::greeting() const {
  return fmt::format("endpoint {} on link {}", endpoint_.address().to_string(), link_of(node_.info()));
}

void Shell::run(const std::string& line) {
  report(0s);
  const std::vector<Word> words = words_in(line);
  if (words.empty()) return;
  const std::string text = joined(words);
  const auto command = std::ranges::find_if(commands(), [&](const Command& each) {
    return (text + " ").starts_with(std::string(each.name) + " ");
  });
  if (command == commands().end()) {
    std::vector<std::string_view> names(commands().size());
    std::ranges::transform(commands(), names.begin(), &Command::name);
    const std::string given = joined(std::span(words).first(std::min<std::size_t>(
                                         words.size(), words[0].text == "show" || words[0].text == "clear"
                                                           ? 3
                                                           : (words[0].text == "flow" ? 2 : 1))))
                                  .substr(0, 40);
    throw bad_usage(fmt::format("there is no command '{}'; did you mean '{}'? See `help`", given,
                                base::nearest(given, names)));
  }
  if (command->run == nullptr) {
    Json table = ask(node_, text);
    if (command->name == "show port stats") subtract_cleared(table["rows"]);
    if (!table["rows"].empty() || text.starts_with("show ") || text.starts_with("flow list")) print(table);
    return;
  }
  const std::size_t most = command->arguments.empty() ? 0 : 1 + std::ranges::count(command->arguments, ' ');
  const Arguments arguments = std::span(words).subspan(1 + std::ranges::count(command->name, ' '));
  if (arguments.size() > most || arguments.size() < most - std::ranges::count(command->arguments, '['))
    throw bad_usage(fmt::format("{} has the wrong number of words; write `{} {}`", command->name,
                                command->name, command->arguments));
  (this->*command->run)(arguments);
}

void Shell::print(const Json& table) const {
  if (json_) return print_json_line(table);
  fmt::print("{}\n",
             table["rows"].empty() ? "none" : fmt::format("{}", fmt::join(format_rows(table["rows"]), "\n")));
  if (table.value("omitted", 0) > 0) fmt::print("and {} more\n", table.value("omitted", 0));
}

Peer Shell::peer_in(const Word& word, bool any_allowed) const {
  if (word.text == "any" && any_allowed) return kAnyPeer;
  return word.text == "self" ? Peer(endpoint_.address()) : endpoint_.peer(word.text);
}

template <class Post>
std::uint64_t Shell::post(std::string_view verb, std::vector<char> buffer, Post post) {
  if (posted_.size() == kMostPosted)
    throw failure(fmt::format("{} buffers are open already; `wait` for them", kMostPosted));
  const std::uint64_t context = ++last_context_;
  Posted posted{verb, std::move(buffer)};
  must(posted.operation = post(posted.buffer, context));
  posted_.emplace(context, std::move(posted));
  return context;
}

std::optional<Status> Shell::report(Clock::duration timeout, std::uint64_t context) {
  std::optional<Status> failed;
  std::array<Completion, kMostPosted> batch;
  for (const Completion& done : std::span(batch).first(endpoint_.wait(batch, timeout))) {
    if (done.kind == Kind::daemon) {
      fmt::print(stderr, "{}\n", daemon_news(done));
      cleared_.clear();
      continue;
    }
    const auto posted = posted_.extract(done.context);
    if (done.context == context && done.status != Status::ok) {
      failed = done.status;
      continue;
    }
    const std::string_view verb = posted.mapped().verb;
    const std::vector<char>& buffer = posted.mapped().buffer;
    const std::string_view data(buffer.data(),
                                std::min({buffer.size(), done.offset + done.length, kMostShown}));
    const auto tag = static_cast<std::uint64_t>(done.tag);
    if (json_) {
      print_json_line({{"completion", verb},
                       {"tag", tag},
                       {"status", name(done.status)},
                       {"peer", done.peer.address().to_string()},
                       {"bytes", done.length},
                       {"data", base::printable(data)}});
    } else {
      fmt::print("{} {:#x}: {}, peer {}, {} bytes: \"{}\"\n", verb, tag, name(done.status),
                 done.peer.address().to_string(), done.length, base::printable(data));
    }
  }
  return failed;
}

// A long message waits for its receive, which may never come.
void Shell::await(std::uint64_t context) {
  for (const auto end = Clock::now() + 30s; posted_.contains(context);) {
    if (interrupted || Clock::now() > end) endpoint_.cancel(posted_.at(context).operation);
    if (const auto status = report(50ms, context))
      throw failure(fmt::format("{}: {}", name(*status), describe(*status)));
  }
}

void Shell::expose(Arguments arguments) {
  const TargetOptions options{.peer = peer_in(arguments[0], /*any_allowed=*/true),
                              .access = Access::read_write,
                              .tag = tag_in(arguments[1])};
  post("target", data_in(arguments[2]), [&](std::vector<char>& buffer, std::uint64_t context) {
    TargetOptions own = options;
    own.context = context;
    return endpoint_.expose(buffer, own);
  });
}

void Shell::read(Arguments arguments) {
  await(post("read", std::vector<char>(whole_number(arguments[2], "a size", kMostBytes)),
             [&](std::vector<char>& buffer, std::uint64_t context) {
               return endpoint_.read(peer_in(arguments[0]), tag_in(arguments[1]), buffer,
                                     {.context = context});
             }));
}

void Shell::write(Arguments arguments) {
  await(post("write", data_in(arguments[2]), [&](const std::vector<char>& buffer, std::uint64_t context) {
    return endpoint_.write(peer_in(arguments[0]), tag_in(arguments[1]), buffer, {.context = context});
  }));
}

void Shell::send(Arguments arguments) {
  await(post("send", data_in(arguments[2]), [&](const std::vector<char>& buffer, std::uint64_t context) {
    return endpoint_.send(peer_in(arguments[0]), tag_in(arguments[1]), buffer, {.context = context});
  }));
}

void Shell::receive(Arguments arguments) {
  post("recv",
       std::vector<char>(arguments.size() > 1 ? whole_number(arguments[1], "a size", kMostBytes) : 64 << 10),
       [&](std::vector<char>& buffer, std::uint64_t context) {
         return endpoint_.receive(tag_in(arguments[0]), buffer, {.context = context});
       });
}

void Shell::wait(Arguments arguments) {
  for (const auto end = Clock::now() + (arguments.empty() ? 10s : time_in(arguments[0])); !posted_.empty();
       report(50ms)) {
    if (interrupted || Clock::now() > end)
      throw failure(fmt::format("{} have not completed; see `show targets`, or wait longer", posted_.size()));
    std::fflush(stdout);
  }
}

void Shell::ping(Arguments arguments) {
  const std::uint64_t count = arguments.size() > 1 ? whole_number(arguments[1], "a count", 1000) : 3;
  Endpoint endpoint = node_.endpoint(kProbing);
  FirstProbe last = first_probe(
      endpoint, arguments[0].text == "self" ? endpoint_.address().to_string() : arguments[0].text);
  const std::string peer = last.peer.address().to_string();
  Json rows = Json::array();
  while (last.status == Status::ok && rows.size() < count && !interrupted) {
    const auto start = Clock::now();
    last.status = probe(endpoint, last.peer);
    rows.push_back({{"peer", peer}, {"rtt_us", seconds(Clock::now() - start) * 1e6}});
  }
  if (last.status != Status::ok) throw failure(fmt::format("ping {}: {}", peer, describe(last.status)));
  print({{"rows", rows}, {"omitted", 0}});
}

// The daemon's own counters go on, since Prometheus and other users rely on them.
void Shell::clear_stats(Arguments /*arguments*/) {
  const Json table = ask(node_, "show port stats");
  for (const Json& row : table.at("rows")) cleared_[row.at("name")] = row.at("value");
}

void Shell::subtract_cleared(Json& rows) const {
  for (Json& row : rows) {
    const auto before = cleared_.find(row.at("name"));
    const std::uint64_t value = row.at("value");
    if (before != cleared_.end()) row["value"] = value - std::min(value, before->second);
  }
}

void Shell::start(Arguments arguments) {
  if (generator_) throw failure("traffic is being generated already; `stop` it first");
  const Peer peer = peer_in(arguments[0]);
  generator_.emplace(
      node_, peer,
      arguments.size() > 1 ? whole_number(arguments[1], "a size of one packet",
                                          largest_probe(node_.info().mtu, peer.address()))
                           : 64,
      std::max<std::uint64_t>(1, arguments.size() > 2 ? whole_number(arguments[2], "a depth", 1024) : 256));
}

void Shell::stop(Arguments /*arguments*/) {
  if (!generator_) throw failure("no traffic is being generated; `start` it first");
  print({{"rows", Json::array({generator_->stop()})}, {"omitted", 0}});
  generator_.reset();
}

void Shell::sleep(Arguments arguments) {
  for (const auto end = Clock::now() + time_in(arguments[0]); !interrupted && Clock::now() < end;
       std::fflush(stdout))
    report(std::min<Clock::duration>(end - Clock::now(), 50ms));
}

void Shell::help(Arguments arguments) {
  for (const Command& command : commands()) {
    if (arguments.empty() || command.name.starts_with(arguments[0].text))
      fmt::print("{:<28}{}\n", fmt::format("{} {}", command.name, command.arguments), command.help);
  }
  std::fputs(
      "\nPEER is HOST[:PORT], self, or for a target any. DATA is a size, or \"text\".\n"
      "RULE is [priority N] ingress pattern eth / ipv4|ipv6 [src|dst is IP]\n"
      "        / udp [src|dst is PORT] / end actions queue index N|drop / end\n",
      stdout);
}

}  // namespace tagwire::tool
