// Joins datagrams into runs, sends them, and sends them another way when the kernel refuses.
#include "pmd_glue/socket/send_batch.hpp"

#include <netinet/udp.h>

#include <algorithm>
#include <utility>

namespace tagwire::pmd_glue {
namespace {

// A route may change, so joining is tried again after this many runs.
constexpr std::uint32_t kRunsApart = 1 << 16;

}  // namespace

Burst* SendBatch::reserve() {
  const auto full = [this] { return runs_.size() >= Link::kBurst || used_ + Burst::kMaxBytes > kBytes; };
  if (full()) flush();
  return full() ? nullptr : &burst_.lend({&bytes_[used_], Burst::kMaxBytes}, Burst::kMaxDatagrams);
}

void SendBatch::commit(int socket, const AddressPair& to, bool apart) {
  Run* last = runs_.empty() ? nullptr : &runs_.back();
  if (last != nullptr && (last->socket != socket || last->to != to || last->offset + last->size != used_))
    last = nullptr;
  for (const std::span<std::byte> datagram : burst_.datagrams()) {
    const std::size_t size = datagram.size();
    // Two datagrams of different sizes stay apart: they may be probes, of which only the first is too large.
    if (last != nullptr && last->size == last->count * last->segment &&
        (size == last->segment || (size < last->segment && last->count > 1)) &&
        last->size + size <= Burst::kMaxBytes && last->count < Burst::kMaxDatagrams) {
      last->size += size;
      ++last->count;
    } else {
      std::uint32_t& left = apart_for(to.remote.ip);
      runs_.push_back(
          {to, socket, apart || left > 0 ? Run::Form::apart : Run::Form::joined, used_, size, size, 1});
      last = &runs_.back();
      left -= left > 0 ? 1 : 0;
    }
    used_ += size;
  }
}

void SendBatch::forget(int socket) {
  flush();
  runs_.erase(std::ranges::remove(runs_, socket, &Run::socket).begin(), runs_.end());
}

msghdr SendBatch::header_for(const Run& run, std::size_t first, std::size_t count, Envelope& envelope) {
  envelope.address = SocketAddress::of(run.to.remote, family_);
  const std::size_t skipped = first * run.segment;
  msghdr header =
      envelope.header({&bytes_[run.offset + skipped], std::min(count * run.segment, run.size - skipped)});
  header.msg_controllen = 0;
  if (count > 1) add_control(header, IPPROTO_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(run.segment));
  if (const Ip& local = run.to.local; local && local.is_v4()) {
    add_control(header, IPPROTO_IP, IP_PKTINFO, in_pktinfo{.ipi_spec_dst = {htonl(local.to_v4())}});
  } else if (local) {
    add_control(header, IPPROTO_IPV6, IPV6_PKTINFO,
                in6_pktinfo{std::bit_cast<in6_addr>(local.with_scope(0).octets()), local.scope()});
  }
  return header;
}

// False if the line's queue is full.
bool SendBatch::send_on_line() {
  while (!runs_.empty()) {
    const Run& run = runs_.front();
    if ((run.form != Run::Form::joined && run.count > 1) || !line_.serves(run.socket, run.to)) break;
    if (!line_.send({&bytes_[run.offset], run.size}, run.segment)) return errno != EAGAIN;
    counters_.sent += run.count;
    consume(run.count);
  }
  return true;
}

void SendBatch::flush() {
  if (!send_on_line()) return;
  std::array<Envelope, Burst::kMaxDatagrams> envelopes;
  std::array<mmsghdr, Burst::kMaxDatagrams> messages;
  for (bool retried = false, first_run = true; !runs_.empty();) {
    const int socket = runs_.front().socket;
    unsigned count = 0;
    for (auto run = runs_.begin(); run != runs_.end() && run->socket == socket; ++run) {
      // The others' runs count against the line.
      if (!std::exchange(first_run, false)) line_.serves(socket, run->to);
      const std::size_t step = run->form == Run::Form::joined ? run->count : 1;
      for (std::size_t first = 0; first < run->count && count < messages.size(); first += step, ++count)
        messages[count].msg_hdr = header_for(*run, first, step, envelopes[count]);
    }
    const int sent = sendmmsg(socket, messages.data(), count, 0);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return;
    // A failure may only be the report of an earlier datagram's bounce.
    retried = sent < 0 && !retried;
    if (std::cmp_less(sent, count)) failed_ = socket;
    if (!retried) sent > 0 ? on_sent(sent) : on_failure(errno);
  }
  used_ = 0;
}

void SendBatch::on_sent(std::size_t messages) {
  while (messages > 0) {
    const Run& run = runs_.front();
    // The last may have got through for being shorter.
    if (run.form == Run::Form::refused && run.size >= run.segment) apart_for(run.to.remote.ip) = kRunsApart;
    const bool joined = run.form == Run::Form::joined;
    const std::size_t count = joined ? run.count : std::min(messages, run.count);
    messages -= joined ? 1 : count;
    counters_.sent += count;
    consume(count);
  }
}

// The kernel's reasons are too many and too alike to tell apart, so each other way is tried in turn.
[[gnu::cold]] void SendBatch::on_failure(int error) {
  Run& run = runs_.front();
  if (run.form == Run::Form::joined && run.count > 1) {
    // A full queue or a bounce says nothing about joining.
    const bool passing = error == ENOBUFS || error == ECONNREFUSED || error == EHOSTUNREACH;
    run.form = passing ? Run::Form::apart : Run::Form::refused;
    return;
  }
  run.form = Run::Form::apart;
  // The host may have lost the address.
  const bool for_source =
      error == EINVAL || error == ENETUNREACH || error == EADDRNOTAVAIL || error == ENODEV;
  if (for_source && std::exchange(run.to.local, {})) return;
  ++counters_.unsent;
  consume(1);
}

void SendBatch::consume(std::size_t count) {
  Run& run = runs_.front();
  if (count == run.count) {
    runs_.erase(runs_.begin());
    return;
  }
  run.offset += count * run.segment;
  run.size -= count * run.segment;
  run.count -= count;
}

}  // namespace tagwire::pmd_glue
