//! Describing an operation.
use crate::{sys, Endpoint, Operation, Peer};
use std::time::Duration;

/// What a completion promises. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Level {
    /// The source will not be read again.
    Reusable = sys::TW_LEVEL_REUSABLE,
    /// The peer's engine has all the data. This is the default for sends.
    Received = sys::TW_LEVEL_RECEIVED,
    /// The data is in the destination buffer. This is the default for the rest.
    Visible = sys::TW_LEVEL_VISIBLE,
    /// The data survives a power cut. The destination must be a mapped file.
    Persistent = sys::TW_LEVEL_PERSISTENT,
}

/// What a peer may do to a target or region. Combine them with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(u32);

impl Access {
    /// It may read.
    pub const READ: Access = Access(sys::TW_ACCESS_READ);
    /// It may write.
    pub const WRITE: Access = Access(sys::TW_ACCESS_WRITE);
    /// It may use atomics.
    pub const ATOMIC: Access = Access(sys::TW_ACCESS_ATOMIC);
    /// For targets: [`Work::finish`] with code 0 is a success even if no data has moved.
    pub const FINISH: Access = Access(sys::TW_ACCESS_FINISH);
}

impl std::ops::BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A change to an unsigned 64-bit number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Atomic {
    Add(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// An operation that has yet to be posted: a verb with its buffer, and then options. Posting refuses an option that
/// the verb does not take.
///
/// A buffer is any owned value with bytes, such as a `Vec<u8>`, an array or an `Arc<[u8]>`.
#[must_use = "work does nothing until it is posted"]
pub struct Work<B> {
    pub(crate) plain: sys::tw_work,
    pub(crate) buffer: B,
    /// It borrows the buffer mutably exactly if the engine may write to it.
    pub(crate) bytes: fn(&mut B) -> (*const u8, usize),
    /// An atomic's operand, and what it compares with.
    pub(crate) numbers: [u64; 2],
    /// That of a send's target.
    pub(crate) target_on: Option<Endpoint>,
}

// SAFETY: the pointers of `plain` are null until it is posted.
unsafe impl<B: Send> Send for Work<B> {}

pub(crate) fn nanoseconds(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(sys::TW_FOREVER as i64)
}

impl<B: AsRef<[u8]>> Work<B> {
    fn with_source(verb: u32, peer: Peer, tag: u64, data: B) -> Self {
        Self::new(verb, peer, tag, data, |data| {
            let bytes = (*data).as_ref();
            (bytes.as_ptr(), bytes.len())
        })
    }

    /// Sends a message.
    pub fn send(peer: Peer, tag: u64, data: B) -> Self {
        Self::with_source(sys::TW_SEND, peer, tag, data)
    }

    /// Writes to the peer's target.
    pub fn write(peer: Peer, tag: u64, data: B) -> Self {
        Self::with_source(sys::TW_WRITE, peer, tag, data)
    }

    /// Opens the data to one read of the peer, as a target. Send the peer [`Operation::tag`].
    pub fn expose(peer: Peer, data: B) -> Self {
        Self::with_source(sys::TW_EXPOSE, peer, 0, data).access(Access::READ)
    }

    /// Opens the data to any number of reads, until it is cancelled. Its key is [`Operation::tag`].
    pub fn open_region(peer: Peer, data: B) -> Self {
        Self::with_source(sys::TW_OPEN_REGION, peer, 0, data).access(Access::READ)
    }
}

impl<B: AsMut<[u8]>> Work<B> {
    fn with_sink(verb: u32, peer: Peer, tag: u64, buffer: B) -> Self {
        Self::new(verb, peer, tag, buffer, |buffer| {
            let bytes = buffer.as_mut();
            let length = bytes.len();
            (bytes.as_mut_ptr(), length)
        })
    }

    /// Takes one message with this tag.
    pub fn receive(peer: Peer, tag: u64, buffer: B) -> Self {
        Self::with_sink(sys::TW_RECEIVE, peer, tag, buffer)
    }

    /// Fills the buffer from the peer's target.
    pub fn read(peer: Peer, tag: u64, buffer: B) -> Self {
        Self::with_sink(sys::TW_READ, peer, tag, buffer)
    }

    /// As [`Work::expose`], with any access.
    pub fn expose_mut(peer: Peer, buffer: B, access: Access) -> Self {
        Self::with_sink(sys::TW_EXPOSE, peer, 0, buffer).access(access)
    }

    /// As [`Work::open_region`], with any access.
    pub fn open_region_mut(peer: Peer, buffer: B, access: Access) -> Self {
        Self::with_sink(sys::TW_OPEN_REGION, peer, 0, buffer).access(access)
    }
}

impl Work<[u8; 0]> {
    /// Ends the peer's target. With a code other than 0, it fails there as declined.
    pub fn finish(peer: Peer, tag: u64, code: u32) -> Self {
        Self::with_source(sys::TW_FINISH, peer, tag, []).set(|plain| plain.code = code)
    }
}

impl Work<[u8; 8]> {
    /// Changes a number in the peer's region. The buffer gets its old value, for `u64::from_ne_bytes`.
    pub fn atomic(peer: Peer, key: u64, change: Atomic) -> Self {
        let mut work = Self::with_sink(sys::TW_ATOMIC, peer, key, [0; 8]).region();
        (work.plain.atomic_op, work.numbers) = match change {
            Atomic::Add(amount) => (sys::TW_ATOMIC_ADD, [amount, 0]),
            Atomic::CompareSwap { expected, new } => (sys::TW_ATOMIC_COMPARE_SWAP, [new, expected]),
        };
        work.plain.atomic_type = sys::TW_U64;
        work.plain.operands_length = 8;
        work
    }
}

impl<B> Work<B> {
    fn new(verb: u32, peer: Peer, tag: u64, buffer: B, bytes: fn(&mut B) -> (*const u8, usize)) -> Self {
        let size = std::mem::size_of::<sys::tw_work>() as u32;
        let plain = sys::tw_work { size, verb, peer: peer.into(), tag, ..Default::default() };
        Self { plain, buffer, bytes, numbers: [0; 2], target_on: None }
    }

    fn set(mut self, change: impl FnOnce(&mut sys::tw_work)) -> Self {
        change(&mut self.plain);
        self
    }

    fn flag(self, flag: u32) -> Self {
        self.set(|plain| plain.flags |= flag)
    }

    // It is private, so that nobody can open a shared buffer to writes.
    fn access(self, access: Access) -> Self {
        self.set(|plain| plain.access = access.0)
    }

    /// What its completion is to promise.
    pub fn level(self, level: Level) -> Self {
        self.set(|plain| plain.level = level as u32)
    }

    /// It fails as expired after this long. A receive takes none: see [`Operation::wait_timeout`].
    pub fn timeout(self, time: Duration) -> Self {
        self.set(|plain| plain.timeout_ns = nanoseconds(time).max(1))
    }

    /// Where in the peer's target or region it starts.
    pub fn offset(self, offset: u64) -> Self {
        self.set(|plain| plain.offset = offset)
    }

    /// A number for the peer's completion.
    pub fn immediate(self, number: u64) -> Self {
        self.flag(sys::TW_IMMEDIATE).set(|plain| plain.immediate = number)
    }

    /// For a receive: the bits of the tag that need not match.
    pub fn ignore(self, bits: u64) -> Self {
        self.set(|plain| plain.ignore = bits)
    }

    /// For a send: if it fails, this target of the same endpoint ends with the same failure.
    pub fn target<T: Send + 'static>(mut self, target: &Operation<T>) -> Self {
        self.target_on = Some(target.endpoint.clone());
        self.set(|plain| plain.target = target.id())
    }

    /// For a send that will be answered: its acknowledgement may share a packet with the answer.
    pub fn patient(self) -> Self {
        self.flag(sys::TW_PATIENT)
    }

    /// For a new target or region: its tag or key, in place of one that the library picks.
    pub fn own_tag(self, tag: u64) -> Self {
        self.flag(sys::TW_OWN_TAG).set(|plain| plain.tag = tag)
    }

    /// For a read or write: the tag is the key of a region.
    pub fn region(self) -> Self {
        self.flag(sys::TW_REGION)
    }

    /// Keeps the peer's target open for further operations.
    pub fn more(self) -> Self {
        self.flag(sys::TW_MORE)
    }

    /// Waits for a target that the peer has yet to expose.
    pub fn wait_for_target(self) -> Self {
        self.flag(sys::TW_WAIT)
    }

    /// Holds this and later operations until the earlier ones to the peer have ended.
    pub fn fence(self) -> Self {
        self.flag(sys::TW_FENCE)
    }
}
