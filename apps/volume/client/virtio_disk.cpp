// Reads and checks a guest's virtio-blk requests, and turns them into a volume's commands.
#include "apps/volume/client/virtio_disk.hpp"

#include <linux/virtio_blk.h>

#include <numeric>

#include <fmt/format.h>

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;
using pmd_glue::feature_bit;
using Pieces = std::span<std::span<std::byte>>;

// A guest that is running connects within a second, as its `reconnect` says. Until then nobody is fenced, in
// case it has had another volume.
constexpr auto kReconnectTimeout = 3s;

constexpr std::uint64_t kSector = 512;
constexpr std::uint32_t kMaxZeroingSectors = FrontEnd::kMaxZeroing / kSector;

std::uint64_t size_of(Pieces pieces) {
  return std::transform_reduce(pieces.begin(), pieces.end(), std::uint64_t{0}, std::plus(),
                               std::ranges::size);
}

// Takes up to `most` bytes off the first piece.
std::span<std::byte> cut(Pieces& pieces, std::size_t most) {
  const std::span<std::byte> start = pieces[0].first(std::min(most, pieces[0].size()));
  pieces[0] = pieces[0].subspan(start.size());
  if (pieces[0].empty()) pieces = pieces.subspan(1);
  return start;
}

// Copies a struct off the front, however the guest has divided it. False if it is not all there.
template <class Struct>
bool take(Pieces& pieces, Struct& value) {
  for (auto rest = std::as_writable_bytes(std::span(&value, 1)).subspan(0); !rest.empty();) {
    if (pieces.empty()) return false;
    const std::span<std::byte> piece = cut(pieces, rest.size());
    std::ranges::copy(piece, rest.begin());
    rest = rest.subspan(piece.size());
  }
  return true;
}

std::vector<std::byte> config_of(const Description& volume) {
  virtio_blk_config config{};
  config.capacity = volume.size / kSector;
  config.seg_max = kMaxSegments;
  config.blk_size = volume.block_size;
  config.physical_block_exp = static_cast<std::uint8_t>(
      std::countr_zero(std::max(volume.physical_block_size / volume.block_size, 1U)));
  config.num_queues = 1;  // QEMU puts its own number here
  config.max_discard_sectors = config.max_write_zeroes_sectors = kMaxZeroingSectors;
  config.max_discard_seg = config.max_write_zeroes_seg = 1;
  config.discard_sector_alignment = 4096 / kSector;
  config.write_zeroes_may_unmap = 1;
  const auto bytes = std::as_bytes(std::span(&config, 1));
  return {bytes.begin(), bytes.end()};
}

}  // namespace

VirtioDisk::VirtioDisk(Node& node, pmd_glue::VhostDevice& vhost, Client& client, Log log)
    : FrontEnd(client, std::move(log)),
      node_(node),
      vhost_(vhost),
      claim_by_(service::Clock::now() + kReconnectTimeout),
      size_(client.description().size) {
  for (GuestRequest& request : requests_) free_.push_back(&request);
  const std::uint64_t changes = feature_bit(VIRTIO_BLK_F_DISCARD) | feature_bit(VIRTIO_BLK_F_WRITE_ZEROES);
  vhost.present({.features = feature_bit(VIRTIO_BLK_F_SEG_MAX) | feature_bit(VIRTIO_BLK_F_BLK_SIZE) |
                             feature_bit(VIRTIO_BLK_F_TOPOLOGY) | feature_bit(VIRTIO_BLK_F_MQ) |
                             feature_bit(VIRTIO_BLK_F_FLUSH) |
                             (client.read_only() ? feature_bit(VIRTIO_BLK_F_RO) : changes),
                 .config = config_of(client.description()),
                 .on_memory = [this](auto regions) { share(regions); },
                 .on_connection = [this](auto event) { on_connection(event); }});
}

void VirtioDisk::on_connection(pmd_glue::VhostDevice::Event event) {
  using pmd_glue::VhostDevice;
  if (event != VhostDevice::Event::gave_up)
    return log(event == VhostDevice::Event::came ? "QEMU has connected" : "QEMU has gone");
  log(fmt::format(
      "QEMU has gone without starting the disk. It cannot have over {} queues, or over {} regions of memory. "
      "With more vCPUs, add num-queues=16 to the device. With more DIMMs or NUMA nodes, give QEMU a device "
      "from --ublk",
      VhostDevice::kMaxQueues, VhostDevice::kMaxRegions));
}

