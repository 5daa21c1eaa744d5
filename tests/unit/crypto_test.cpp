// Tests the Noise handshake against the output of an independent implementation.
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
  KeyChain(initiator.split().initiator, Security::gcm, keys).seal(258, packet);
  EXPECT_EQ(hex(std::span(packet).subspan(wire::kHeaderSize)), "8daecee57b230bab7526c595112e870385567880");
  copy = packet;
  EXPECT_FALSE(KeyChain(responder.split().responder, Security::gcm, keys).open(258, copy))
      << "each direction has its own key";
  EXPECT_TRUE(KeyChain(responder.split().initiator, Security::gcm, keys).open(258, packet));
}

}  // namespace
}  // namespace tagwire::crypto
