// One client command of the store, from greeting its servers to its report.
#pragma once

#include <nlohmann/json.hpp>

#include "apps/store/client/mirrors.hpp"
#include "apps/tool/progress_bar.hpp"
#include "apps/tool/store/store.hpp"

namespace tagwire::tool {

// Such as "1 object" or "2 objects".
inline std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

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
  // The first call greets them.
  store::Mirrors& mirrors();

  // The mirror works, but could not do it.
  void refused(const store::Mirror& mirror, const std::string& problem) { refusals_[mirror.index] = problem; }
  // The report names this one alone.
  void served_by(const store::Mirror* mirror) { server_ = mirror; }
  // The command as a whole has failed, for this cause and with this cure.
  void fail(const std::string& problem) { problem_ = problem; }

  void error(std::string_view name, const store::Mirror* mirror, const std::string& problem) override;
  void warning(const std::string& text) override;
  void progress(std::uint64_t bytes, std::optional<std::uint64_t> total) override;

  // Returns 0, or throws `Error`. `out` is standard error where standard output has the data.
  int report(const std::string& summary, Json json, std::FILE* out = stdout);

 private:
  const StoreOptions& options_;
  Need need_;
  std::string name_;
  std::string what_;
  Clock::time_point start_ = Clock::now();
  std::vector<Address> servers_;
  Node node_;
  std::optional<store::Mirrors> mirrors_;
  std::map<std::size_t, std::string> refusals_;  // by mirror
  std::optional<const store::Mirror*> server_;
  std::string problem_;
  Json errors_ = Json::array();
  Json warnings_ = Json::array();
  std::optional<ProgressBar> bar_;
};

}  // namespace tagwire::tool
