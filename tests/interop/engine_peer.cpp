// The engine's side of the interoperability tests: `engine_peer KEY_FILE`, or `engine_peer none`.
//
// It prints its port, and then answers each line of its input with one line, all as `name=value` words. A
// line of input is a verb and such words, with bytes in hex. Between commands the node's own thread serves.
#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <iostream>
#include <map>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <tagwire/tagwire.hpp>

namespace {

using namespace tagwire;
using Bytes = std::vector<std::uint8_t>;

constexpr std::chrono::seconds kPatience{30};

class Command {
 public:
  explicit Command(const std::string& line) {
    std::istringstream words(line);
    words >> verb_;
    for (std::string word; words >> word;) {
      const std::size_t equals = word.find('=');
      fields_[word.substr(0, equals)] = word.substr(equals + 1);
    }
  }

  [[nodiscard]] const std::string& verb() const { return verb_; }

  [[nodiscard]] std::optional<std::uint64_t> number(const std::string& name) const {
    if (!fields_.contains(name)) return std::nullopt;
    return std::stoull(fields_.at(name));
  }

  [[nodiscard]] bool flag(const std::string& name) const { return number(name).value_or(0) != 0; }

  [[nodiscard]] Level level(Level otherwise) const {
    return number("level") ? static_cast<Level>(*number("level")) : otherwise;
  }

  // `data`, or else `length` zeros.
  [[nodiscard]] Bytes buffer() const {
    if (!fields_.contains("data")) return Bytes(number("length").value_or(0));
    const std::string& hex = fields_.at("data");
    Bytes bytes(hex.size() / 2);
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = static_cast<std::uint8_t>(std::stoul(hex.substr(2 * i, 2), nullptr, 16));
    }
    return bytes;
  }

 private:
  std::string verb_;
  std::map<std::string, std::string> fields_;
};

std::string to_hex(const Bytes& bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const std::uint8_t byte : bytes) hex += {kDigits[byte >> 4], kDigits[byte & 15]};
  return hex;
}

class Driver {
 public:
  explicit Driver(Node& node)
      : endpoint_(node.endpoint({.peer_timeout = kPatience, .wait_timeout = kPatience})) {
    std::cout << "port=" << endpoint_.address().port << '\n' << std::flush;
  }

  void run(const Command& command) {
    if (command.verb() == "peer") {
      peer_ = endpoint_.peer("127.0.0.1:" + std::to_string(command.number("port").value()));
    } else if (command.verb() == "next") {
      print_next_completion();
    } else if (command.verb() == "cancel") {
      std::cout << "stopped=" << endpoint_.cancel(operations_.at(command.number("context").value()));
    } else if (command.verb() == "close") {
      endpoint_.close();
    } else if (command.verb() == "counters") {
      for (const auto& [counter, value] : endpoint_.counters()) std::cout << counter << '=' << value << ' ';
    } else {
      const std::uint64_t context = operations_.size();
      operations_.push_back(post(command, buffers_.emplace_back(command.buffer()), context));
      std::cout << "status=" << name(operations_.back().status()) << " context=" << context;
    }
    std::cout << '\n' << std::flush;
  }

 private:
  Operation post(const Command& command, Bytes& buffer, std::uint64_t context) {
    const std::string& verb = command.verb();
    const bool tagged = command.number("tag").has_value();
    const Tag tag{command.number("tag").value_or(0)};
    if (verb == "send") {
      const SendOptions options{.level = command.level(Level::received),
                                .immediate = command.number("immediate"),
                                .context = context};
      return tagged ? endpoint_.send(peer_, tag, buffer, options) : endpoint_.send(peer_, buffer, options);
    }
    if (verb == "receive") {
      const ReceiveOptions options{.context = context};
      return tagged ? endpoint_.receive(tag, buffer, options) : endpoint_.receive(buffer, options);
    }
    if (verb == "expose") {
      return endpoint_.expose(buffer, {.peer = peer_,
                                       .access = command.flag("writable") ? Access::write : Access::read,
                                       .level = command.level(Level::visible),
                                       .tag = tag,
                                       .context = context});
    }
    if (verb == "finish") {
      const auto code = static_cast<std::uint32_t>(command.number("code").value());
      return endpoint_.finish(peer_, tag, code, {.wait = command.flag("wait"), .context = context});
    }
    const RmaOptions options{.offset = command.number("offset").value_or(0),
                             .level = command.level(Level::visible),
                             .more = command.flag("more"),
                             .wait = command.flag("wait"),
                             .immediate = command.number("immediate"),
                             .context = context};
    if (verb == "write") return endpoint_.write(peer_, tag, buffer, options);
    if (verb == "read") return endpoint_.read(peer_, tag, buffer, options);
    throw std::invalid_argument("unknown verb: " + verb);
  }

  void print_next_completion() {
    std::array<Completion, 1> completions;
    if (endpoint_.wait(completions, kPatience) == 0) throw std::runtime_error("no completion came");
    const Completion& done = completions[0];
    std::cout << "context=" << done.context << " status=" << name(done.status) << " code=" << done.code
              << " offset=" << done.offset << " length=" << done.length
              << " data=" << to_hex(buffers_.at(done.context));
    if (done.immediate) std::cout << " immediate=" << *done.immediate;
  }

  // Both are indexed by context. The buffers outlive the endpoint.
  std::deque<Bytes> buffers_;
  std::vector<Operation> operations_;
  Endpoint endpoint_;
  Peer peer_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: engine_peer KEY_FILE|none");
  const bool secure = std::string_view(argv[1]) != "none";
  Node node = Node::open({.link = "udp",
                          .address = "127.0.0.1",
                          .key_file = secure ? argv[1] : "",
                          .mtu = 1500,
                          .security = secure ? Security::gcm : Security::none});
  Driver driver(node);
  for (std::string line; std::getline(std::cin, line);) driver.run(Command(line));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "engine_peer: " << error.what() << '\n';
  return 1;
}
