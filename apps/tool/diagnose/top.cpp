// `tagwire top`: turns the daemon's counters into rates, and keeps them on the screen.
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "apps/tool/diagnose/bring_up.hpp"
#include "apps/tool/diagnose/inspection.hpp"

namespace tagwire::tool {
namespace {

struct Reading {
  explicit Reading(const Node& node)
      : cores(ask(node, "show cores").at("rows")),
        time(Clock::now()),
        links(ask(node, "show links").at("rows")),
        peers(ask(node, "show traffic").at("rows")) {}
  Json cores;
  Clock::time_point time;
  Json links;
  Json peers;
};

std::optional<Reading> read_if_there(const Node& node) try { return Reading(node); } catch (const Error&) {
  return std::nullopt;
}

// A row that is new, or has started over, has grown by all that it has.
double growth(const Json& before, const Json& now, const char* key) {
  const double earlier = before.value(key, 0.0);
  return now.value(key, 0.0) - (now.value(key, 0.0) >= earlier ? earlier : 0);
}

void add_rates(Json& row, const Json& before, const Json& now, double elapsed) {
  const auto whole = [&](const char* key) {
    return static_cast<std::uint64_t>(std::llround(growth(before, now, key) / elapsed));
  };
  row.update(Json{{"rx_packets_per_s", whole("rx_packets")},
                  {"tx_packets_per_s", whole("tx_packets")},
                  {"rx_bytes_per_s", whole("rx_bytes")},
                  {"tx_bytes_per_s", whole("tx_bytes")},
                  {"lost_per_s", whole("lost")}});
  if (now.contains("dropped")) row["dropped_per_s"] = whole("dropped");
}

Json rates_between(const Reading& before, const Reading& now) {
  const double elapsed = seconds(now.time - before.time);
  Json cores = Json::array();
  for (const Json& core : now.cores) {
    const Json earlier = cores.size() < before.cores.size() ? before.cores[cores.size()] : Json::object();
    const double busy = growth(earlier, core, "busy_ns");
    Json row{{"core", core["core"]},
             {"endpoints", core["endpoints"]},
             {"busy_percent", 100 * busy / std::max(1.0, busy + growth(earlier, core, "idle_ns"))}};
    add_rates(row, earlier, core, elapsed);
    cores.push_back(row);
  }
  Json links = Json::array();
  for (const Json& link : now.links) {
    const Json earlier = links.size() < before.links.size() ? before.links[links.size()] : Json::object();
    links.push_back({{"link", link["link"]},
                     {"status", link["status"]},
                     {"rx_packets_per_s", std::llround(growth(earlier, link, "rx_packets") / elapsed)},
                     {"tx_packets_per_s", std::llround(growth(earlier, link, "tx_packets") / elapsed)},
                     {"paths_up", link["paths_up"]},
                     {"paths_down", link["paths_down"]}});
  }
  std::vector<Json> peers;
  for (const Json& peer : now.peers) {
    const auto earlier = std::find_if(before.peers.begin(), before.peers.end(), [&](const Json& each) {
      return each["peer"] == peer["peer"] && each["core"] == peer["core"];
    });
    Json& row = peers.emplace_back(
        Json{{"peer", peer["peer"]}, {"core", peer["core"]}, {"sessions", peer["sessions"]}});
    add_rates(row, earlier != before.peers.end() ? *earlier : Json::object(), peer, elapsed);
    row["rtt_us"] = peer.value("rtt_ns", 0.0) / 1000;
  }
  std::ranges::sort(peers, std::greater(), [](const Json& row) {
    return row.value("rx_bytes_per_s", 0.0) + row.value("tx_bytes_per_s", 0.0);
  });
  return {{"links", links}, {"cores", cores}, {"peers", peers}};
}

// The same rows under headings that fit in 80 columns.
std::vector<std::string> format_rates(const Json& rows) {
  const std::map<std::string, std::string> headings{
      {"busy_percent", "busy%"},      {"rx_packets_per_s", "rx_pps"},
      {"tx_packets_per_s", "tx_pps"}, {"rx_bytes_per_s", "rx_MB/s"},
      {"tx_bytes_per_s", "tx_MB/s"},  {"lost_per_s", "lost/s"},
      {"dropped_per_s", "drop/s"},    {"sessions", "ses"}};
  Json brief = Json::array();
  for (const Json& row : rows) {
    Json& out = brief.emplace_back();
    for (const auto& [key, value] : row.items())
      out[headings.contains(key) ? headings.at(key) : key] =
          key.ends_with("bytes_per_s") ? Json(value.get<double>() / 1e6) : value;
  }
  return format_rows(brief);
}

// The terminal's other screen, and its keys one by one.
class Screen {
 public:
  Screen() : keys_(tcgetattr(STDIN_FILENO, &before_) == 0) {
    termios raw = before_;
    raw.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO | ISIG);
    if (keys_) tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    std::fputs("\x1b[?1049h\x1b[?25l", stdout);
  }
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen() {
    std::fputs("\x1b[?25h\x1b[?1049l", stdout);
    std::fflush(stdout);
    if (keys_) tcsetattr(STDIN_FILENO, TCSANOW, &before_);
  }

