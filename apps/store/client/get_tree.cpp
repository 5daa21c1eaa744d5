// Restores a tree into a local folder, and never writes outside it.
#include <climits>
#include <filesystem>
#include <future>
#include <ranges>

#include "apps/store/client/output.hpp"
#include "apps/store/client/trees.hpp"
#include "apps/store/path_cursor.hpp"

namespace tagwire::store {
namespace {

// The names come from the catalog, which has checked them. They are followed by a `PathCursor`, so no
// symbolic link is followed, whether it was there before or has just been restored.
class TreeGet : public Destination {
 public:
  TreeGet(const std::string& prefix, File root, bool owns_root, Observer& observer)
      : prefix_(prefix), owns_root_(owns_root), root_(std::move(root)), cursor_(root_), observer_(observer) {}

  Totals run(Mirrors& mirrors, const Catalog& catalog) {
    std::vector<std::pair<std::string_view, Facts>> folders;
    std::optional<Facts> root_facts;
    std::vector<Wanted> wanted;
    for (const auto& [name, copies] : catalog.names()) {
      const Facts& facts = copies.newest();
      if (facts.removed()) continue;
      if (facts.is_folder() && name == prefix_ && !owns_root_) {
        root_facts = facts;
      } else if (facts.is_folder()) {
        // Until the end it must be writable, but is already as closed to others as it will be.
        if (attempt(name, [&] { require(fchmod(open_folder(name).get(), facts.permissions() | 0700) == 0); }))
          folders.emplace_back(name, facts);
      } else if (is_here(name, facts)) {
        ++totals_.unchanged;
      } else {
        wanted.push_back({name, &copies, copies.sources(catalog.mirrors())});
        total_bytes_ += facts.size;
      }
    }
    fetch(mirrors, wanted, *this);
    for (const Wanted& object : wanted) {
      if (object.served_by == nullptr)
        observer_.error(object.name, nullptr,
                        "no mirror could give a good copy; check them, or remove it and put it again");
    }
    for (const auto& folder : std::views::reverse(folders)) {
      attempt(folder.first, [&] {
        const File opened = open_folder(folder.first);
        require(fchmod(opened.get(), folder.second.permissions()) == 0 &&
                futimens(opened.get(), folder.second.times().data()) == 0);
      });
    }
    // Only its owner may do this.
    if (root_facts) futimens(root_.get(), root_facts->times().data());
    flush();
    end_flush();
    return totals_;
  }

  void write(const Wanted& object, const Record& piece) override {
    observer_.progress(bytes_ += piece.data.size(), total_bytes_);
    const bool last = !piece.has(Record::kMore);
    if (!failed_)
      failed_ = !attempt(object.name, [&] { piece.facts.is_link() ? write_link(piece) : write_file(piece); });
    if (last && !failed_) {
      ++totals_.objects;
      totals_.bytes += piece.facts.size;
    }
    if (last) take_back();
    if (bytes_ >= flushed_at_ + kFlushBytes &&
        (!flush_.valid() || flush_.wait_for(std::chrono::seconds(0)) == std::future_status::ready))
      flush();
  }

  bool take_back() override {
    output_.reset();
    link_.clear();
    failed_ = false;
    return true;
  }

  void passed_over(const Wanted& object, const Mirror& mirror, Fault fault) override {
    observer_.warning(passed_over_text(object, mirror, fault));
  }

 private:
  static constexpr std::uint64_t kFlushBytes = 64 << 20;

  static void require(bool succeeded) {
    if (succeeded) return;
    throw Error(Error::Kind::system,
                errno == ELOOP
                    ? "a symbolic link is in its way, and is not followed; remove that"
                    : "cannot write it (" + service::error_text() + "); check the path and the free space");
  }

  template <class Step>
  bool attempt(std::string_view name, Step step) try {
    step();
    return true;
  } catch (const Error& error) {
    observer_.error(name, nullptr, error.what());
    return false;
  }

  // The disk works while the rest arrives.
  void flush() {
    end_flush();
    flushed_at_ = bytes_;
    flush_ = std::async(std::launch::async, [root = root_.get()] { return syncfs(root) == 0 ? 0 : errno; });
  }
  void end_flush() {
    if (const int error = flush_.valid() ? flush_.get() : 0; error != 0)
      observer_.error(prefix_, nullptr,
                      "cannot flush the folder (" + service::error_text(error) + "); check its disk");
  }

