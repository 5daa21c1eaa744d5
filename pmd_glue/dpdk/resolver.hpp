// One core's ARP and neighbour discovery: its cache, its requests, and the frames that wait for an answer.
#pragma once

#include "pmd_glue/dpdk/transmitter.hpp"
#include "pmd_glue/net/neighbours.hpp"

namespace tagwire::pmd_glue {

class Resolver {
 public:
  Resolver(const PortDriver& driver, const Self& self, rte_mempool* pool, Transmitter& transmitter);
  Resolver(const Resolver&) = delete;
  Resolver& operator=(const Resolver&) = delete;
  ~Resolver();

  Neighbours::Found find(const Ip& ip) { return neighbours_.find(ip); }
  void age(PortDriver::Time now) { neighbours_.age(now); }

  // Keeps the newest frame for each address that is being asked for.
  void resolve(const Ip& ip, rte_mbuf* frame);
  void ask(const Ip& ip);
  void answer(const Lookup& request);
  void learn(const Lookup& lookup);
  // Sends a probe for each of this node's own addresses, or an announcement.
  void claim(bool announce);

  // Where the kernel gets the replies, a packet socket overhears them. It is read only just after a request.
  // `bind` points it at the driver's interface, which may be a new one.
  [[nodiscard]] int socket() const { return socket_.get(); }
  void bind() const;
  [[nodiscard]] bool listening() const { return listen_until_ != PortDriver::Time{}; }
  void overhear();

 private:
  struct Unresolved {
    Ip ip;
    rte_mbuf* frame;
  };

  void learn(const Station& station);
  template <class Write>
  void send(Write write);

  const PortDriver& driver_;
  const Self& self_;
  rte_mempool* pool_;
  Transmitter& transmitter_;
  Neighbours neighbours_;
  boost::container::static_vector<Unresolved, Link::kBurst> unresolved_;
  UniqueFd socket_;
  PortDriver::Time listen_until_;
  unsigned unanswered_ = 0;
};

}  // namespace tagwire::pmd_glue
