// Forks the server, pins each process to a CPU, and waits until the child's endpoint is open.
#include "apps/tool/second_process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <vector>

#include "engine/runtime/key_file.hpp"

namespace tagwire::tool {
namespace {

using pmd_glue::UniqueFd;

std::filesystem::path make_folder() {
  const char* preferred = std::getenv("TMPDIR");
  for (const std::string_view parent : {preferred != nullptr ? preferred : "/tmp", "/tmp", "/dev/shm"}) {
    std::string folder = fmt::format("{}/tagwire-XXXXXX", parent);
    if (!parent.empty() && mkdtemp(folder.data()) != nullptr) return folder;
  }
  throw failure("cannot make a temporary folder; set TMPDIR to one that you can write");
}

// Pins this process to the last CPU that it may use, or to the one before.
void pin(std::size_t from_end) {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return;
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  if (cpus.size() < 2) return;
  CPU_ZERO(&set);
  CPU_SET(cpus[cpus.size() - 1 - from_end], &set);
  sched_setaffinity(0, sizeof set, &set);
}

// The report is a line feed once the endpoint is open, or else the reason why it is not.
[[noreturn]] void run_child(const NodeOptions& options, UniqueFd report,
                            const std::function<void(Node&, Endpoint&)>& serve) {
  const auto tell = [&](std::string_view text) {
    return report && write(report.get(), text.data(), text.size()) > 0;
  };
  try {
    Node node = Node::open(options);
    Endpoint endpoint = node.endpoint({.port = kDefaultPort});
    tell("\n");
    report.reset();
    serve(node, endpoint);
  } catch (const std::exception& error) {
    if (!tell(error.what())) fmt::print(stderr, "tagwire: second process: {}\n", error.what());
    _exit(1);
  }
  _exit(0);
}

}  // namespace

SecondProcess::SecondProcess(NodeOptions options, const std::function<void(Node&, Endpoint&)>& serve)
    : options_(std::move(options)), folder_(make_folder()) {
  try {
    if (options_.link.empty() || options_.link == "memif")
      options_.link = "memif:" + (folder_ / "link").string();
    if (options_.key_file.empty()) runtime::create_key_file(options_.key_file = folder_ / "key");

    std::array<int, 2> ends{};
    const pid_t parent = getpid();
    child_ = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
    if (child_ < 0) {
      throw failure("cannot start a second process; check the limits on processes and open files");
    }
    report_ = UniqueFd(ends[0]);
    UniqueFd child_end(ends[1]);
    pin(child_ == 0 ? 0 : 1);
    options_.address = child_ == 0 ? kServerAddress : "127.0.0.2";
    if (child_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    run_child(options_, std::move(child_end), serve);
  } catch (...) {
    remove_files();
    throw;
  }
}

SecondProcess::~SecondProcess() {
  kill(child_, SIGKILL);
  waitpid(child_, nullptr, 0);
  remove_files();
}

Node SecondProcess::open_node() {
  Node node = Node::open(options_);
  std::array<char, 512> text{};
  const ssize_t size = read(report_.get(), text.data(), text.size() - 1);
  if (size <= 0) throw failure("the second process died as it started; set TAGWIRE_DPDK_LOG=1 to see why");
  if (text[0] != '\n') throw failure(text.data());
  return node;
}

void SecondProcess::remove_files() {
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(std::exchange(folder_, {}), ignored);
}

}  // namespace tagwire::tool
