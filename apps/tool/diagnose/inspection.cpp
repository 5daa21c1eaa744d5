// Opens a node or attaches to the daemon, sends it commands, and formats the tables that come back.
#include "apps/tool/diagnose/inspection.hpp"

#include <csignal>
#include <thread>

#include "engine/api/handles.hpp"
#include "engine/backends/queued/control_client.hpp"
#include "engine/base/text.hpp"
#include "engine/runtime/credentials.hpp"

namespace tagwire::tool {

Node open_inspectable(NodeOptions options) {
  options.link = chosen_link(options);
  if (!backends::names_daemon(options.link) && options.cores.empty()) options.cores = {-1};
  return Node::open(options);
}

Node attach_to_daemon(NodeOptions options) {
  if (options.link.empty()) options.link = runtime::from_environment("TAGWIRE_LINK");
  if (options.link.empty()) options.link = "daemon";
  if (!backends::names_daemon(options.link))
    throw bad_usage(options.link + ": this command looks at a daemon; give --link daemon[:SOCKET]");
  return Node::open(options);
}

std::string link_of(const NodeInfo& info) {
  return base::printable(info.daemon_link.empty() ? info.link
                                                  : fmt::format("{} ({})", info.link, info.daemon_link));
}

Json ask(const Node& node, const std::string& line) {
  return Json::parse(api::backend_of(node).command(line));
}

std::vector<std::string> format_rows(const Json& rows) {
  if (rows.empty()) return {};
  std::vector<std::string> lines(1 + rows.size());
  for (const auto& [key, first] : rows.front().items()) {
    std::vector<std::string> cells{base::printable(key)};
    for (const Json& row : rows) {
      const Json cell = row.value(key, Json(""));
      cells.push_back(cell.is_string() ? base::printable(cell.get<std::string>())
                                       : (cell.is_number_float() ? fmt::format("{:.1f}", cell.get<double>())
                                                                 : cell.dump()));
    }
    const std::size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (std::size_t line = 0; line < lines.size(); ++line)
      lines[line] += first.is_number() ? fmt::format("{:>{}}  ", cells[line], width)
                                       : fmt::format("{:<{}}  ", cells[line], width);
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return lines;
}

void print_json_line(const Json& json) {
  fmt::print("{}\n", json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    interrupted = true;
    if (signal == SIGTERM) terminated = true;
  };
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

bool sleep_for(Clock::duration time) {
  for (const auto end = Clock::now() + time; !interrupted && Clock::now() < end;)
    std::this_thread::sleep_for(std::min<Clock::duration>(end - Clock::now(), 50ms));
  return !interrupted;
}

}  // namespace tagwire::tool