void VirtioDisk::sleep(service::Waiter& waiter, bool stopping, int other) {
  vhost_.clear_wake();
  const bool idle = free_.size() == requests_.size();
  const bool can_take = !stopping && guest_ == Guest::admitted && !vhost_.front_end_waits() &&
                        client().open_commands() < Client::kDepth;
  if (!(ask_for_kicks(true) && can_take) && !(idle && vhost_.front_end_waits()))
    waiter.sleep(vhost_.descriptor(), other);
  ask_for_kicks(false);
}

// QEMU reads the size when it starts, and not when it connects again. It is told only when it has been quiet
// for a moment, since it ignores that while it starts the device.
void VirtioDisk::follow_size() {
  if (std::exchange(size_, client().description().size) != size_)
    vhost_.set_config(config_of(client().description()));
  if (!vhost_.has_unread_config() || service::Clock::now() < tell_at_) return;
  tell_at_ = service::Clock::now() + 1s;
  vhost_.announce_config();
}

bool VirtioDisk::ask_for_kicks(bool wanted) {
  bool any_request = false;
  for (pmd_glue::Virtqueue& queue : vhost_.queues()) any_request |= queue.ask_for_kicks(wanted);
  return any_request;
}

bool VirtioDisk::turn(bool stopping) {
  submit_remainder();
  const bool front_end_waits = vhost_.front_end_waits();
  const bool draining = stopping || front_end_waits;
  if (guest_ != Guest::admitted) admit_guest();
  bool worked = !draining && (guest_ == Guest::admitted || is_overdue()) && take_requests();
  // QEMU must be able to pause, reset or quit. Requests that time out are repeated when their queue next
  // starts.
  if (draining) hurry();
  if (guest_ == Guest::admitted && !draining) follow_size();
  worked |= client().turn();
  if (guest_ == Guest::admitted && client().past() != noted_) keep_note();
  for (const Result& result : client().results()) {
    GuestRequest& request = requests_[result.context];
    if (result.fault.problem == Problem::timed_out && draining) {
      request.left_open = true;
    } else if (result.fault) {
      request.status = refuse(explain(result.fault));
    }
    end_command(request);
  }
  for (pmd_glue::Virtqueue& queue : vhost_.queues()) queue.interrupt();
  if (!front_end_waits || free_.size() < requests_.size()) return worked;
  end_hurry();
  vhost_.serve_front_end();
  client().set_resting(vhost_.is_stopped());
  tell_at_ = service::Clock::now() + 200ms;
  if (guest_ == Guest::admitted) guest_ = Guest::unknown;
  return true;
}

// The front end's note has the guest's past. It is looked at again after each of the front end's messages,
// since any of them may have brought another guest.
void VirtioDisk::admit_guest() {
  if (client().is_claiming() || !client().refusal().empty()) return;
  if (vhost_.queues().empty()) {
    // A guest that is paused shows its note only when it goes on.
    if (vhost_.has_front_end() || client().read_only() || client().is_writer() ||
        client().role() == Client::Role::heir || service::Clock::now() < claim_by_)
      return;
    return client().claim({});
  }
  const pmd_glue::VhostDevice::Note note = vhost_.note();
  const auto past = std::bit_cast<Client::Past>(note);
  const bool is_claimed = guest_ == Guest::claiming && note == claimed_for_;
  if (!is_claimed && (past.writer == 0 || past.writer != client().past().writer)) {
    guest_ = Guest::claiming;
    claimed_for_ = note;
    admit_by_ = service::Clock::now() + client().timeout();
    return client().claim(past);
  }
  if (past.volume == 0) vhost_.set_note({client().past().volume});
  keep_note();
  guest_ = Guest::admitted;
}

// The note must be up to date before the guest hears that a write has ended.
void VirtioDisk::keep_note() {
  noted_ = client().past();
  if (client().is_writer() && !client().fenced())
    vhost_.set_note(std::bit_cast<pmd_glue::VhostDevice::Note>(noted_));
}

