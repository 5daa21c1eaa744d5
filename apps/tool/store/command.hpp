// One client command of the store, from greeting its servers to its report.
#pragma once

#include <nlohmann/json.hpp>

#include "apps/store/client/catalog.hpp"
#include "apps/store/client/connection.hpp"
#include "apps/tool/progress_bar.hpp"
#include "apps/tool/store/store.hpp"

namespace tagwire::tool {

// Such as "1 object" or "2 objects".
inline std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

inline constexpr const char* kNoSuchPrefix =
    "there is no such object or folder; `tagwire store ls` lists them";

class StoreCommand : public store::Observer {
 public:
  using Json = nlohmann::ordered_json;

  enum class Scope : std::uint8_t { object, prefix };
  // A command that reads needs one mirror, and any other command needs them all.
  enum class Need : std::uint8_t { one_mirror, all_mirrors };

  // Checks the options, and contacts no server yet. Throws `Error`.
  StoreCommand(const StoreOptions& options, const std::string& verb, Scope scope, Need need);

  // The object, or the prefix in its plain form.
  [[nodiscard]] const std::string& name() const { return name_; }
  // Greets the servers, and asks what they have under that name. `flags` are those of a listing's record.
  const store::Catalog& list(std::uint16_t flags = 0);

  // The identities of those that have answered.
  [[nodiscard]] std::vector<std::uint64_t> stores();

  // The mirror works, but could not do it.
  void refused(const store::Mirror& mirror, const std::string& problem) {
    refusals_[mirror.index()] = problem;
  }
  // The report names this one alone.
  void served_by(const store::Mirror* mirror) { server_ = mirror; }
  // The command as a whole has failed, for this cause and with this cure.
  void fail(const std::string& problem) { problem_ = problem; }

  void error(std::string_view name, const store::Mirror* mirror, const std::string& problem) override;
  void warning(const std::string& text) override;
  void progress(std::string_view work, std::uint64_t bytes, std::optional<std::uint64_t> total) override;
  // Where there is no terminal, progress is then a line now and again.
  void log_progress() { next_line_ = start_ + kLinePeriod; }
  void end_progress() { bar_.reset(); }

  // These return 0, or throw `Error`. The names of the servers follow the summary. `out` is standard error
  // where standard output has the data.
  int report(const std::string& summary, Json json, std::FILE* out = stdout);
  // For a put, which is called durable only where it is.
  int report_put(const std::string& summary, Json json);

 private:
  static constexpr auto kLinePeriod = 10s;

  const StoreOptions& options_;
  Scope scope_;
  Need need_;
  std::string name_;
  std::string what_;
  Clock::time_point start_ = Clock::now();
  std::vector<Address> servers_;
  Node node_;
  std::optional<store::Connections> connections_;
  std::optional<store::Catalog> catalog_;
  std::map<std::size_t, std::string> refusals_;  // by mirror
  std::optional<const store::Mirror*> server_;
  std::string problem_;
  Json errors_ = Json::array();
  Json warnings_ = Json::array();
  std::optional<ProgressBar> bar_;
  std::string_view work_;
  Clock::time_point work_start_;
  Clock::time_point next_line_ = Clock::time_point::max();
};

}  // namespace tagwire::tool
