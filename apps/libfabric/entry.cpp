// The one file that differs between the provider and its alias.
#include "apps/libfabric/fabric.hpp"

fi_provider& tagwire::fabric::provider() {
  static fi_provider own = make_provider(TAGWIRE_PROVIDER_NAME);
  return own;
}

extern "C" TAGWIRE_API fi_provider* fi_prov_ini() { return tagwire::fabric::start_provider(); }
