"""One run of Noise_XXpsk0_25519_AESGCM_SHA256, in either role."""
import copy

from dissononce.cipher.aesgcm import AESGCMCipher
from dissononce.dh.x25519.private import PrivateKey
from dissononce.dh.x25519.x25519 import X25519DH
from dissononce.exceptions.decrypt import DecryptFailedException
from dissononce.hash.sha256 import SHA256Hash
from dissononce.processing.handshakepatterns.interactive.XX import XXHandshakePattern
from dissononce.processing.impl.cipherstate import CipherState
from dissononce.processing.impl.handshakestate import HandshakeState
from dissononce.processing.impl.symmetricstate import SymmetricState
from dissononce.processing.modifiers.psk import PSKPatternModifier

from keys import Checksum, Cipher, Protection
from wire import HEADER_BYTES, PARAMETERS, TAG_BYTES, Header, Packet, Parameters

MIN_INITIATE_BYTES = 192
KEY_BYTES = 32


class Handshake:
    """`initiate` is the header of the first packet. A cluster key of None means no security."""

    def __init__(self, initiator: bool, initiate: Header, cluster_key: bytes | None, static_key: bytes,
                 ours: Parameters) -> None:
        self.initiator = initiator
        self.initiate = initiate
        self.ours = ours
        self.theirs = Parameters()
        self.packet = b""  # the last one written, which is repeated as it is
        self._secure = cluster_key is not None
        self._secrets: list[bytes] = []
        curve = X25519DH()
        self._noise = HandshakeState(SymmetricState(CipherState(AESGCMCipher()), SHA256Hash()), curve)
        self._noise.initialize(PSKPatternModifier(0).modify(XXHandshakePattern()), initiator,
                               initiate.encode(), s=curve.generate_keypair(PrivateKey(static_key)),
                               psks=[cluster_key or bytes(KEY_BYTES)])

    @property
    def finished(self) -> bool:
        return bool(self._secrets)

    def write(self, kind: Packet) -> None:
        if kind == Packet.INITIATE:
            header, payload = self.initiate, bytes(MIN_INITIATE_BYTES - HEADER_BYTES - KEY_BYTES - TAG_BYTES)
        else:
            session = self.theirs.session if self.initiator else self.initiate.session
            header, payload = Header(kind, 0, session), PARAMETERS.pack(*self.ours)
        message = bytearray()
        self._keep_secrets(self._noise.write_message(payload, message))
        self.packet = header.encode() + message

    def read(self, packet: bytes) -> bool:
        """False if the packet is not authentic, which leaves the handshake as it was."""
        noise, payload = copy.deepcopy(self._noise), bytearray()
        try:
            split = noise.read_message(packet[HEADER_BYTES:], payload)
        except (DecryptFailedException, ValueError):
            return False
        if packet[0] != Packet.INITIATE:
            if len(payload) < PARAMETERS.size:
                return False
            self.theirs = Parameters(*PARAMETERS.unpack_from(payload))
        self._noise = noise
        self._keep_secrets(split)
        return True

    def outranks_peer(self) -> bool:
        ours: tuple[int, bytes] = self.ours.incarnation, self._noise.s.public.data
        return ours > (self.theirs.incarnation, self._noise.rs.data)

    def protection(self) -> tuple[Protection, Protection]:
        """For sending, and for receiving."""
        if not self._secure:
            return Checksum(), Checksum()
        first, second = map(Cipher, self._secrets)
        return (first, second) if self.initiator else (second, first)

    def _keep_secrets(self, split: tuple[CipherState, CipherState] | None) -> None:
        # dissononce has no accessor for the keys that `Split` gives.
        self._secrets = [state._key for state in split or ()]
