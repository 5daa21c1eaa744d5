// Tests the Noise handshake against the output of an independent implementation, and the sealing of packets.
#include <sys/mman.h>

#include <set>

#include <gtest/gtest.h>
#include <sodium.h>

#include "engine/crypto/noise.hpp"
#include "engine/crypto/packet_key.hpp"
#include "tests/patterns.hpp"

namespace tagwire::crypto {
namespace {

Secret filled(std::uint8_t value) {
  Secret secret;
  secret.bytes.fill(value);
  return secret;
}

std::string hex(ConstBytes bytes) {
  std::string text((2 * bytes.size()) + 1, '\0');
  return sodium_bin2hex(text.data(), text.size(), raw(bytes), bytes.size());
}

// The expected bytes are what Python's dissononce and cryptography packages make of the same keys.
TEST(Noise, AgreesWithAnIndependentImplementation) {
  const auto prologue = std::as_bytes(std::span("prologue", 8));
  const auto payload = std::as_bytes(std::span("hi", 2));
  Noise initiator(prologue, filled(9));
  Noise responder(prologue, filled(9));
  Data first(Noise::kFirstOverhead + 2);
  Data second(Noise::kSecondOverhead + 2);
  Data third(Noise::kThirdOverhead + 2);

  initiator.write_first(KeyPair::from(filled(1)), payload, first);
  Data copy = first;
  EXPECT_FALSE(Noise(prologue, filled(8)).read_first(copy)) << "another cluster key";
  ASSERT_TRUE(responder.read_first(first));
  ASSERT_TRUE(responder.write_second(KeyPair::from(filled(2)), KeyPair::from(filled(4)), payload, second));
  for (std::size_t at = 0; at < second.size(); ++at) {
    copy = second;
    copy[at] ^= std::byte{1};
    EXPECT_FALSE(initiator.read_second(copy)) << at;
  }
  ASSERT_TRUE(initiator.read_second(second)) << "forgeries leave the handshake as it was";
  ASSERT_TRUE(initiator.write_third(KeyPair::from(filled(3)), payload, third));
  EXPECT_EQ(hex(third),
            "0aa0b4c5289c23f32d886f278dd1256a88333c61aed0a03d929afd7c05c126c8e7"
            "01b4cf81695d780a8cbaa77acceb4ae614a88c6d6d0d45261fbdba46ca7577dedb");
  ASSERT_TRUE(responder.read_third(third));
  EXPECT_EQ(responder.remote_identity(), KeyPair::from(filled(3)).public_key);

  Data packet(wire::kHeaderSize + 4 + wire::kAuthTagSize);
  KeyChain::Pool keys(1);
  KeyChain(initiator.split().initiator, Security::gcm, keys).key_for(258).seal(258, packet);
  EXPECT_EQ(hex(std::span(packet).subspan(wire::kHeaderSize)), "8daecee57b230bab7526c595112e870385567880");
  copy = packet;
  EXPECT_FALSE(KeyChain(responder.split().responder, Security::gcm, keys).open(258, copy))
      << "each direction has its own key";
  EXPECT_TRUE(KeyChain(responder.split().initiator, Security::gcm, keys).open(258, packet));
}

// The source lies against a page that cannot be read, at one end and then at the other.
TEST(PacketKey, AnInsertIsSealedAsItsCopyWouldBe) {
  constexpr std::size_t kPage = 4096;
  auto* const pages =
      static_cast<std::byte*>(mmap(nullptr, 3 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const Bytes page(pages + kPage, kPage);
  ASSERT_EQ(mprotect(page.data(), kPage, PROT_READ | PROT_WRITE), 0);
  std::ranges::copy(pattern(kPage, 2), page.begin());
  ASSERT_EQ(mprotect(page.data(), kPage, PROT_READ), 0);

  const auto check = [](const PacketKey& key, std::size_t before, ConstBytes source, std::size_t after) {
    Data packet = pattern(wire::kHeaderSize + before + source.size() + after + wire::kAuthTagSize);
    Data expected = packet;
    std::ranges::copy(source, &expected[wire::kHeaderSize + before]);
    key.seal(before, expected);
    key.seal(before, packet, {&packet[wire::kHeaderSize + before], source});
    return same(packet, expected);
  };
  for (const Security security : {Security::gcm, Security::none}) {
    const PacketKey key(filled(5), security);
    for (std::size_t before = 0; before < 34; ++before) {
      for (std::size_t size = Insert::kShortest; size < Insert::kShortest + 290; ++size) {
        const std::size_t after = size * 7 % 40;
        ASSERT_TRUE(check(key, before, page.first(size), after) && check(key, before, page.last(size), after))
            << before << ' ' << size << ' ' << after;
      }
    }
  }
  munmap(pages, 3 * kPage);
}

TEST(Permutation, GivesEachNumberOnceAndDependsOnItsKey) {
  constexpr std::uint64_t kNumbers = 1 << 14;
  std::set<std::uint64_t> seen;
  int alike = 0;
  for (std::uint64_t number = 0; number < kNumbers; ++number) {
    seen.insert(permute(filled(1), 7, number));
    alike += permute(filled(1), 7, number) == permute(filled(2), 7, number) ? 1 : 0;
  }
  EXPECT_EQ(std::pair(seen.size(), *seen.rbegin()), std::pair(kNumbers, kNumbers - 1));
  EXPECT_LT(alike, 10);
}

}  // namespace
}  // namespace tagwire::crypto
