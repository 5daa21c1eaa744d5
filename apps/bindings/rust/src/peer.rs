//! Addresses, peers and their keys.
use crate::error::{c_string, check, string};
use crate::{sys, Error};
use std::{fmt, str::FromStr};

/// The port of an address that names none.
pub const DEFAULT_PORT: u16 = sys::TW_DEFAULT_PORT as u16;

/// Whoever is at an address. One from a completion has an identity too, and means that run of that endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Peer {
    address: sys::tw_address,
    identity: u64,
}

impl Peer {
    /// Opens a receive, a target or a region to every peer.
    pub const ANY: Peer = Peer::at(sys::TW_ANY_ADDRESS);

    pub(crate) const fn at(address: sys::tw_address) -> Self {
        Self { address, identity: 0 }
    }
}

impl From<sys::tw_peer> for Peer {
    fn from(peer: sys::tw_peer) -> Self {
        Self { address: peer.address, identity: peer.identity }
    }
}

impl From<Peer> for sys::tw_peer {
    fn from(peer: Peer) -> Self {
        Self { address: peer.address, identity: peer.identity }
    }
}

/// Reads `[KEY@]HOST[:PORT]`. It may block to resolve a name.
impl FromStr for Peer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (text, mut address) = (c_string(text)?, 0);
        // SAFETY: both outlive the call.
        check(unsafe { sys::tw_address_parse(text.as_ptr(), &mut address) })?;
        Ok(Self::at(address))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; sys::TW_ADDRESS_TEXT_SIZE as usize];
        // SAFETY: the call keeps to the size, and leaves a final zero.
        match check(unsafe { sys::tw_address_format(self.address, text.as_mut_ptr(), text.len()) }) {
            Ok(()) => out.pad(&unsafe { string(text.as_ptr()) }),
            Err(_) => out.pad("a peer that has gone"),
        }
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// A public key. Its text is what `tagwire keygen --public` prints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(pub [u8; sys::TW_PUBLIC_KEY_SIZE as usize]);

impl FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (text, mut key) = (c_string(text)?, Self::default());
        // SAFETY: both outlive the call, and the key has its full size.
        check(unsafe { sys::tw_key_parse(text.as_ptr(), key.0.as_mut_ptr()) })?;
        Ok(key)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; sys::TW_KEY_TEXT_SIZE as usize];
        // SAFETY: the call keeps to the size, and leaves a final zero.
        out.pad(&unsafe {
            sys::tw_key_format(self.0.as_ptr(), text.as_mut_ptr(), text.len());
            string(text.as_ptr())
        })
    }
}