  // An object that has the very name of the prefix keeps its last part.
  [[nodiscard]] std::string_view relative(std::string_view name) const {
    return name.substr(name == prefix_ ? name.rfind('/') + 1 : prefix_.empty() ? 0 : prefix_.size() + 1);
  }

  File open_folder(std::string_view name) {
    require(cursor_.seek(name == prefix_ ? "." : std::string(relative(name)) + "/.", /*create=*/true));
    File folder(openat(cursor_.parent(), ".", kFolderFlags));
    require(static_cast<bool>(folder));
    return folder;
  }

  // A restore is for when things have gone wrong, so a file that looks the same is read and checked too.
  bool is_here(std::string_view name, const Facts& facts) {
    struct stat found{};
    if (!cursor_.seek(relative(name), /*create=*/false) ||
        fstatat(cursor_.parent(), cursor_.leaf(), &found, AT_SYMLINK_NOFOLLOW) != 0)
      return false;
    if (!Facts::of(found).looks_like(facts)) return false;
    if (!facts.has(Facts::kStamped)) return true;
    checksum_.reset();
    const auto text = std::span(reinterpret_cast<char*>(buffer_.data()), buffer_.size());
    if (facts.is_link()) {
      const ssize_t length = readlinkat(cursor_.parent(), cursor_.leaf(), text.data(), text.size());
      checksum_.add(std::span(buffer_).first(std::max<ssize_t>(length, 0)));
    } else {
      const File file(openat(cursor_.parent(), cursor_.leaf(), kFileFlags));
      while (const std::size_t count = file.read(buffer_).value_or(0))
        checksum_.add(std::span(buffer_).first(count));
    }
    return checksum_.value() == facts.checksum;
  }

  void write_file(const Record& piece) {
    const Facts& facts = piece.facts;
    if (!output_) {
      require(cursor_.seek(relative(piece.name), /*create=*/true));
      output_.emplace(cursor_.parent(), cursor_.leaf(), facts.permissions());
    }
    output_->write(piece.data);
    if (piece.has(Record::kMore)) return;
    const int file = output_->file().get();
    require(facts.has(Facts::kBare) ||
            (fchmod(file, facts.permissions()) == 0 && futimens(file, facts.times().data()) == 0));
    output_->publish();
  }

  void write_link(const Record& piece) {
    errno = ENAMETOOLONG;
    require(piece.facts.size < PATH_MAX);
    link_.append(reinterpret_cast<const char*>(piece.data.data()), piece.data.size());
    if (piece.has(Record::kMore)) return;
    require(cursor_.seek(relative(piece.name), /*create=*/true));
    const int parent = cursor_.parent();
    require((unlinkat(parent, cursor_.leaf(), 0) == 0 || errno == ENOENT) &&
            symlinkat(link_.c_str(), parent, cursor_.leaf()) == 0 &&
            utimensat(parent, cursor_.leaf(), piece.facts.times().data(), AT_SYMLINK_NOFOLLOW) == 0);
  }

  const std::string& prefix_;
  bool owns_root_;  // it was empty; one that has other things, such as a home, keeps its mode
  File root_;
  PathCursor cursor_;
  Observer& observer_;
  Checksum checksum_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(256 << 10);
  Totals totals_;
  std::uint64_t bytes_ = 0;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t flushed_at_ = 0;
  std::future<int> flush_;

  // The object that is arriving.
  std::optional<Output> output_;
  std::string link_;
  bool failed_ = false;
};

}  // namespace

Totals get_tree(Mirrors& mirrors, const Catalog& catalog, const std::string& prefix,
                const std::string& folder, Observer& observer) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  File root(open(folder.c_str(), kFolderFlags & ~O_NOFOLLOW));
  if (!root) {
    throw Error(Error::Kind::system, "cannot write " + folder + " (" +
                                         service::error_text(error ? error.value() : errno) +
                                         "); give a folder that you can write");
  }
  return TreeGet(prefix, std::move(root), std::filesystem::is_empty(folder, error), observer)
      .run(mirrors, catalog);
}

}  // namespace tagwire::store
