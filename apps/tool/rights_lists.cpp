// Looks clients up by the key that they have proved, and logs refusals at a bounded rate.
#include "apps/tool/rights_lists.hpp"

#include "engine/base/address_table.hpp"
#include "engine/runtime/key_file.hpp"

namespace tagwire::tool {
namespace {

using namespace std::chrono_literals;

// The log gets one line in this time for each client. For all together it gets a burst, and then one a
// second.
constexpr auto kQuiet = 10s;
constexpr auto kBurst = 30s;

}  // namespace

RightsLists::RightsLists(RightsFiles files, service::Log log)
    : files_(std::move(files)), log_(std::move(log)) {}

RightsLists::Lists RightsLists::read() const {
  const auto list = [](const std::string& file) {
    return file.empty() ? transport::AllowList() : runtime::read_allow_list(file);
  };
  return {list(files_.readers), list(files_.adders), list(files_.writers)};
}

void RightsLists::reload() try {
  if (!restricts_) return log_("there is no list to reload; give --readers or --writers at the start");
  lists_ = read();
  std::ranges::fill(known_, Known{});
  log_("the lists of rights are reloaded");
} catch (const Error& error) {
  log_(fmt::format("the lists of rights stay as they were: {}", error.what()));
}

service::Rights RightsLists::rights_of(const Peer& client) {
  if (!restricts_) return {};
  Known& known = place_of(client);
  if (known.peer.identity() == client.identity() && known.peer.address() == client.address())
    return known.rights;
  const std::optional<PublicKey> key = members_->of(client).public_key(client);
  if (!key) return {.read = false, .add = false, .change = false};
  const Ip ip = base::ip_of(client.address().ip);
  const bool writes = lists_.writers.allows(*key, ip);
  known = {client,
           {writes || lists_.readers.allows(*key, ip), writes || lists_.adders.allows(*key, ip), writes}};
  return known.rights;
}

void RightsLists::on_refusal(const Peer& client, std::string_view wish) {
  const auto now = service::Clock::now();
  Known& known = place_of(client);
  if (now < known.quiet_until || log_full_until_ > now + kBurst) return;
  known.quiet_until = now + kQuiet;
  log_full_until_ = std::max(log_full_until_, now) + 1s;
  log_(fmt::format("{} is refused: it may not {}", name_of(client), wish));
}

std::string RightsLists::name_of(const Peer& client) {
  const std::optional<PublicKey> key = members_->of(client).public_key(client);
  return client.address().to_string() + (key ? " (" + format_key(*key) + ")" : "");
}

}  // namespace tagwire::tool
