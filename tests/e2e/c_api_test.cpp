// What the C API does with wrong calls. The C++ tests reach its right ones through the wrappers.
#include <tagwire/tagwire.h>

#include <functional>

#include <gtest/gtest.h>

#include "tests/e2e/waiting.hpp"
#include "tests/scratch_folder.hpp"

namespace tagwire {
namespace {

// The parameter is the number of polling cores.
class CApi : public testing::TestWithParam<int> {
 protected:
  // A refusal's message gives the cause and then the cure.
  static void expect_refusal(tw_status status, tw_status expected = TW_INVALID_ARGUMENT) {
    EXPECT_EQ(status, expected) << tw_last_error();
    EXPECT_NE(std::string_view(tw_last_error()).find("; "), std::string_view::npos) << tw_last_error();
  }

  ScratchFolder folder;
  Node owner = Node::open({.link = "udp",
                           .address = "127.0.0.1",
                           .key_file = folder.key_file(),
                           .cores = std::vector(GetParam(), -1)});
  Endpoint wrapper =
      owner.endpoint({.max_operations = 64, .max_peers = 4, .unexpected_bytes = 1 << 20, .linger = 0s});
  tw_node* node = owner.native_handle();
  tw_endpoint* endpoint = wrapper.native_handle();
  tw_peer self{TW_ADDRESS_IPV4(wrapper.address().ip, wrapper.address().port), 0};
};
INSTANTIATE_TEST_SUITE_P(, CApi, testing::Values(0, 1));

TEST_P(CApi, ANullHandleOrPointerIsRefused) {
  const tw_work work{.size = sizeof work, .verb = TW_SEND, .peer = self};
  tw_endpoint* opened = nullptr;
  tw_memory* memory = nullptr;
  tw_node_info* info = nullptr;
  tw_counter* counters = nullptr;
  char* text = nullptr;
  tw_address address = 0;
  tw_path path{.size = sizeof path};
  tw_message message{.size = sizeof message};
  tw_completion done;
  PublicKey key;
  std::size_t count = 0;
  int descriptor = 0;
  for (const tw_status status : {tw_node_open(nullptr, nullptr),
                                 tw_node_get_info(nullptr, &info),
                                 tw_node_get_info(node, nullptr),
                                 tw_node_get_counters(nullptr, &counters),
                                 tw_node_get_counters(node, nullptr),
                                 tw_node_get_metrics(nullptr, &text),
                                 tw_node_get_metrics(node, nullptr),
                                 tw_memory_allocate(nullptr, 1, &memory),
                                 tw_memory_allocate(node, 1, nullptr),
                                 tw_memory_map_file(nullptr, "file", 1, &memory),
                                 tw_memory_map_file(node, nullptr, 1, &memory),
                                 tw_memory_adopt(nullptr, &key, 1, &memory),
                                 tw_endpoint_open(nullptr, nullptr, &opened),
                                 tw_endpoint_open(node, nullptr, nullptr),
                                 tw_endpoint_close(nullptr),
                                 tw_endpoint_get_address(nullptr, &address),
                                 tw_endpoint_get_address(endpoint, nullptr),
                                 tw_endpoint_get_counters(nullptr, &counters),
                                 tw_endpoint_get_counters(endpoint, nullptr),
                                 tw_endpoint_get_descriptor(nullptr, &descriptor),
                                 tw_endpoint_get_descriptor(endpoint, nullptr),
                                 tw_peer_get_path(nullptr, self, &path),
                                 tw_peer_get_path(endpoint, self, nullptr),
                                 tw_peer_get_key(nullptr, self, key.data()),
                                 tw_peer_get_key(endpoint, self, nullptr),
                                 tw_post(nullptr, &work, nullptr),
                                 tw_post(endpoint, nullptr, nullptr),
                                 tw_cancel(nullptr, 1),
                                 tw_flush(nullptr),
                                 tw_peek(nullptr, self, 0, 0, &message),
                                 tw_claim(endpoint, self, 0, 0, nullptr),
                                 tw_discard(nullptr, 1),
                                 tw_poll(nullptr, &done, sizeof done, 1, &count),
                                 tw_poll(endpoint, nullptr, sizeof done, 1, &count),
                                 tw_wait(endpoint, &done, sizeof done, 1, nullptr, 0),
                                 tw_prepare_wait(nullptr),
                                 tw_address_parse(nullptr, &address),
                                 tw_address_parse("127.0.0.1", nullptr),
                                 tw_address_format(self.address, nullptr, 64)}) {
    expect_refusal(status);
  }
  tw_node_free(nullptr);
  tw_endpoint_free(nullptr);
  tw_memory_free(nullptr);
  EXPECT_EQ(tw_memory_data(nullptr), nullptr);
}

TEST_P(CApi, AStructThatIsTooShortOrAbsurdlyLongIsRefused) {
  for (const std::uint32_t size : {0U, 8U, 23U, ~0U}) {
    const tw_node_options link{.size = size};
    const tw_endpoint_options options{.size = size};
    const tw_work work{.size = size, .verb = TW_SEND, .peer = self};
    tw_path path{.size = size};
    tw_message message{.size = size};
    tw_completion done;
    tw_node* other = nullptr;
    tw_endpoint* opened = nullptr;
    std::size_t count = 0;
    for (const tw_status status :
         {tw_node_open(&link, &other), tw_endpoint_open(node, &options, &opened),
          tw_post(endpoint, &work, nullptr), tw_peer_get_path(endpoint, self, &path),
          tw_peek(endpoint, self, 0, 0, &message), tw_poll(endpoint, &done, size, 1, &count)})
      expect_refusal(status);
  }
}

TEST_P(CApi, WorkWithOneWrongFieldIsRefusedAndHasNoCompletion) {
  std::array<std::uint64_t, 32> data{};
  const iovec segment{data.data(), 8};
  const tw_range range{0, 8};
  const auto sound = [&](std::uint32_t verb) {
    tw_work work{.size = sizeof work, .verb = verb, .peer = self};
    if (verb < TW_COMMIT) std::tie(work.buffer, work.length) = std::pair(data.data(), 8U);
    if (verb == TW_EXPOSE || verb == TW_OPEN_REGION) work.access = TW_ACCESS_READ;
    if (verb == TW_ATOMIC)
      std::tie(work.atomic_type, work.operands, work.operands_length) = std::tuple(TW_U64, data.data(), 8U);
    if (verb == TW_COMMIT) std::tie(work.ranges, work.range_count) = std::pair(&range, 1U);
    return work;
  };
  const auto as_list = [&](tw_work& work, const iovec* list, std::size_t count) {
    work.length = 0;
    work.list = list;
    work.list_count = count;
  };
  const std::vector<std::pair<tw_verb, std::function<void(tw_work&)>>> mistakes{
      {TW_SEND, [](tw_work& work) { work.verb = 0; }},
      {TW_SEND, [](tw_work& work) { work.verb = TW_FINISH + 1; }},
      {TW_SEND, [](tw_work& work) { work.verb = 256 + TW_SEND; }},
      {TW_SEND, [](tw_work& work) { work.flags = 1U << 31; }},
      {TW_SEND, [](tw_work& work) { work.flags = TW_WAIT; }},
      {TW_SEND, [](tw_work& work) { work.level = TW_LEVEL_PERSISTENT + 1; }},
      {TW_SEND, [](tw_work& work) { work.peer = {}; }},
      {TW_SEND, [](tw_work& work) { work.peer.address = TW_ANY_ADDRESS; }},
      {TW_SEND, [](tw_work& work) { work.peer.address |= std::uint64_t{1} << 48; }},
      {TW_SEND, [](tw_work& work) { work.buffer = nullptr; }},
      {TW_SEND, [&](tw_work& work) { as_list(work, nullptr, 1); }},
      {TW_SEND, [&](tw_work& work) { as_list(work, &segment, TW_MAX_SEGMENTS + 1); }},
      {TW_SEND, [](tw_work& work) { work.immediate = 1; }},
      {TW_SEND, [](tw_work& work) { work.offset = 1; }},
      {TW_SEND, [](tw_work& work) { work.access = TW_ACCESS_READ; }},
      {TW_EXPOSE, [](tw_work& work) { work.tag = 1; }},
      {TW_FINISH, [&](tw_work& work) { std::tie(work.buffer, work.length) = std::pair(data.data(), 8U); }},
      {TW_RECEIVE, [](tw_work& work) { work.min_free = 1; }},
      {TW_RECEIVE, [](tw_work& work) { work.level = TW_LEVEL_VISIBLE; }},
      {TW_RECEIVE_MANY, [&](tw_work& work) { as_list(work, &segment, 1); }},
      {TW_RECEIVE_MANY, [](tw_work& work) { work.min_free = 9; }},
      {TW_EXPOSE, [](tw_work& work) { work.access = 0; }},
      {TW_EXPOSE, [](tw_work& work) { work.access = 16 | TW_ACCESS_READ; }},
      {TW_EXPOSE, [](tw_work& work) { work.timeout_ns = -1; }},
      {TW_OPEN_REGION, [](tw_work& work) { work.access = TW_ACCESS_FINISH; }},
      {TW_WRITE, [](tw_work& work) { work.flags = TW_NOTICE; }},
      {TW_READ, [](tw_work& work) { work.flags = TW_REGION | TW_MORE; }},
      {TW_ATOMIC, [](tw_work& work) { work.atomic_op = TW_ATOMIC_MASKED_SWAP + 1; }},
      {TW_ATOMIC, [](tw_work& work) { work.atomic_type = 16 + TW_U64; }},
      {TW_ATOMIC, [](tw_work& work) { work.atomic_op = TW_ATOMIC_COMPARE_SWAP; }},
      {TW_ATOMIC, [](tw_work& work) { work.length = work.operands_length = TW_MAX_ATOMIC_BYTES + 8; }},
      {TW_ATOMIC, [](tw_work& work) { work.length = 16; }},
      {TW_COMMIT, [](tw_work& work) { work.ranges = nullptr; }},
      {TW_COMMIT, [](tw_work& work) { work.range_count = 0; }}};
  for (std::size_t index = 0; index < mistakes.size(); ++index) {
    SCOPED_TRACE(index);
    tw_work work = sound(mistakes[index].first);
    mistakes[index].second(work);
    expect_refusal(tw_post(endpoint, &work, nullptr));
  }
  Completion done;
  static_cast<void>(wrapper.path(Peer(wrapper.address())));
  EXPECT_EQ(wrapper.poll({&done, 1}), 0U);
  for (const auto& [verb, mistake] : mistakes) {
    const tw_work work = sound(verb);
    EXPECT_EQ(tw_post(endpoint, &work, nullptr), TW_OK)
        << "without its mistake, verb " << verb << " is taken";
  }
  wrapper.close();
}

TEST_P(CApi, WrongOptionsAreNamed) {
  tw_node* other = nullptr;
  const tw_node_options unknown{.size = sizeof unknown, .security = TW_SECURITY_NONE + 1};
  expect_refusal(tw_node_open(&unknown, &other));
  const tw_node_options link{.size = sizeof link, .link = "no\nlink", .security = TW_SECURITY_NONE};
  expect_refusal(tw_node_open(&link, &other), TW_BAD_CONFIGURATION);
  EXPECT_TRUE(std::string_view(tw_last_error()).starts_with("no\\x0alink")) << tw_last_error();
  for (const auto& [options, word] : std::vector<std::pair<tw_endpoint_options, std::string>>{
           {{.port = 65536}, "port"},
           {{.max_operations = TW_ZERO}, "max_operations"},
           {{.max_peers = (std::int64_t{1} << 32) + 1}, "max_peers"},
           {{.unexpected_bytes = -1}, "unexpected_bytes"},
           {{.linger_ns = -1}, "linger"},
           {{.core = 1}, "core"}}) {
    tw_endpoint_options sized = options;
    sized.size = sizeof sized;
    tw_endpoint* opened = endpoint;
    expect_refusal(tw_endpoint_open(node, &sized, &opened), TW_BAD_CONFIGURATION);
    EXPECT_NE(std::string_view(tw_last_error()).find(word), std::string_view::npos) << tw_last_error();
    EXPECT_EQ(opened, nullptr);
  }
}

TEST(CText, NeverOverrunsItsBufferOrCutsACharacter) {
  std::array<char, 8> out{};
  out.fill('!');
  EXPECT_EQ(tw_printable("a\xc3\xa9\x1bz", 5, out.data(), 7), 8U);
  EXPECT_EQ(std::string_view(out.data(), 8), std::string_view("a\xc3\xa9\0!!!!", 8));
  EXPECT_EQ(tw_address_format(TW_ADDRESS_IPV4(0x01020304, 5), out.data(), out.size()), TW_INVALID_ARGUMENT);
  EXPECT_STREQ(tw_status_name(-1), "unknown");
}

}  // namespace
}  // namespace tagwire
