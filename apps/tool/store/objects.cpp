// The store's commands on one object.
#include "apps/store/client/archive.hpp"
#include "apps/store/client/commands.hpp"
#include "apps/store/client/fetch.hpp"
#include "apps/store/client/output.hpp"
#include "apps/tool/store/command.hpp"

namespace tagwire::tool {
namespace {

using store::Condition;
using store::Copies;
using store::Mirror;
using store::Version;
constexpr auto kObject = StoreCommand::Scope::object;

bool is_only_a_folder(const Copies* copies) {
  return copies != nullptr && copies->has_live(/*folder=*/true) && !copies->has_live(/*folder=*/false);
}

// Why there is nothing to get or remove.
std::string absence(const Copies* copies) {
  return is_only_a_folder(copies) ? "it is a folder; add -r" : store::explain({store::Problem::missing});
}

// The version that `--version` names, or else the usual one, or else any file of that name.
const Version* version_to_get(const Copies* copies, const std::string& id) {
  if (copies == nullptr) return nullptr;
  if (id.empty() && (copies->chosen() == nullptr || !copies->chosen()->facts.is_folder()))
    return copies->chosen();
  for (const Copies::Side& side : copies->sides()) {
    const auto is_named = [&](const Version* version) { return id.empty() || id_text(*version) == id; };
    if (!side[0]->facts.is_folder() && std::ranges::any_of(side, is_named)) return side[0];
  }
  return nullptr;
}

class OneFile : public store::Destination {
 public:
  OneFile(StoreCommand& command, store::Output& output) : command_(command), output_(output) {}

  void begin(const store::Wanted& /*object*/, const Version& version) override {
    const store::Facts& facts = version.facts;
    size_ = facts.size;
    struct stat made{};
    const bool keeps_group = facts.group == store::Facts::kUnknown ||
                             (fstat(output_.file().get(), &made) == 0 && made.st_gid == facts.group);
    output_.take_permissions(keeps_group ? facts.permissions()
                                         : store::for_another_group(facts.permissions()));
  }
  void write(const store::Piece& piece, bool /*last*/) override {
    output_.write(piece);
    command_.progress("got", output_.size(), size_);
  }
  bool take_back() override { return output_.rewind(); }
  void passed_over(const store::Wanted& /*object*/, const Mirror& mirror, store::Fault fault) override {
    command_.refused(mirror, explain(fault));
  }

 private:
  StoreCommand& command_;
  store::Output& output_;
  std::uint64_t size_ = 0;
};

}  // namespace

int run_store_put(const StoreOptions& options) {
  const store::File file(options.path == "-" ? dup(STDIN_FILENO)
                                             : open(options.path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file)
    throw failure(fmt::format("cannot read {}: {}; check the path", options.path, service::error_text()));
  StoreCommand command(options, "put", kObject, StoreCommand::Need::all_mirrors);
  const store::Catalog& catalog = command.list();
  std::uint64_t size = 0;
  if (is_only_a_folder(catalog.find(command.name()))) {
    for (const Mirror* mirror : catalog.mirrors())
      command.refused(*mirror, explain(store::Fault{store::Problem::not_a_file}));
  } else {
    size = put_file(catalog, file, options.path, command);
  }
  return command.report_put(fmt::format("{} bytes are", size), {{"name", options.name}, {"bytes", size}});
}

int run_store_get(const StoreOptions& options) {
  StoreCommand command(options, "get", kObject, StoreCommand::Need::one_mirror);
  store::Output output(options.path);
  const store::Catalog& catalog = command.list();
  const Copies* const copies = catalog.find(command.name());
  const Version* const version = version_to_get(copies, options.version);
  for (const Mirror* mirror : catalog.mirrors()) {
    const Condition condition = copies != nullptr ? copies->condition(*mirror) : Condition::good;
    if (version == nullptr && !options.version.empty()) {
      command.refused(*mirror, "it has no such version; `tagwire store ls -l` lists those of a conflict");
    } else if (version == nullptr && condition != Condition::removed && condition != Condition::conflict) {
      command.refused(*mirror, absence(copies));
    } else if (version == nullptr || copies->bytes_on(*mirror, *version) == nullptr ||
               condition == Condition::damaged) {
      if (condition != Condition::conflict || version == nullptr)
        command.refused(*mirror,
                        condition == Condition::conflict ? conflict_text(*copies) : explain(condition));
    }
  }

  store::Wanted object{command.name(), version, {}, /*exact=*/!options.version.empty()};
  if (version != nullptr) object.sources = copies->sources(*version, catalog.mirrors());
  if (version != nullptr && object.sources.empty())
    command.fail("its file has been deleted or overwritten on the server; put it again, or remove it");
  OneFile destination(command, output);
  // A stream cannot take back damaged bytes, so where there are mirrors, the server checks first.
  fetch({&object, 1}, destination,
        output.is_stream() && options.connect.size() > 1 ? store::Record::kCheck : 0);
  if (object.served_by != nullptr) {
    output.commit();
    if (copies->conflict() != Copies::Conflict::none && options.version.empty())
      command.warning(
          fmt::format("this is version {} of a conflict: {}", id_text(*version), conflict_text(*copies)));
    if (version->has(Version::kStray))
      command.warning("it was copied in or edited on the server, and is unchecked");
  }
  command.served_by(object.served_by);
  return command.report(fmt::format("{} bytes from ", output.size()),
                        {{"name", options.name}, {"bytes", output.size()}},
                        output.is_stream() ? stderr : stdout);
}

int run_store_rm(const StoreOptions& options) {
  StoreCommand command(options, "rm", kObject, StoreCommand::Need::all_mirrors);
  const store::Catalog& catalog = command.list();
  const Copies* const copies = catalog.find(command.name());
  if (copies == nullptr || !copies->exists_anywhere() || is_only_a_folder(copies)) {
    for (const Mirror* mirror : catalog.mirrors()) command.refused(*mirror, absence(copies));
  } else if (!options.dry_run) {
    run(catalog.mirrors(), {[&](store::Sender& sender) { sender.send(catalog.removal_of(command.name())); },
                            [&](Mirror& mirror, const store::Record& answer) {
                              if (answer.fault) command.refused(mirror, explain(answer.fault));
                            }});
  }
  return command.report(options.dry_run ? "it would go from " : "gone from ", {{"name", options.name}});
}

}  // namespace tagwire::tool
