// Stands for a client's ordinary memory in its endpoint's engine.
#pragma once

#include "engine/pollers/log_writer.hpp"
#include "engine/pollers/read_ahead.hpp"
#include "engine/protocol/engine.hpp"

namespace tagwire::pollers {

// It passes the engine's loads, stores and requests to the client, and answers the engine's tickets as the
// client gets through them. If the client does nothing for `peer_timeout`, all the tickets time out.
class BounceServer final : ops::Backing {
 public:
  BounceServer(protocol::Engine& engine, const ipc::QueueFile& file);

  // Whether the engine waits for the client.
  [[nodiscard]] bool waiting() const { return behind_ || tickets_.size() > 0; }
  [[nodiscard]] bool behind() const { return behind_; }
  // Whether `take_news` has anything to do.
  [[nodiscard]] bool has_news(Time now) const;
  void take_news();
  void on_reply(std::uint64_t ticket, bool succeeded, ConstBytes fetched);
  // The client will do no more. What the engine asks of it from now on is dropped.
  void stop();

  [[nodiscard]] bool has_output() const { return urgent_ || log_.unpublished(); }
  // Returns whether the client must be woken for it. Stores alone can wait for its next poll.
  bool give_output();
  [[nodiscard]] bool overflowed() const { return log_.overflowed(); }

  // Starts to copy a range to the read cache, and returns its position there. Positions count without end.
  // It answers the ticket when the bytes have come, or else when there may be room.
  std::optional<std::uint64_t> load(const ops::Memory& memory, Range range, std::uint64_t ticket);
  [[nodiscard]] bool overwritten(std::uint64_t position) const {
    return cache_end_ - position > ipc::kReadCache.length;
  }
  // Null if the bytes have not come yet.
  [[nodiscard]] const std::byte* loaded(std::uint64_t position) const {
    return position < loaded_end_ ? cache_ + (position % ipc::kReadCache.length) : nullptr;
  }

  // The tickets are not kept, since the engine's successor asks again for what it still needs.
  void save(base::Archive& to) const;
  void restore(base::Archive& from);

  // For any thread.
  [[nodiscard]] std::uint64_t copied() const { return copied_.value(); }

 private:
  struct Ticket : Hook<Ticket> {
    std::uint64_t engines = 0;  // the engine's ticket, which this one stands for
    bool awaits_reply = false;
    std::uint64_t records = 0;    // otherwise it is answered when this many are done
    std::uint64_t cache_end = 0;  // and then the read cache is loaded up to here
  };

  void write(const ops::Memory& sink, std::uint64_t offset, ConstBytes bytes) override;
  std::uint64_t readable(ops::Outbox& outbox, ops::Outbound& transfer, std::uint64_t offset,
                         std::uint64_t least) override {
    return read_ahead_.readable(outbox, transfer, offset, least);
  }
  ConstBytes view(ConstBytes run, std::uint64_t offset) override { return read_ahead_.view(run, offset); }
  ops::Mark settle(std::uint64_t ticket) override;
  bool start(const Job& job) override;

  Ticket* add_ticket(std::uint64_t engines);
  void check_window();
  void note_move();

  protocol::Engine& engine_;
  LogWriter log_;
  const std::byte* cache_;
  ReadAhead read_ahead_;
  std::uint64_t cache_end_ = 0;
  std::uint64_t loaded_end_ = 0;
  std::uint64_t load_began_ = 0;  // of the loads that the last ticket waits for

  List<Ticket, Ticket> in_order_;  // answered by the log's position
  base::Pool<Ticket> tickets_;
  // So that a late reply to a predecessor's ticket finds none.
  const std::uint64_t ticket_salt_ = crypto::random_number(crypto::system_entropy);
  std::uint64_t seen_done_ = 0;
  Time deadline_ = kNever;  // for the client's next move
  bool behind_ = false;
  bool urgent_ = false;
  bool stopped_ = false;
  bool dropped_ = false;  // something will never be done, so nothing may be called settled
  telemetry::Counter copied_;
};

}  // namespace tagwire::pollers
