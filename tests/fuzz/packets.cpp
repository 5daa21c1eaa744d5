// Someone on the path, with no key: each packet of a handshake and a transfer is dropped, altered or
// replayed from any port, as the input says. Once that stops, the transfer is whole or has failed, and a new
// one works.
#include "tests/fuzz/input.hpp"
#include "tests/sim/simulator.hpp"

namespace tagwire::fuzz {

void run(Input& input) {
  sim::Simulator sim(1);
  const sim::HostOptions options{
      .endpoint = {.max_operations = 8, .max_peers = 4, .unexpected_bytes = 1 << 16},
      .second_key = static_cast<std::uint8_t>(input.byte() % 2 * 2),
      .packets_per_key = 50,
      .noise = {.batch = std::chrono::microseconds(5)},
      .burst = 8};
  sim::Host& client = sim.add_host(options);
  sim::Host& server = sim.add_host(options);
  std::vector<sim::Packet> seen;
  sim.filter = [&](const sim::Packet& packet) {
    if (input.empty()) return true;
    seen.push_back(packet);
    const std::uint8_t choices = input.byte();
    sim::Packet forged = seen[seen.size() - 1 - (input.number() % seen.size())];
    if ((choices & 1) != 0) std::swap(forged.from, forged.to);
    for (int count = (choices >> 1) & 3; count > 0; --count) {
      const std::size_t at = input.byte() % forged.bytes.size();
      forged.bytes[at] = std::byte{input.byte()};
    }
    if ((choices & 8) != 0) forged.bytes.resize(input.byte());
    if ((choices & 64) != 0) ++forged.from.port;
    if ((choices & 128) != 0 && !forged.bytes.empty()) {
      forged.bytes[0] = static_cast<std::byte>(wire::PacketType::detour);
      for (int count = 0; count < 2; ++count) forged.bytes.push_back(std::byte{input.byte()});
    }
    if ((choices & 16) != 0) sim.inject(forged);
    return (choices & 32) == 0;
  };

  const Data data = pattern(12000);
  Data got(data.size());
  require(server->receive(Tag{}, got) && client->send(server.peer(), Tag{}, data), "work is accepted");
  require(sim.run_until([&] { return !client.completions.empty(); }), "a send ends");
  // Addresses are not authenticated, so the client can be led to another member, which here is itself.
  if (client->public_key(server.peer()) == client.public_key()) return;
  const Status status = client.completions[0].status;
  require(status != Status::protocol_error, "nothing forged is taken for the peer's");
  require(status != Status::ok || same(got, data), "the bytes are right");

  sim.filter = nullptr;
  sim.run_for(std::chrono::seconds(11));
  require(client->send(server.peer(), Tag{1}, {}) &&
              sim.run_until([&] { return client.completions.size() == 2; }),
          "the next ends");
  require(status != Status::ok || client.completions[1].status == Status::ok, "a session outlives forgeries");
}

}  // namespace tagwire::fuzz