// Whether requests have waited for a claim for the whole time-out.
bool VirtioDisk::is_overdue() {
  if (guest_ != Guest::claiming) return false;
  const auto now = service::Clock::now();
  const bool any_request = ask_for_kicks(false);
  const bool overdue = any_request && now >= admit_by_;
  if (overdue || !any_request) admit_by_ = now + client().timeout();
  return overdue;
}

// The queues take turns. Requests that are refused take no command, so the count is bounded here too.
bool VirtioDisk::take_requests() {
  const std::span queues = vhost_.queues();
  std::size_t taken = 0;
  for (std::size_t empty = 0; empty < queues.size() && taken < Client::kDepth &&
                              client().open_commands() < Client::kDepth && remainder_.request == nullptr;) {
    pmd_glue::Virtqueue& queue = queues[next_queue_++ % queues.size()];
    const bool was_broken = queue.broken();
    if (queue.take(chain_)) {
      begin(queue);
      ++taken;
      empty = 0;
    } else {
      if (queue.broken() && !was_broken) log("the guest has corrupted a queue; it must reset the device");
      ++empty;
    }
  }
  return taken > 0;
}

void VirtioDisk::begin(pmd_glue::Virtqueue& queue) {
  GuestRequest& request = *free_.back();
  free_.pop_back();
  request = {.queue = &queue, .head = chain_.head, .commands = 1};
  if (!chain_.writable.empty()) {
    std::span<std::byte>& last = chain_.writable.back();
    request.status_byte = &last.back();
    request.bytes_written = 1;
    last = last.first(last.size() - 1);
    if (last.empty()) chain_.writable.pop_back();
  }
  request.status = interpret(request);
  remainder_.request == &request ? submit_remainder() : end_command(request);
}

// Returns the request's status so far.
std::uint8_t VirtioDisk::interpret(GuestRequest& request) {
  Pieces from_guest(chain_.readable);
  Pieces to_guest(chain_.writable);
  virtio_blk_outhdr header{};
  if (!chain_.valid || request.status_byte == nullptr || !take(from_guest, header))
    return refuse("its descriptors are not valid; check the guest's driver");
  if (guest_ != Guest::admitted) return refuse(explain({Problem::timed_out}));
  const auto wrong_way = [this] { return refuse("its buffers go the wrong way; check the guest's driver"); };
  switch (header.type) {
    case VIRTIO_BLK_T_IN:
      return from_guest.empty() ? begin_transfer(request, Verb::read, header.sector, to_guest) : wrong_way();
    case VIRTIO_BLK_T_OUT:
      return to_guest.empty() ? begin_transfer(request, Verb::write, header.sector, from_guest) : wrong_way();
    case VIRTIO_BLK_T_DISCARD: return begin_zeroing(request, Verb::discard, from_guest);
    case VIRTIO_BLK_T_WRITE_ZEROES: return begin_zeroing(request, Verb::write_zeroes, from_guest);
    case VIRTIO_BLK_T_FLUSH:
      if (!client().read_only()) submit(request, {.verb = Verb::flush});
      return VIRTIO_BLK_S_OK;
    case VIRTIO_BLK_T_GET_ID:
      for (auto name = std::as_bytes(std::span(client().description().serial)).first(VIRTIO_BLK_ID_BYTES);
           !name.empty() && !to_guest.empty();) {
        const std::span<std::byte> piece = cut(to_guest, name.size());
        std::ranges::copy(name.first(piece.size()), piece.begin());
        name = name.subspan(piece.size());
        request.bytes_written += static_cast<std::uint32_t>(piece.size());
      }
      return VIRTIO_BLK_S_OK;
    default: return VIRTIO_BLK_S_UNSUPP;
  }
}

// All of a request is checked before any of it is sent.
std::uint8_t VirtioDisk::check(Verb verb, std::uint64_t sector, std::uint64_t length) {
  const std::uint64_t sectors = client().description().size / kSector;
  if (length % kSector != 0 || length >= UINT32_MAX)
    return refuse("its length is not whole sectors below 4 GiB; check the guest's driver");
  if (sector > sectors || length / kSector > sectors - sector)
    return refuse(explain({Problem::out_of_range}));
  return changes_data(verb) && client().read_only() ? refuse(explain({Problem::read_only})) : VIRTIO_BLK_S_OK;
}

