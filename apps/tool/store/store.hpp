// The `tagwire store` commands. Each returns the exit status, or throws `Error`.
#pragma once

#include <vector>

#include "apps/tool/calls.hpp"

namespace tagwire::tool {

struct StoreOptions {
  NodeOptions node;
  std::string listen;
  std::vector<std::string> connect;
  std::string path;  // the folder to serve, or the local file or folder
  std::string name;  // or the prefix
  double timeout = 300;
  bool recursive = false;
  bool repair = false;
  bool json = false;
};

int run_store_serve(const StoreOptions& options);

// On one object.
int run_store_put(const StoreOptions& options);
int run_store_get(const StoreOptions& options);
int run_store_rm(const StoreOptions& options);

// On all that is within a prefix.
int run_store_put_tree(const StoreOptions& options);
int run_store_get_tree(const StoreOptions& options);
int run_store_rm_tree(const StoreOptions& options);
int run_store_ls(const StoreOptions& options);
int run_store_verify(const StoreOptions& options);

}  // namespace tagwire::tool
