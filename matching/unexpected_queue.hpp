// The queue of unexpected messages, searched for the oldest one that a receive accepts.
#pragma once

#include <boost/intrusive/list.hpp>

#include "matching/keyed_queues.hpp"
#include "matching/pattern.hpp"

namespace tagwire::matching {

struct BySourceLink : QueueLink {};
struct ByTagLink : QueueLink {};

// The base of a message that came before its receive. Its owner keeps it alive while it is held.
class Unexpected : BySourceLink, ByTagLink {
 public:
  [[nodiscard]] bool held() const { return arrival_.is_linked(); }
  [[nodiscard]] Envelope envelope() const {
    return {BySourceLink::key.tag, Source{BySourceLink::key.source}};
  }

 private:
  friend class UnexpectedQueue;
  boost::intrusive::list_member_hook<> arrival_;
};

struct AnyMessage {
  bool operator()(const Unexpected& /*message*/) const { return true; }
};

// A whole tag takes one look-up; a masked one walks the messages in order of arrival.
class UnexpectedQueue {
 public:
  UnexpectedQueue(std::size_t capacity, std::uint64_t seed)
      : by_source_(capacity, seed), by_tag_(capacity, seed) {}

  [[nodiscard]] std::size_t size() const { return arrivals_.size(); }
  [[nodiscard]] Unexpected* oldest() { return arrivals_.empty() ? nullptr : &arrivals_.front(); }
  [[nodiscard]] const Unexpected* oldest() const { return arrivals_.empty() ? nullptr : &arrivals_.front(); }

  void push(Unexpected& message, Envelope envelope) {
    by_source_.push(static_cast<BySourceLink&>(message),
                    {envelope.tag, static_cast<std::uint64_t>(envelope.source)});
    by_tag_.push(static_cast<ByTagLink&>(message), {envelope.tag, 0});
    arrivals_.push_back(message);
  }

  void erase(Unexpected& message) {
    by_source_.erase(static_cast<BySourceLink&>(message));
    by_tag_.erase(static_cast<ByTagLink&>(message));
    arrivals_.erase(arrivals_.iterator_to(message));
  }

  // The oldest that `wanted` accepts too. It is quick as long as that is the oldest for the pattern.
  template <class Wanted>
  [[nodiscard]] Unexpected* find(Pattern pattern, Wanted wanted) {
    if (pattern.ignore == 0) {
      Unexpected* first = find_exact(pattern);
      if (first == nullptr || wanted(*first)) return first;
    }
    for (Unexpected& message : arrivals_) {
      if (pattern.accepts(message.envelope()) && wanted(message)) return &message;
    }
    return nullptr;
  }

 private:
  [[nodiscard]] Unexpected* find_exact(Pattern pattern) const {
    const Key key{pattern.tag, static_cast<std::uint64_t>(pattern.source)};
    if (pattern.source == Source::any)
      return static_cast<Unexpected*>(static_cast<ByTagLink*>(by_tag_.front(key)));
    return static_cast<Unexpected*>(static_cast<BySourceLink*>(by_source_.front(key)));
  }

  using Hook =
      boost::intrusive::member_hook<Unexpected, boost::intrusive::list_member_hook<>, &Unexpected::arrival_>;

  KeyedQueues by_source_;
  KeyedQueues by_tag_;
  boost::intrusive::list<Unexpected, Hook> arrivals_;
};

}  // namespace tagwire::matching
