// Restores a tree: its folders, the files that are not there yet, their hard links, and the folders' facts.
#include <fmt/format.h>

#include "apps/store/client/commands.hpp"
#include "apps/store/client/fetch.hpp"
#include "apps/store/client/restorer.hpp"

namespace tagwire::store {
namespace {

class TreeGet : public Destination {
 public:
  TreeGet(const Catalog& catalog, const std::string& folder, Observer& observer)
      : catalog_(catalog),
        observer_(observer),
        restorer_(folder, [&observer](const std::string& text) { observer.warning(text); }) {}

  Totals run() {
    std::vector<Named> folders;
    std::vector<Named> files;
    for (const auto& [name, copies] : catalog_.names()) {
      const Version* const version = copies.chosen();
      if (version == nullptr) continue;
      if (version->facts.is_folder()) {
        if (is_foreign_top(name) ||
            attempt(name, [&] { restorer_.begin_folder(path_for(name), version->facts); }))
          folders.push_back({name, &copies});
      } else if (copies.conflict() == Copies::Conflict::shape && !catalog_.below(name).empty()) {
        observer_.error(name, nullptr,
                        "it is a folder too, which is restored in its place; get this file by itself");
      } else {
        files.push_back({name, &copies});
      }
    }
    // Each folder's files come together.
    std::ranges::sort(files, {},
                      [](const Named& file) { return std::pair(parent_of(file.name), file.name); });
    link_all(restore_first_names(files));

    for (const Named& folder : std::views::reverse(folders)) {
      attempt(folder.name, [&] {
        if (is_foreign_top(folder.name)) return restorer_.set_time_of_top(folder.facts());
        note_unset(folder.name, restorer_.end_folder(path_for(folder.name), folder.facts()));
      });
    }
    attempt(catalog_.prefix(), [this] { restorer_.flush(); });
    report_unset();
    return totals_;
  }

  void begin(const Wanted& object, const Version& version) override {
    name_ = object.name;
    size_ = version.facts.size;
    is_listed_version_ = version.id == object.version->id;
    failed_ = !attempt(name_, [&] { restorer_.begin_file(path_for(name_), version.facts); });
  }

  void write(const Piece& piece, bool last) override {
    observer_.progress("restored", bytes_ += piece.size(), total_bytes_);
    failed_ = failed_ || !attempt(name_, [&] {
                restorer_.write(piece);
                if (last) note_unset(name_, restorer_.end_file());
              });
    if (!last) return;
    if (failed_) return restorer_.abandon_file();
    ++totals_.objects;
    totals_.bytes += size_;
    if (is_listed_version_) is_in_place(name_);
  }

  bool take_back() override {
    restorer_.abandon_file();
    return true;
  }

  void passed_over(const Wanted& object, const Mirror& mirror, Fault fault) override {
    observer_.warning(passed_over_text(object, mirror, fault));
  }

 private:
  struct Named {
    std::string_view name;
    const Copies* copies = nullptr;

    [[nodiscard]] const Facts& facts() const { return copies->chosen()->facts; }
  };

  // The name of a file with several to which the others are linked.
  struct FirstName {
    Named file;
    bool in_place = false;
  };

  template <class Step>
  bool attempt(std::string_view name, Step step) try {
    step();
    return true;
  } catch (const Error& error) {
    observer_.error(name, nullptr,
                    fmt::format("cannot write it ({}); check the path and the free space", error.what()));
    return false;
  }

  // A folder that has other things, such as a home, keeps its owner and mode.
  [[nodiscard]] bool is_foreign_top(std::string_view name) const {
    return name == catalog_.prefix() && !restorer_.was_empty();
  }

  // A file that has the very name of the prefix keeps its last part.
  [[nodiscard]] std::string_view path_for(std::string_view name) const {
    const std::string& prefix = catalog_.prefix();
    if (name != prefix) return name.substr(prefix.empty() ? 0 : prefix.size() + 1);
    return catalog_.find(name)->chosen()->facts.is_folder() ? "." : name.substr(name.rfind('/') + 1);
  }

