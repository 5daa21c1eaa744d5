// The command interpreter of `tagwire shell`, which works on a node and one endpoint.
#pragma once

#include "apps/tool/diagnose/bring_up.hpp"
#include "apps/tool/shell/generator.hpp"

namespace tagwire::tool {

class Shell {
 public:
  struct Word {
    std::string text;
    bool quoted = false;
  };
  using Arguments = std::span<const Word>;
  struct Command {
    std::string_view name;
    std::string_view arguments;  // those in brackets may be left out
    std::string_view help;
    void (Shell::*run)(Arguments) = nullptr;  // without one it is for the engine
  };
  static const std::vector<Command>& commands();

  explicit Shell(const ShellOptions& options);

  [[nodiscard]] std::string greeting() const;
  // Throws `Error`.
  void run(const std::string& line);
  [[nodiscard]] bool ended() const { return ended_; }

 private:
  struct Posted {
    std::string_view verb;
    std::vector<char> buffer;
    Operation operation{};
  };

  void expose(Arguments arguments);
  void read(Arguments arguments);
  void write(Arguments arguments);
  void send(Arguments arguments);
  void receive(Arguments arguments);
  void wait(Arguments arguments);
  void ping(Arguments arguments);
  void clear_stats(Arguments arguments);
  void start(Arguments arguments);
  void stop(Arguments arguments);
  void sleep(Arguments arguments);
  void help(Arguments arguments);
  void quit(Arguments /*arguments*/) { ended_ = true; }

  [[nodiscard]] Peer peer_in(const Word& word, bool any_allowed = false) const;
  template <class Post>
  std::uint64_t post(std::string_view verb, std::vector<char> buffer, Post post);
  void await(std::uint64_t context);
  // Prints the completions that come within `timeout`. Returns the failure of the one with this context.
  std::optional<Status> report(Clock::duration timeout, std::uint64_t context = 0);
  void subtract_cleared(Json& rows) const;
  void print(const Json& table) const;

  bool json_;
  bool ended_ = false;
  Node node_;
  std::map<std::uint64_t, Posted> posted_;  // by context
  std::uint64_t last_context_ = 0;
  Endpoint endpoint_;
  std::optional<Generator> generator_;
  std::map<std::string, std::uint64_t> cleared_;  // the port's counters at `clear port stats`
};

}  // namespace tagwire::tool