std::uint8_t VirtioDisk::begin_transfer(GuestRequest& request, Verb verb, std::uint64_t sector, Pieces data) {
  const std::uint64_t length = size_of(data);
  const std::uint8_t status = check(verb, sector, length);
  if (status != VIRTIO_BLK_S_OK) return status;
  if (verb == Verb::read) request.bytes_written += static_cast<std::uint32_t>(length);
  remainder_ = {&request, verb, sector * kSector, data};
  return status;
}

std::uint8_t VirtioDisk::begin_zeroing(GuestRequest& request, Verb verb, Pieces data) {
  virtio_blk_discard_write_zeroes range{};
  if (!take(data, range) || !data.empty() || range.num_sectors > kMaxZeroingSectors)
    return refuse("it must have one range of up to 256 MiB; check the guest's driver");
  if ((range.flags & ~(verb == Verb::write_zeroes ? VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP : 0)) != 0)
    return VIRTIO_BLK_S_UNSUPP;
  const auto length = static_cast<std::uint32_t>(range.num_sectors * kSector);
  const std::uint8_t status = check(verb, range.sector, length);
  if (status == VIRTIO_BLK_S_OK && length > 0) {
    submit(request, {.verb = verb,
                     .flags = range.flags != 0 ? Request::kUnmap : std::uint8_t{0},
                     .offset = range.sector * kSector,
                     .length = length});
  }
  return status;
}

// A driver that has not accepted the flush feature, such as a firmware's, expects each change to be durable.
void VirtioDisk::submit(GuestRequest& request, Command command) {
  if (changes_data(command.verb) && (vhost_.features() & feature_bit(VIRTIO_BLK_F_FLUSH)) == 0)
    command.flags |= Request::kDurable;
  command.context = &request - requests_.data();
  ++request.commands;
  client().submit(command);
}

void VirtioDisk::submit_remainder() {
  if (remainder_.request == nullptr) return;
  GuestRequest& request = *remainder_.request;
  while (!remainder_.data.empty() && request.status == VIRTIO_BLK_S_OK && !request.left_open) {
    if (client().open_commands() == Client::kDepth) return;
    std::array<std::span<std::byte>, kMaxSegments> pieces;
    std::size_t count = 0;
    std::uint32_t length = 0;
    for (; count < pieces.size() && length < kMaxTransfer && !remainder_.data.empty(); ++count) {
      pieces[count] = cut(remainder_.data, kMaxTransfer - length);
      length += static_cast<std::uint32_t>(pieces[count].size());
    }
    submit(request, {.verb = remainder_.verb,
                     .offset = remainder_.offset,
                     .length = length,
                     .data = std::span(pieces).first(count)});
    remainder_.offset += length;
  }
  remainder_ = {};
  end_command(request);
}

void VirtioDisk::end_command(GuestRequest& request) {
  if (--request.commands > 0) return;
  free_.push_back(&request);
  if (request.left_open) return request.queue->leave_open(request.head);
  if (request.status_byte != nullptr) *request.status_byte = std::byte{request.status};
  request.queue->complete(request.head, request.bytes_written);
}

std::uint8_t VirtioDisk::refuse(std::string_view reason) {
  complain("the guest", reason);
  return VIRTIO_BLK_S_IOERR;
}

void VirtioDisk::share(std::span<const pmd_glue::GuestRegion> regions) {
  guest_memory_.clear();
  if (node_.info().daemon_link.empty()) return;
  try {
    for (const pmd_glue::GuestRegion& region : regions)
      guest_memory_.push_back(node_.share(region.bytes, region.file, region.file_offset));
  } catch (const Error& error) {
    log(
        fmt::format("the guest's data is copied, because the daemon cannot reach its memory. Use QEMU's "
                    "memory-backend-memfd. The cause: {}",
                    error.what()));
  }
}

}  // namespace tagwire::volume
