// Runs the random program in every mode, with every kind of memory.
#include <list>

#include <gtest/gtest.h>

#include "tests/differential/program.hpp"
#include "tests/e2e/daemon_thread.hpp"
#include "tests/scratch_folder.hpp"
#include "tests/seeds.hpp"

namespace tagwire::differential {
namespace {

enum class Mode : std::uint8_t { in_line, cores, daemon, restarts };

class Differential : public testing::TestWithParam<std::tuple<Mode, MemoryKind>> {
 protected:
  Node open(const std::string& name) {
    const Mode mode = std::get<Mode>(GetParam());
    NodeOptions options{.link = "udp", .address = "127.0.0.1", .key_file = folder.key_file(), .mtu = 1500};
    if (mode != Mode::in_line) options.cores = {-1};
    if (mode < Mode::daemon) return Node::open(options);
    return Node::open({.link = daemons.emplace_back(options, folder / name).running->link});
  }

  // Until it is told to stop.
  void keep_restarting(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      // On a busy machine, restarts with no regard for the program could keep it from ever going on.
      for (const std::uint64_t goal = completions_so_far + 100;
           completions_so_far < goal && !stop.stop_requested();)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      for (Daemon& each : daemons) {
        // Its clients find it within 10 ms.
        std::this_thread::sleep_for(std::chrono::milliseconds(restarts++ % 16));
        each.running->stop();
        each.running.emplace(each.settings);
      }
    }
  }

  struct Daemon {
    Daemon(const NodeOptions& options, const std::string& socket) : settings{options, socket} {}
    daemon::Settings settings;
    std::optional<DaemonThread> running{settings};
  };

  ScratchFolder folder;
  std::list<Daemon> daemons;
  std::uint64_t restarts = 0;
};

std::string name_of(const testing::TestParamInfo<Differential::ParamType>& each) {
  constexpr std::array kModes{"Inline", "Cores", "Daemon", "Restarts"};
  constexpr std::array kMemories{"Ordinary", "Shared", "Mixed"};
  return std::string(kModes[static_cast<int>(std::get<Mode>(each.param))]) +
         kMemories[static_cast<int>(std::get<MemoryKind>(each.param))];
}

INSTANTIATE_TEST_SUITE_P(
    , Differential,
    testing::Combine(testing::Values(Mode::in_line, Mode::cores, Mode::daemon, Mode::restarts),
                     testing::Values(MemoryKind::ordinary, MemoryKind::shared, MemoryKind::mixed)),
    name_of);

TEST_P(Differential, ARandomProgramLeavesTheBytesThatTheModelDoes) {
  Node first = open("first");
  Node second = open("second");
  std::jthread restarter;
  if (std::get<Mode>(GetParam()) == Mode::restarts)
    restarter = std::jthread([this](const std::stop_token& stop) { keep_restarting(stop); });
  const std::uint64_t start = setting("TAGWIRE_SEED", 0);
  const std::uint64_t count =
      start != 0 ? 1 : setting("TAGWIRE_SEEDS", 100) / (restarter.joinable() ? 10 : 1);
  for (std::uint64_t seed = std::max<std::uint64_t>(start, 1), left = count; left > 0; ++seed, --left)
    ASSERT_NO_THROW(run_program(first, second, std::get<MemoryKind>(GetParam()), seed))
        << "TAGWIRE_SEED=" << seed;
  restarter = {};
  if (restarts > 0) std::cout << restarts << " restarts\n";
}

}  // namespace
}  // namespace tagwire::differential
