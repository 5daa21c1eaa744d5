// The store's commands on one object.
#include "apps/store/client/objects.hpp"

#include "apps/store/client/input.hpp"
#include "apps/store/client/output.hpp"
#include "apps/tool/store/command.hpp"

namespace tagwire::tool {
namespace {

using store::Fault;
using store::Mirror;
using store::Record;

// Runs a batch of one put or removal, and returns each working mirror's answer.
std::map<Mirror*, Fault> change_one(store::Mirrors& mirrors, store::Mirrors::Batch batch) {
  std::map<Mirror*, Fault> answers;
  batch.consume = [&](Mirror& mirror, const Record& record) { answers[&mirror] = record.fault; };
  mirrors.run(mirrors.working(), batch);
  return answers;
}

// Why there is nothing to get or remove.
std::string absence(const store::Copies* copies) {
  return copies != nullptr && copies->newest().is_folder() ? "it is a folder; add -r"
                                                           : store::explain({store::Problem::missing});
}

class OneFile : public store::Destination {
 public:
  OneFile(StoreCommand& command, store::Output& output) : command_(command), output_(output) {}

  void write(const store::Wanted& /*object*/, const Record& piece) override {
    if (output_.size() == 0)
      output_.take_permissions(piece.facts.is_link() ? 0666 : piece.facts.permissions());
    output_.write(piece.data);
    command_.progress(output_.size(), piece.facts.size);
  }
  bool take_back() override { return output_.rewind(); }
  void passed_over(const store::Wanted& /*object*/, const Mirror& mirror, Fault fault) override {
    command_.refused(mirror, explain(fault));
  }

 private:
  StoreCommand& command_;
  store::Output& output_;
};

}  // namespace

int run_store_put(const StoreOptions& options) {
  const store::File file(options.path == "-" ? dup(STDIN_FILENO)
                                             : open(options.path.c_str(), O_RDONLY | O_CLOEXEC));
  const auto unreadable = [&] {
    return failure(fmt::format("cannot read {} ({}); {}", options.path, service::error_text(),
                               errno == EISDIR ? "add -r for a folder" : "check the path"));
  };
  struct stat found{};
  if (!file || fstat(file.get(), &found) != 0) throw unreadable();
  const bool plain = S_ISREG(found.st_mode);

  StoreCommand command(options, "put", StoreCommand::Scope::object, StoreCommand::Need::all_mirrors);
  const store::Catalog catalog(command.mirrors(), command.name(), Record::kOneObject);
  const store::Copies* const old = catalog.find(command.name());
  // A pipe has no permissions to give, so its object keeps those that it had.
  const bool inherits =
      old != nullptr && S_ISREG(old->newest().mode) && !old->newest().has(store::Facts::kBare);
  const mode_t permissions = plain      ? found.st_mode & 0777
                             : inherits ? old->newest().permissions()
                                        : 0666 & ~store::current_umask();
  const std::int64_t version = catalog.next_version(command.name());
  const Record record{.name = command.name(),
                      .facts = {.modified = std::min(version, store::wall_clock()),
                                .version = version,
                                .mode = S_IFREG | permissions}};
  for (const Mirror* mirror : catalog.mirrors()) {
    if (mirror->version == store::kPlainVersion && (permissions & S_IROTH) == 0)
      command.warning(mirror->name() +
                      " may leave it open to all: " + store::explain({store::Problem::plain_server}));
  }
  store::Input input(file);
  store::ObjectSender sender;
  const auto read = [&](std::span<std::byte> buffer) {
    const auto count = input.read(buffer);
    if (!count) throw unreadable();
    command.progress(input.position(), plain ? std::optional<std::uint64_t>(found.st_size) : std::nullopt);
    return count;
  };
  const store::Mirrors::Batch batch{
      .produce = [&](const store::Mirrors::Send& send) { sender.put(send, record, read); },
      .may_repeat = [&] { return input.rewind(); }};
  for (const auto& [mirror, fault] : change_one(command.mirrors(), batch)) {
    if (fault) command.refused(*mirror, explain(fault));
  }
  const std::uint64_t size = input.position();
  return command.report(fmt::format("{} bytes are durable on ", size),
                        {{"name", options.name}, {"bytes", size}});
}

int run_store_get(const StoreOptions& options) {
  StoreCommand command(options, "get", StoreCommand::Scope::object, StoreCommand::Need::one_mirror);
  store::Output output(options.path);
  const store::Catalog catalog(command.mirrors(), command.name(), Record::kOneObject);
  const store::Copies* const copies = catalog.find(command.name());
  const bool exists = copies != nullptr && copies->newest().is_object();
  for (const Mirror* mirror : catalog.mirrors()) {
    const store::Condition condition =
        copies != nullptr ? copies->condition(*mirror) : store::Condition::good;
    if (mirror->version == store::kPlainVersion && copies != nullptr &&
        !copies->newest().has(store::Facts::kBare)) {
      command.refused(*mirror, store::explain({store::Problem::plain_server}));
    } else if (!exists && condition != store::Condition::removed) {
      command.refused(*mirror, absence(copies));
    } else if (condition != store::Condition::good) {
      command.refused(*mirror, explain(condition));
    }
  }

  store::Wanted object{command.name(), copies, exists ? copies->sources(catalog.mirrors()) : store::Group()};
  OneFile destination(command, output);
  // A stream cannot take back damaged bytes, so where there are mirrors, the server checks first.
  fetch(command.mirrors(), {&object, 1}, destination,
        output.is_stream() && options.connect.size() > 1 ? Record::kCheck : 0);
  if (object.served_by != nullptr) output.commit();
  command.served_by(object.served_by);
  return command.report(fmt::format("{} bytes from ", output.size()),
                        {{"name", options.name}, {"bytes", output.size()}},
                        output.is_stream() ? stderr : stdout);
}

int run_store_rm(const StoreOptions& options) {
  StoreCommand command(options, "rm", StoreCommand::Scope::object, StoreCommand::Need::all_mirrors);
  const store::Catalog catalog(command.mirrors(), command.name(), Record::kOneObject);
  // A removal would be recorded, and a repair would then carry it to a mirror that was not named here.
  if (const store::Copies* copies = catalog.find(command.name());
      copies == nullptr || !copies->exists_anywhere() || copies->newest().is_folder()) {
    for (const Mirror* mirror : catalog.mirrors()) command.refused(*mirror, absence(copies));
    return command.report("", {{"name", options.name}});
  }
  const Record record{store::Verb::remove,
                      Record::kOneObject,
                      command.name(),
                      {.version = catalog.next_version(command.name())}};
  int attempts = 0;
  const auto answers = change_one(command.mirrors(), {[&](const store::Mirrors::Send& send) {
                                    ++attempts;
                                    send(record);
                                  }});
  // An attempt that was interrupted may have removed it.
  const bool existed =
      attempts > 1 || std::ranges::any_of(answers, [](const auto& each) { return !each.second; });
  for (const auto& [mirror, fault] : answers) {
    if (fault && (fault.problem != store::Problem::missing || !existed))
      command.refused(*mirror, explain(fault));
  }
  return command.report("gone from ", {{"name", options.name}});
}

}  // namespace tagwire::tool
