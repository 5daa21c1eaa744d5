// Finds a disk's state file, decides whether it is that disk's, and creates or migrates it.
#include "apps/volume/server/image.hpp"

#include <fcntl.h>
#include <xxhash.h>

#include <fmt/format.h>

#include "apps/service/in_memory.hpp"
#include "apps/service/records.hpp"

namespace tagwire::volume {
namespace {

namespace fs = std::filesystem;
using pmd_glue::UniqueFd;

constexpr std::string_view kAnotherDisk = "check the path, or add --init once to serve this disk here";

// A device's is named after its label, so that it is found under any name. Format 1 named it after the path.
fs::path state_path_of(const Medium& medium, std::uint64_t label, bool read_only) {
  if (!medium.is_device()) return fs::canonical(medium.path()) += ".tagwire";
  std::string name = fs::absolute(medium.path()).lexically_normal().relative_path();
  std::ranges::replace(name, '/', '-');
  fs::path by_path = service::state_folder() / (name + ".tagwire");
  if (label == 0) return by_path;
  fs::path by_label = service::state_folder() / (service::identity_text(label) + ".tagwire");
  if (fs::exists(by_label) || !fs::exists(by_path)) return by_label;
  return read_only || rename(by_path.c_str(), by_label.c_str()) != 0 ? by_path : by_label;
}

std::optional<State> read_state(const Medium& medium, const fs::path& path, bool read_only) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file && (errno == ENOENT || read_only)) return std::nullopt;
  std::string text(State::kLength + 1, '\0');
  const ssize_t count = file ? read(file.get(), text.data(), text.size()) : -1;
  medium.require(count >= 0, "read its state file " + path.string(),
                 "choose another place with --state-file");
  text.resize(count);
  const std::optional<State> state = State::parse(text);
  if (state || text.empty()) return state;
  throw medium.failure(
      fmt::format("{} is not a state file; stop the volume's guest and remove that file, or choose "
                  "another with --state-file",
                  path.string()),
      Error::Kind::configuration);
}

// The same disk in the same condition always gets the same, so a read-only server need record nothing.
std::uint64_t next_identity(const Medium& medium, std::uint64_t seed) {
  State now{.size = medium.size(), .modified = medium.modified()};
  medium.sample(now);
  const std::string text = now.text();
  return XXH3_64bits_withSeed(text.data(), text.size(), seed) | 1;
}

State new_state(const Medium& medium, std::uint64_t label, bool read_only) {
  const std::string path = fs::absolute(medium.path());
  const std::uint64_t seed = label != 0  ? label
                             : read_only ? XXH3_64bits(path.data(), path.size())
                                         : service::random_id();
  State state{.identity = next_identity(medium, seed), .author = service::random_id()};
  if (medium.has_own_partition_table()) state.sector_size = medium.block_size();
  ("tw-" + service::identity_text(seed)).copy(state.serial.data(), state.serial.size());
  return state;
}

enum class Verdict : std::uint8_t { same, written, another };

Verdict judge(const Medium& medium, std::uint64_t label, const State& state, const fs::path& state_path) {
  const bool agrees = medium.size() >= state.size && medium.confirms(state);
  if (label != 0 && label == state.disk) {
    // Growing a file changes its time too.
    const bool touched =
        state.modified != 0 && medium.size() == state.size && medium.is_touched_since(state.modified);
    return agrees && !touched ? Verdict::same : Verdict::written;
  }
  const bool may_have_moved = label == state.disk || label_of_file(state_path) != state.self;
  return agrees && may_have_moved ? Verdict::same : Verdict::another;
}

void write_state(Image& image, const fs::path& path) {
  const std::string step = "write its state file " + path.string();
  const std::string_view cure = "choose another place with --state-file";
  // It gets its whole length first, so that no later write needs room or can be torn.
  std::error_code missing;
  if (fs::file_size(path, missing) != State::kLength)
    image.medium.require(service::write_durably(fs::weakly_canonical(path, missing), image.state.text()),
                         step, cure);
  image.state_file = UniqueFd(::open(path.c_str(), O_RDWR | O_DSYNC | O_CLOEXEC));
  image.state.self = label_of_file(path);
  const std::string text = image.state.text();
  image.medium.require(pwrite(image.state_file.get(), text.data(), text.size(), 0) == std::ssize(text), step,
                       cure);
}

}  // namespace

