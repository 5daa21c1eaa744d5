// The `tagwire store` commands. Each returns the exit status, or throws `Error`.
#pragma once

#include <vector>

#include "apps/tool/calls.hpp"
#include "apps/tool/rights_lists.hpp"

namespace tagwire::tool {

struct StoreOptions {
  NodeOptions node;
  std::string listen;
  std::uint32_t threads = 1;
  RightsFiles rights;
  std::vector<std::string> connect;
  std::string path;  // the folder to serve, or the local file or folder
  std::string name;  // or the prefix
  std::optional<double> timeout;
  std::string version;
  std::vector<std::string> exclude;
  bool init = false;
  bool one_file_system = false;
  bool remove_others = false;
  bool dry_run = false;
  bool one_level = false;
  bool with_dates = false;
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
