// The bring-up commands. Each returns the exit status, or throws `Error`.
#pragma once

#include <tagwire/tagwire.hpp>

namespace tagwire::tool {

struct PingOptions {
  NodeOptions node;
  std::string address;
  std::uint32_t count = 5;
  double interval = 0.2;
  std::uint32_t size = 0;
  bool json = false;
};
int run_ping(const PingOptions& options);

struct CheckOptions {
  NodeOptions node;
  std::string address;
  std::string config;
  bool json = false;
};
int run_check(const CheckOptions& options);

struct ShellOptions {
  NodeOptions node;
  std::string file;
  std::uint16_t port = 0;
  bool json = false;
};
int run_shell(const ShellOptions& options);

struct TopOptions {
  NodeOptions node;
  double interval = 1;
  std::uint32_t count = 0;  // 0 for no end
  bool json = false;
};
int run_top(const TopOptions& options);

struct CaptureOptions {
  NodeOptions node;
  std::string path = "tagwire.pcapng";
  double seconds = 10;
  std::uint64_t count = ~std::uint64_t{0};
  std::uint64_t max_bytes = 64 << 20;
  std::uint16_t snap = 9000;
  std::uint16_t port = 0;
  bool decrypt = false;
  bool json = false;
};
int run_capture(const CaptureOptions& options);

}  // namespace tagwire::tool
