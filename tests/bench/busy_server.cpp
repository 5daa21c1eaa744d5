// Requests that each take a server 20 microseconds. `busy_server THREADS` serves them at one address, and
// `busy_server ADDRESS SECONDS` makes them from many endpoints, and prints their rate.
#include <iostream>
#include <thread>
#include <vector>

#include <tagwire/tagwire.hpp>

namespace {

using namespace std::chrono_literals;
using namespace tagwire;
using Clock = std::chrono::steady_clock;

constexpr int kClients = 32;
constexpr int kDepth = 16;

void must(const Operation& operation) {
  if (!operation) throw std::runtime_error(std::string(describe(operation.status())));
}

void serve(Endpoint endpoint) {
  std::array<Completion, 64> batch;
  for (int count = 0; count < kClients * kDepth; ++count) must(endpoint.receive({}));
  for (const Clock::time_point end = Clock::now() + 60s; Clock::now() < end;) {
    for (const Completion& done : std::span(batch).first(endpoint.wait(batch, 1s))) {
      if (done.kind != Kind::receive) continue;
      for (const Clock::time_point worked = Clock::now() + 20us; Clock::now() < worked;) {
      }
      must(endpoint.receive({}));
      must(endpoint.send(done.peer, {}, {.level = Level::reusable}));
    }
  }
}

double request(const Peer& server, std::chrono::duration<double> time) {
  Node node = Node::open({.link = "udp"});
  std::vector<Endpoint> clients;
  const auto ask = [&](Endpoint& client) {
    must(client.receive({}));
    must(client.send(server, {}, {.level = Level::reusable}));
  };
  while (clients.size() < kClients) {
    clients.push_back(node.endpoint({.max_operations = 256, .max_peers = 1}));
    for (int count = 0; count < kDepth; ++count) ask(clients.back());
  }
  std::array<Completion, 64> batch;
  double answers = 0;
  // The server's threads need the cores, so this one sleeps between its rounds.
  for (const Clock::time_point start = Clock::now() + 500ms; Clock::now() < start + time;
       std::this_thread::sleep_for(500us)) {
    for (Endpoint& client : clients) {
      for (const Completion& done : std::span(batch).first(client.poll(batch))) {
        if (done.status != Status::ok) throw std::runtime_error(std::string(describe(done.status)));
        if (done.kind != Kind::receive) continue;
        answers += Clock::now() >= start ? 1 : 0;
        ask(client);
      }
    }
  }
  return answers / time.count();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() == 3) {
    std::cout << request(Peer(Address::parse(words[1])), 1s * std::stod(words[2])) << '\n';
    return 0;
  }
  std::vector<std::jthread> threads;
  const auto members = static_cast<std::uint32_t>(std::stoul(words.at(1)));
  threads.reserve(members);
  for (std::uint32_t member = 0; member < members; ++member)
    threads.emplace_back(
        serve,
        Node::open({.link = "udp"}).endpoint({.port = kDefaultPort, .member = member, .members = members}));
  std::cout << "listening\n" << std::flush;
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
