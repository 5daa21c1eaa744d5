// The `tagwire store` commands. Each returns the exit status, or throws `Error`.
#pragma once

#include <vector>

#include "apps/tool/calls.hpp"

namespace tagwire::tool {

struct StoreOptions {
  NodeOptions node;
  std::string listen;
  std::vector<std::string> connect;
  std::string path;  // the folder to serve, or the local file
  std::string name;
  bool json = false;
};

int run_store_serve(const StoreOptions& options);
int run_store_put(const StoreOptions& options);
int run_store_get(const StoreOptions& options);
int run_store_ls(const StoreOptions& options);
int run_store_rm(const StoreOptions& options);

}  // namespace tagwire::tool
