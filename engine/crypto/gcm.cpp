// Sets up the IPsec-mb library for this CPU, and calls its AES-GCM and CRC routines.
#include "engine/crypto/gcm.hpp"

#include <emmintrin.h>

// IPsec-mb aligns its structures only when this is defined.
#define LINUX
#include <intel-ipsec-mb.h>

namespace tagwire::crypto {
namespace {

// The direct GCM calls only read the manager's function table, so every thread can share one.
const IMB_MGR& manager() {
  static const IMB_MGR* const kManager = [] {
    if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul")) {
      throw Error(Error::Kind::system,
                  "this CPU has no AES-NI; in a virtual machine, pass the host's CPU through");
    }
    IMB_MGR* created = alloc_mb_mgr(0);
    if (created == nullptr) throw std::bad_alloc();
    init_mb_mgr_auto(created, nullptr);
    return created;
  }();
  return *kManager;
}

// Built in a register and stored whole. IPsec-mb loads all 16 bytes, which would stall on smaller stores.
__m128i nonce_for(std::uint64_t counter) {
  return _mm_slli_si128(_mm_cvtsi64_si128(static_cast<std::int64_t>(__builtin_bswap64(counter))), 4);
}

}  // namespace

std::uint32_t crc32(ConstBytes bytes) { return manager().crc32_ethernet_fcs(bytes.data(), bytes.size()); }

void Gcm::require_support() { manager(); }

Gcm::Gcm(const Secret& key, KeySize size)
    : encrypt_(size == KeySize::bits128 ? manager().gcm128_enc : manager().gcm256_enc),
      decrypt_(size == KeySize::bits128 ? manager().gcm128_dec : manager().gcm256_dec) {
  static_assert(sizeof(gcm_key_data) <= sizeof expanded_ && alignof(gcm_key_data) <= 64);
  const auto expand = size == KeySize::bits128 ? manager().gcm128_pre : manager().gcm256_pre;
  expand(key.bytes.data(), reinterpret_cast<gcm_key_data*>(expanded_.data()));
}

void Gcm::run(Cipher cipher, std::uint64_t counter, ConstBytes associated, ConstBytes text, std::byte* out,
              std::byte* tag) const {
  gcm_context_data context;
  const __m128i nonce = nonce_for(counter);
  cipher(reinterpret_cast<const gcm_key_data*>(expanded_.data()), &context,
         reinterpret_cast<std::uint8_t*>(out), raw(text), text.size(),
         reinterpret_cast<const std::uint8_t*>(&nonce), raw(associated), associated.size(),
         reinterpret_cast<std::uint8_t*>(tag), kTagSize);
}

void Gcm::seal(std::uint64_t counter, ConstBytes associated, ConstBytes text, std::byte* out) const {
  run(encrypt_, counter, associated, text, out, out + text.size());
}

[[gnu::noinline]] void Gcm::seal(std::uint64_t counter, ConstBytes associated, Bytes text_and_tag,
                                 const Insert& insert) const {
  constexpr std::size_t kBlock = 16;
  const IMB_MGR& calls = manager();
  const auto* const key = reinterpret_cast<const gcm_key_data*>(expanded_.data());
  const Bytes text = text_and_tag.first(text_and_tag.size() - kTagSize);
  gcm_context_data context;
  const auto encrypt = [&](ConstBytes from, std::size_t to) {
    if (!from.empty()) calls.gcm128_enc_update(key, &context, raw(text) + to, raw(from), from.size());
  };
  // A call that starts inside a block is slow, so the insert's first bytes fill up the block before it.
  const auto start = static_cast<std::size_t>(insert.place - text.data());
  const std::size_t copied = -start % kBlock;
  const std::size_t end = start + insert.source.size();
  std::memcpy(insert.place, insert.source.data(), kBlock);

  const __m128i nonce = nonce_for(counter);
  calls.gcm128_init(key, &context, reinterpret_cast<const std::uint8_t*>(&nonce), raw(associated),
                    associated.size());
  encrypt(text.first(start + copied), 0);
  encrypt(insert.source.subspan(copied), start + copied);
  encrypt(text.subspan(end), end);
  calls.gcm128_enc_finalize(key, &context, raw(text_and_tag.last(kTagSize)), kTagSize);
}

bool Gcm::open(std::uint64_t counter, ConstBytes associated, ConstBytes text_and_tag, std::byte* out) const {
  if (text_and_tag.size() < kTagSize) return false;
  __m128i computed;
  run(decrypt_, counter, associated, text_and_tag.first(text_and_tag.size() - kTagSize), out,
      reinterpret_cast<std::byte*>(&computed));
  // One instruction compares all the bytes, so the time says nothing about which differ.
  const __m128i given = _mm_loadu_si128(reinterpret_cast<const __m128i*>(text_and_tag.last(kTagSize).data()));
  return _mm_movemask_epi8(_mm_cmpeq_epi8(computed, given)) == 0xffff;
}

}  // namespace tagwire::crypto
