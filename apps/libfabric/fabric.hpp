// The provider's fabric object (`fid_fabric`), and its start-up.
#pragma once

#include "apps/libfabric/fid.hpp"

namespace tagwire::fabric {

class Fabric : public fid_fabric {
 public:
  Fabric(std::uint32_t version, void* context);

  Users users;

 private:
  int open_domain(fi_info* info, fid_domain** out, void* context);
  int open_event_queue(fi_eq_attr* attributes, fid_eq** out, void* context);
  int try_wait(struct fid** handles, int count);
};

fi_provider make_provider(const char* name);
// What `fi_prov_ini` does.
fi_provider* start_provider();

}  // namespace tagwire::fabric
