// Hands each request, completion and result of a disk to its volume.
#include "apps/volume/server/server.hpp"

#include <numeric>

namespace tagwire::volume {

Server::Server(Node& node, service::Members& members, const Log& log, const Log& warn)
    : jobs_(node, members, warn, [this](Fault fault) { refusals_.count(fault.problem); }),
      catalog_(jobs_, log, warn) {
  show_numbers();
}

void Server::show_numbers() {
  static constexpr auto kNumbers = [] {
    std::array<std::uint8_t, service::Members::kMost> all{};
    std::iota(all.begin(), all.end(), std::uint8_t{0});
    return all;
  }();
  std::vector<Endpoint>& all = jobs_.members.all;
  for (std::size_t member = 0; all.size() > 1 && member < all.size(); ++member) {
    if (numbers_[member]) all[member].cancel(numbers_[member]);
    numbers_[member] = all[member].open_region(std::span(&kNumbers[member], 1), {.key = kThreadKey});
  }
}

Server::~Server() {
  jobs_.members.close();
  jobs_.intake.clear();
  catalog_.set({});
  while (jobs_.free() < Jobs::kCount || !catalog_.settled()) {
    if (!turn([](const Completion&) {})) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool Server::turn(void (*on_news)(const Completion&)) {
  std::array<Completion, 64> batch;
  const std::size_t count = jobs_.members.poll(batch);
  jobs_.now = service::Clock::now();
  busy_ = count == batch.size();
  for (const Completion& done : std::span(batch).first(count)) {
    if (jobs_.intake.take(done)) continue;
    if (done.kind == Kind::daemon && done.status == Status::ok) show_numbers();
    done.kind == Kind::daemon ? on_news(done) : on_completion(done);
  }
  const auto may_start = [this](const Request& request) {
    Problem why{};
    const Export* const volume = catalog_.find(request, why);
    return volume == nullptr || volume->may_start(request);
  };
  jobs_.intake.start_jobs(may_start, std::bind_front(&Server::start, this));
  // A read from the page cache has ended by the time that this returns.
  jobs_.disk.submit();
  for (DiskIo* io = nullptr; (io = jobs_.disk.next_ended()) != nullptr; busy_ = true)
    touch(*static_cast<Export*>(io->owner)).on_ended(*io);
  for (Export* volume : touched_) volume->advance();
  touched_.clear();
  jobs_.disk.submit();
  catalog_.tend();
  return busy_;
}

Export& Server::touch(Export& volume) {
  if (touched_.empty() || touched_.back() != &volume) touched_.push_back(&volume);
  return volume;
}

// The pings of idle clients must not keep the thread spinning.
void Server::start(Intake::Client& client, const Request& request) {
  busy_ |= request.verb != Verb::ping;
  Problem why{};
  Export* const volume = request.verb != Verb::list ? catalog_.find(request, why) : nullptr;
  Job& job = jobs_.take(client, request, volume);
  if (volume != nullptr) return touch(*volume).begin(job);
  if (request.verb == Verb::list) return list(job);
  jobs_.intake.refuse(client.peer, request.target, {why});
  jobs_.release(job);
}

void Server::on_completion(const Completion& done) {
  if (done.context == 0) return;
  Job& job = jobs_.all[done.context - 1];
  busy_ |= job.request.verb != Verb::ping;
  job.volume != nullptr ? touch(*job.volume).on_completion(job, done.status) : jobs_.release(job);
}

void Server::list(Job& job) {
  std::size_t length = 0;
  bool refused = false;
  catalog_.for_each([&](const std::string& name, Export* volume) {
    if (volume == nullptr) return;
    if (!volume->guard->rights_of(job.client->peer).read) {
      refused = true;
      return;
    }
    Listing listing = volume->listing();
    set_text(listing.name, name);
    std::memcpy(&job.buffer[length], &listing, sizeof listing);
    length += sizeof listing;
  });
  if (refused && length == 0) {
    jobs_.intake.refuse(job.client->peer, job.request.target, {Problem::forbidden});
  } else if (jobs_.send(job, length)) {
    return;
  }
  jobs_.release(job);
}

Statistics::ByVolume Server::statistics() const {
  Statistics::ByVolume all{{"", refusals_}};
  catalog_.for_each([&](const std::string& name, const Export* volume) {
    all.emplace_back(name, volume != nullptr ? volume->statistics() : Statistics());
  });
  return all;
}

}  // namespace tagwire::volume
