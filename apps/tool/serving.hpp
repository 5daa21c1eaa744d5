// Runs a store's or a volume's loop, with its metrics, until it is stopped.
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

// Puts a copy of some counts into words, on any thread.
using Page = std::function<std::string()>;

// The node's own exporter cannot show a loop's counts, and a daemon's client has none. So this is another,
// which has the loop's thread copy them.
class Scrapes {
 public:
  Scrapes(const std::string& address, const std::function<Page()>& look)
      : exporter_(monitor::start_exporter(
            address,
            {{"/metrics", answer_by(look)}, {"/healthz", answer_by([] { return [] { return "ok\n"; }; })}})) {
    wake_.add(mailbox_.bell());
  }

  void serve() { mailbox_.serve(); }
  // Readable when there is something to serve, until `clear`.
  [[nodiscard]] int descriptor() const { return wake_.descriptor(); }
  void clear() { wake_.clear(); }

 private:
  std::function<telemetry::Exporter::Page()> answer_by(const std::function<Page()>& look) {
    return [this, look] {
      Page page = [] { return "the server makes no progress\n"; };
      telemetry::Exporter::Page made;
      made.ok = mailbox_.call([&] { page = look(); }, 2s);
      made.text = page();
      return made;
    };
  }

  pmd_glue::Mailbox mailbox_;
  pmd_glue::WakeSet wake_;
  std::unique_ptr<telemetry::Exporter> exporter_;
};

inline std::atomic<bool> reload_requested{false};

inline Listener listen(NodeOptions options, const std::string& address, std::uint32_t threads) {
  std::signal(SIGHUP, [](int) { reload_requested = true; });
  options.metrics.clear();
  // A client whose host says that it is dead gives its buffers back at once.
  return {options, address, {.dead_timeout = 1s, .members = threads}};
}

template <class Server>
int serve(Listener& listener, const std::string& metrics, Server& server, const std::function<Page()>& look,
          const std::function<void()>& reload) {
  Scrapes scrapes(metrics, [&]() -> Page {
    return [own = look(), node = listener.node.metrics()] { return own() + node; };
  });
  listener.announce();
  service::Waiter waiter(listener.members.all, 500us);
  while (!stop_requested) {
    scrapes.serve();
    if (reload_requested && reload_requested.exchange(false)) reload();
    if (!waiter.should_sleep(server.turn(log_daemon_news))) continue;
    waiter.sleep(server.descriptor(), scrapes.descriptor());
    scrapes.clear();
  }
  return 0;
}

}  // namespace tagwire::tool
