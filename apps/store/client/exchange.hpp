// Sends a server one batch of records and takes its answers, in whichever version it speaks.
#pragma once

#include "apps/store/client/channel.hpp"
#include "apps/store/record.hpp"

namespace tagwire::store {

// The channel's outcome tells of a failure of the whole.
class Exchange {
 public:
  static std::unique_ptr<Exchange> start(Channel& channel, std::uint16_t version);
  virtual ~Exchange() = default;

  // The record's data may have any length.
  virtual void send(const Record& record) = 0;
  // There are no more records. It does not wait for the server.
  virtual void end_sending() = 0;
  // Hands over the next chunk's answers, and returns whether there are more.
  virtual bool receive(const RecordSink& sink) = 0;
};

}  // namespace tagwire::store