Image Image::open(const Options& options, const Log& warn) {
  Image image{Medium(options.path, options.read_only)};
  Medium& medium = image.medium;
  if (const std::string loop = medium.loop_device(); !loop.empty() && !options.force && !options.read_only)
    throw medium.failure(fmt::format("it is in use as {}; unmount and detach that, or add --force", loop));
  const std::uint64_t label = medium.label();
  // A device's name says least of all, and any device has a state file of its own.
  const std::string place =
      fmt::format("{} at {}", fs::absolute(options.path).lexically_normal().string(), options.address);
  if (const std::uint64_t expected = service::expected_at(place);
      expected != 0 && expected != label && !options.init)
    throw medium.failure(fmt::format("this is not the device that was served here before; {}", kAnotherDisk));

  const fs::path state_path = options.state_path.empty() ? state_path_of(medium, label, options.read_only)
                                                         : fs::path(options.state_path);
  std::optional<State> known = read_state(medium, state_path, options.read_only);
  const bool is_format_1 = known && known->identity == 0;
  const Verdict verdict = known && !is_format_1 ? judge(medium, label, *known, state_path) : Verdict::another;
  if (known && !is_format_1 && verdict == Verdict::another && !options.init)
    throw medium.failure(
        fmt::format("this is not the disk that {} belongs to; {}", state_path.string(), kAnotherDisk));
  // A guest may write anything to its own disk.
  if (verdict != Verdict::same && (!is_format_1 || known->writer == 0) && !options.force) {
    if (const std::string foreign = medium.foreign_contents(); !foreign.empty())
      throw medium.failure(foreign + ", or add --force", Error::Kind::configuration);
  }

  State& state = image.state =
      verdict == Verdict::another ? new_state(medium, label, options.read_only) : *known;
  if (is_format_1) {
    // Its guests know it by the name of its file, and have seen the device's own sectors.
    state = {.identity = state.identity,
             .writer = known->writer,
             .author = state.author,
             .attached = known->attached,
             .dirty = known->dirty,
             .sector_size = known->writer != 0 ? medium.block_size() : state.sector_size};
    fs::path(options.path).filename().string().copy(state.serial.data(), state.serial.size());
  } else if (verdict == Verdict::written) {
    warn(options.path +
         " has been written by something else, so guests that are still running on it are refused");
    state = {.identity = next_identity(medium, state.identity),
             .serial = state.serial,
             .author = service::random_id(),
             .sector_size = state.sector_size};
  } else if (verdict == Verdict::same && medium.size() > state.size) {
    warn(options.path + " has grown, so only a few sectors show whether something else has written it too");
  }
  if (options.sector_size != 0) state.sector_size = options.sector_size;
  image.state_path = state_path;
  state.disk = label;
  state.size = medium.size();
  // Witnesses must be on the disk, and not only in its cache.
  if (options.read_only || fsync(medium.descriptor()) == 0) medium.sample(state);
  if (!options.read_only) {
    state.modified = medium.modified();
    write_state(image, state_path);
  }
  if (medium.is_device() || options.init) service::expect_at(place, medium.is_device() ? label : 0, warn);
  if (medium.is_device() && !options.cached)
    medium.require(medium.set_direct(true), "use direct I/O", "add --cached");
  if (!medium.is_device() && service::in_memory(medium.descriptor()) && !options.read_only)
    warn(options.path + " is in memory, so no write survives a power cut; serve a file on a disk");
  return image;
}

bool Image::close() {
  if (medium.direct_block() != 0 && !medium.set_direct(false)) return false;
  // A device's witnesses are not watched while it is served.
  if (medium.look(std::nullopt) == Medium::Condition::gone ||
      (!medium.is_device() && medium.contradicts(state)))
    return true;
  if (fsync(medium.descriptor()) != 0) return false;
  medium.sample(state);
  state.dirty = false;
  state.modified = medium.modified();
  const std::string text = state.text();
  return pwrite(state_file.get(), text.data(), text.size(), 0) == std::ssize(text);
}

}  // namespace tagwire::volume