  static void show(std::vector<std::string> lines) {
    winsize size{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0) size = {.ws_row = 24, .ws_col = 80};
    lines.resize(std::min<std::size_t>(lines.size(), size.ws_row - 1));
    std::string text = "\x1b[H";
    for (const std::string& line : lines) text += fmt::format("\x1b[K{:.{}}\r\n", line, size.ws_col);
    fmt::print("{}\x1b[J", text);
    std::fflush(stdout);
  }

  // False if the user has had enough.
  [[nodiscard]] bool wait(Clock::duration time) const {
    for (const auto end = Clock::now() + time; !interrupted && Clock::now() < end;) {
      pollfd input{keys_ ? STDIN_FILENO : -1, POLLIN, 0};
      char key = 0;
      if (poll(&input, 1, 20) > 0 &&
          (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == CTRL('c') || key == CTRL('d')))
        return false;
    }
    return !interrupted;
  }

 private:
  termios before_{};
  bool keys_;
};

}  // namespace

int run_top(const TopOptions& options) {
  const Node node = attach_to_daemon(reattaching(options.node));
  catch_interrupts();
  std::optional<Screen> screen;
  if (!options.json && options.count == 0 && isatty(STDOUT_FILENO) == 1) screen.emplace();
  Reading before(node);
  bool lost = false;
  for (std::uint32_t shown = 0; options.count == 0 || shown < options.count; ++shown) {
    const auto pause = duration_of(screen && shown == 0 ? 0.1 : options.interval);
    if (!(screen ? screen->wait(pause) : sleep_for(pause))) break;
    const std::optional<Reading> now = read_if_there(node);
    if (!now && !std::exchange(lost, true))
      fmt::print(stderr, "tagwire: the daemon has gone; waiting for it\n");
    if (!now) continue;
    lost = false;
    Json rates = rates_between(std::exchange(before, *now), *now);
    const NodeInfo info = node.info();
    if (options.json) {
      rates.update(Json{{"link", info.link}, {"up", info.up}});
      print_json_line(rates);
    } else {
      std::vector<std::string> lines{
          link_of(info), fmt::format("link {}, MTU {}, steering {}{}", info.up ? "up" : "DOWN", info.mtu,
                                     info.steering, screen ? "; q quits" : "")};
      for (const char* part : {"links", "cores", "peers"}) {
        if (part == std::string_view("links") && rates[part].size() == 1) continue;
        lines.emplace_back();
        std::ranges::copy(format_rates(rates[part]), std::back_inserter(lines));
      }
      screen ? Screen::show(lines) : fmt::print("{}\n\n", fmt::join(lines, "\n"));
    }
    if (std::fflush(stdout) != 0) break;
  }
  if (lost) throw failure(std::string(describe(Status::daemon_lost)));
  return 0;
}

}  // namespace tagwire::tool