  // Returns the names that are to be links.
  std::vector<Named> restore_first_names(const std::vector<Named>& files) {
    std::vector<Named> firsts;
    std::vector<Named> others;
    for (const Named& file : files) {
      const Facts& facts = file.facts();
      const Named& first =
          facts.link != 0 ? first_names_.try_emplace(facts.link, FirstName{file}).first->second.file : file;
      const bool is_link =
          first.name != file.name && first.facts().is_like(facts) && first.facts().modified == facts.modified;
      (is_link ? others : firsts).push_back(file);
    }
    restore(firsts);
    return others;
  }

  void is_in_place(std::string_view name) {
    if (first_names_.empty()) return;
    const auto found = first_names_.find(catalog_.find(name)->chosen()->facts.link);
    if (found != first_names_.end() && found->second.file.name == name) found->second.in_place = true;
  }

  // A name that cannot be linked becomes a file of its own.
  void link_all(const std::vector<Named>& files) {
    std::vector<Named> left;
    for (const Named& file : files) {
      const FirstName& first = first_names_.at(file.facts().link);
      const std::string_view to = path_for(first.file.name);
      try {
        if (!first.in_place) {
          left.push_back(file);
        } else if (restorer_.are_linked(path_for(file.name), to)) {
          ++totals_.unchanged;
        } else {
          restorer_.link(path_for(file.name), to);
          ++totals_.objects;
        }
      } catch (const Error&) {
        restorer_.abandon_file();
        note_unset(file.name, {"hard link"});
        left.push_back(file);
      }
    }
    restore(left);
  }

  void restore(const std::vector<Named>& files) {
    std::vector<Wanted> wanted;
    std::size_t unchecked = 0;
    for (const auto& [name, copies] : files) {
      const Version& version = *copies->chosen();
      if (restorer_.has(path_for(name), version)) {
        ++totals_.unchanged;
        is_in_place(name);
      } else if ((S_ISCHR(version.facts.mode) || S_ISBLK(version.facts.mode)) && geteuid() != 0) {
        note_unset(name, {"device file"});
      } else {
        wanted.push_back({name, &version, copies->sources(version, catalog_.mirrors())});
        total_bytes_ += version.facts.size;
        unchecked += version.has(Version::kStray) ? 1 : 0;
      }
    }
    fetch(wanted, *this);
    for (const Wanted& object : wanted) {
      if (object.served_by == nullptr)
        observer_.error(object.name, nullptr,
                        "no mirror could give a good copy; check them, or put it again");
    }
    if (unchecked > 0)
      observer_.warning(
          fmt::format("{} of the files were copied in or edited on a server, and are unchecked", unchecked));
  }

  void note_unset(std::string_view name, const std::vector<std::string>& unset) {
    for (const std::string& what : unset) ++unset_.try_emplace(what, name, 0).first->second.second;
  }

  // Root can set everything, unless the file system cannot hold it.
  void report_unset() {
    for (const auto& [what, first] : unset_) {
      const auto& [name, count] = first;
      const std::string others = count > 1 ? fmt::format(" and of {} more", count - 1) : "";
      if (geteuid() == 0) {
        observer_.error(
            name, nullptr,
            fmt::format("cannot restore the {} of it{}; use a file system that has them", what, others));
      } else {
        observer_.warning(
            fmt::format("cannot restore the {} of '{}'{}; restore as root for that", what, name, others));
      }
    }
  }

  const Catalog& catalog_;
  Observer& observer_;
  Restorer restorer_;
  std::map<std::uint64_t, FirstName> first_names_;
  std::map<std::string, std::pair<std::string_view, std::size_t>> unset_;  // the first name, and how many
  Totals totals_;
  std::uint64_t bytes_ = 0;
  std::uint64_t total_bytes_ = 0;

  // The object that is arriving.
  std::string_view name_;
  std::uint64_t size_ = 0;
  bool is_listed_version_ = false;
  bool failed_ = false;
};

}  // namespace

Totals get_tree(const Catalog& catalog, const std::string& folder, Observer& observer) {
  return TreeGet(catalog, folder, observer).run();
}

}  // namespace tagwire::store
