"""Protects `data` packets: AES-128-GCM with a key for each epoch, or a CRC with no security."""
import hmac
import zlib

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from wire import HEADER_BYTES, TAG_BYTES, Header

EPOCH_SHIFT = 24
EPOCHS_AHEAD = 4


def hkdf(secret: bytes) -> tuple[bytes, bytes]:
    """Noise's HKDF, with empty input key material and two outputs."""
    key = hmac.digest(secret, b"", "sha256")
    first = hmac.digest(key, b"\x01", "sha256")
    return first, hmac.digest(key, first + b"\x02", "sha256")


def _nonce(header: Header) -> bytes:
    return header.number.to_bytes(12, "big")


class Cipher:
    """One direction of a secure session."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._keys: list[AESGCM] = []
        self._highest_epoch = 0

    def seal(self, header: Header, frames: bytes) -> bytes:
        key = self._key(header.number >> EPOCH_SHIFT)
        return header.encode() + key.encrypt(_nonce(header), frames, header.encode())

    def open(self, header: Header, packet: bytes) -> bytes | None:
        epoch = header.number >> EPOCH_SHIFT
        if not -1 <= epoch - self._highest_epoch <= EPOCHS_AHEAD:
            return None
        try:
            frames = self._key(epoch).decrypt(_nonce(header), packet[HEADER_BYTES:], packet[:HEADER_BYTES])
        except InvalidTag:
            return None
        self._highest_epoch = max(self._highest_epoch, epoch)
        return frames

    def _key(self, epoch: int) -> AESGCM:
        while len(self._keys) <= epoch:
            key, self._secret = hkdf(self._secret)
            self._keys.append(AESGCM(key[:16]))
        return self._keys[epoch]


class Checksum:
    """Stands in for the cipher when there is no security."""

    def seal(self, header: Header, frames: bytes) -> bytes:
        packet = header.encode() + frames
        return packet + zlib.crc32(packet).to_bytes(TAG_BYTES, "little")

    def open(self, header: Header, packet: bytes) -> bytes | None:
        frames = packet[HEADER_BYTES:-TAG_BYTES]
        return frames if self.seal(header, frames) == packet else None


Protection = Cipher | Checksum
