// Where the shell's lines come from: a script, or a terminal with completion and history.
#include <editline/readline.h>
#include <unistd.h>

#include <clocale>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

#include "apps/tool/shell/shell.hpp"
#include "engine/runtime/credentials.hpp"

namespace tagwire::tool {
namespace {

void run_script(Shell& shell, std::istream& script, const std::string& name) {
  std::vector<char> line(64 << 10);
  for (int number = 1; !shell.ended() && !interrupted && !script.eof(); ++number) {
    const auto at = [&](std::string_view problem) { return fmt::format("{}:{}: {}", name, number, problem); };
    if (!script.getline(line.data(), std::ssize(line)) && !script.eof())
      throw bad_usage(at("this line cannot be read, or is too long; check the file"));
    std::string_view text = line.data();
    if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
    if (std::string_view(line.data()).size() + 1 < static_cast<std::size_t>(script.gcount()))
      throw bad_usage(at("it is binary or UTF-16; save it as UTF-8"));
    try {
      shell.run(std::string(text));
    } catch (const Error& error) {
      throw Error(error.kind(), at(error.what()));
    }
    std::fflush(stdout);
  }
  if (interrupted) throw failure(name + ": it was interrupted; run it again");
}

// The words that can follow `before` and start with `partial`.
std::set<std::string> completions_of(std::string_view before, std::string_view partial) {
  std::string typed;
  std::istringstream words{std::string(before)};
  for (std::string word; words >> word;) typed += word + " ";
  std::set<std::string> found;
  for (const Shell::Command& command : Shell::commands()) {
    const std::string whole = std::string(command.name) + " ";
    if (whole.starts_with(typed) && whole != typed)
      found.insert(whole.substr(typed.size(), whole.find(' ', typed.size()) - typed.size()));
    if (whole == typed && command.arguments.starts_with("PEER")) found.insert("self");
    if (typed.starts_with(whole) && command.arguments == "RULE")
      found = {"priority", "ingress", "pattern", "eth",     "ipv4",  "ipv6",  "udp", "src",
               "dst",      "is",      "end",     "actions", "queue", "index", "drop"};
  }
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(partial); });
  return found;
}

char** complete(const char* partial, int start, int /*end*/) {
  static std::set<std::string> left;
  left = completions_of({rl_line_buffer, static_cast<std::size_t>(start)}, partial);
  rl_attempted_completion_over = 1;
  return rl_completion_matches(partial, [](const char*, int) {
    return left.empty() ? nullptr : strdup(left.extract(left.begin()).value().c_str());
  });
}

// Empty if there is no place for it.
std::string history_file() {
  std::filesystem::path folder = runtime::from_environment("XDG_STATE_HOME");
  if (!folder.is_absolute())
    folder = std::filesystem::path(runtime::from_environment("HOME")) / ".local/state";
  if (!folder.is_absolute()) return {};
  std::error_code ignored;
  std::filesystem::create_directories(folder / "tagwire", ignored);
  return folder / "tagwire/history";
}

void converse(Shell& shell) {
  std::setlocale(LC_CTYPE, "");
  rl_attempted_completion_function = complete;
  const std::string history = history_file();
  stifle_history(1000);
  read_history(history.c_str());
  while (!shell.ended()) {
    interrupted = false;
    const std::unique_ptr<char, void (*)(void*)> line(readline("tagwire> "), std::free);
    if (!line) {
      std::puts("");
      if (!interrupted || terminated) return;
      continue;
    }
    if (*line != 0) {
      add_history(line.get());
      write_history(history.c_str());
    }
    try {
      shell.run(line.get());
    } catch (const Error& error) {
      fmt::print("{}\n", error.what());
    }
    if (terminated) return;
  }
}

}  // namespace

int run_shell(const ShellOptions& options) {
  const bool from_input = options.file.empty() || options.file == "-";
  std::ifstream file(from_input ? "" : options.file);
  if (!from_input && !file)
    throw bad_usage(
        fmt::format("{}: {}; check the path", options.file, std::generic_category().message(errno)));
  Shell shell(options);
  fmt::print(options.json ? stderr : stdout, "{}\n", shell.greeting());
  std::fflush(stdout);
  catch_interrupts();
  if (from_input && isatty(STDIN_FILENO) == 1) {
    converse(shell);
  } else {
    run_script(shell, from_input ? std::cin : file, from_input ? "standard input" : options.file);
  }
  return 0;
}

}  // namespace tagwire::tool
