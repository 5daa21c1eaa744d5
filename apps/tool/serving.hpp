// Runs the server of a store or a volume, with its metrics, until it is stopped.
#pragma once

#include "apps/service/waiter.hpp"
#include "apps/tool/listener.hpp"
#include "apps/tool/rights_lists.hpp"
#include "engine/monitor/monitor.hpp"
#include "telemetry/exporter.hpp"

namespace tagwire::tool {

// A limit on the size of files must fail one write, and a closed log nothing.
inline void ignore_signals_of_writes() {
  for (const int signal : {SIGXFSZ, SIGPIPE}) std::signal(signal, SIG_IGN);
}

inline std::atomic<bool> reload_requested{false};

// The node's own exporter cannot show a server's counts, and a daemon's client has none. So there is another,
// which has the polling thread make its pages.
template <class MakeServer>
int serve(NodeOptions options, const std::string& address, std::uint32_t threads, RightsLists& rights,
          MakeServer make_server) {
  const std::string metrics_address = std::exchange(options.metrics, {});
  // A client whose host says that it is dead gives its buffers back at once.
  Listener listener(options, address, {.dead_timeout = 1s, .members = threads});
  rights.serve(listener.members);
  std::signal(SIGHUP, [](int) { reload_requested = true; });
  auto server = make_server(listener.node, listener.members);

  pmd_glue::Mailbox mailbox;
  pmd_glue::WakeSet scrapes;
  scrapes.add(mailbox.bell());
  const auto page = [&mailbox](const std::function<std::string()>& make) {
    return [&mailbox, make] {
      telemetry::Exporter::Page made{.text = "the server makes no progress\n"};
      made.ok = mailbox.call([&] { made.text = make(); }, 2s);
      return made;
    };
  };
  const auto exporter = monitor::start_exporter(
      metrics_address, {{"/metrics", page([&] { return server.metrics() + listener.node.metrics(); })},
                        {"/healthz", page([] { return "ok\n"; })}});

  listener.announce();
  service::Waiter waiter(listener.members.all, 500us);
  while (!stop_requested) {
    mailbox.serve();
    if (reload_requested && reload_requested.exchange(false)) rights.reload();
    if (!waiter.should_sleep(server.turn(log_daemon_news))) continue;
    waiter.sleep(server.descriptor(), scrapes.descriptor());
    scrapes.clear();
  }
  return 0;
}

}  // namespace tagwire::tool
