//! An operation under way, which owns its buffer.
use crate::{sys, Endpoint, Error, Failure, Peer, Status, Work};
use std::future::Future;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// For this long, whoever waits polls the endpoint. Waking a thread takes longer than a round trip.
const SPIN: Duration = Duration::from_micros(50);
/// Reading the clock takes as long as a poll that finds nothing.
const POLLS_PER_LOOK: u32 = 8;

/// How an operation has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The other side. Use it for replies.
    pub peer: Peer,
    /// Of the message or target, or the key of the region.
    pub tag: u64,
    /// The bytes that were moved, or for a truncated message its whole length.
    pub length: usize,
    /// In a target, the lowest that was used.
    pub offset: u64,
    /// What the peer gave to [`Work::immediate`].
    pub immediate: Option<u64>,
    /// Of a target: what the peer gave to [`Work::finish`].
    pub code: u32,
}

impl Completion {
    pub(crate) fn of(done: &sys::tw_completion) -> Self {
        Self {
            peer: done.peer.into(),
            tag: done.tag,
            length: done.length as usize,
            offset: done.offset,
            immediate: (done.has_immediate != 0).then_some(done.immediate),
            code: done.code,
        }
    }
}

/// The result of an operation. Either way it has the buffer.
pub type Outcome<B> = Result<(Completion, B), Failure<B>>;

/// A buffer at a fixed place. Moving a `Box` would claim that nothing else points into it, and the engine does.
struct Held<B>(NonNull<B>);

// SAFETY: it owns the value, and a reference to it gives no access.
unsafe impl<B: Send> Send for Held<B> {}
unsafe impl<B> Sync for Held<B> {}

impl<B> Held<B> {
    fn into_inner(self) -> B {
        // SAFETY: the pointer is from a box, and is used only this once.
        *unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl<B> Drop for Held<B> {
    fn drop(&mut self) {
        // SAFETY: as above.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Work that has been posted. Await it with any executor, or call [`Operation::wait`].
///
/// Dropping it cancels it, and its buffer is freed once the engine has let go. Forgetting it leaks both the buffer
/// and the endpoint.
#[must_use = "dropping an operation cancels it"]
pub struct Operation<B: Send + 'static> {
    pub(crate) endpoint: Endpoint,
    slot: usize,
    posted: sys::tw_operation,
    /// None once its outcome has been taken.
    buffer: Option<Held<B>>,
    polls: u32,
    spin_until: Option<Instant>,
}

impl<B: Send + 'static> Operation<B> {
    pub(crate) fn post(endpoint: &Endpoint, work: Work<B>) -> Result<Self, Failure<B>> {
        let Work { mut plain, buffer, bytes, numbers, target_on } = work;
        if matches!(target_on, Some(other) if !std::ptr::eq(other.completions(), endpoint.completions())) {
            let message = "the target belongs to another endpoint; expose it on the one that sends";
            return Err(Failure { error: Error::new(Status::InvalidArgument, message.into()), buffer });
        }
        let mut held = Held(NonNull::from(Box::leak(Box::new(buffer))));
        // SAFETY: this is the only borrow of the buffer, and nothing else touches it until the operation has ended.
        let (start, length) = bytes(unsafe { held.0.as_mut() });
        (plain.buffer, plain.length) = (start.cast(), length);
        if plain.verb == sys::TW_ATOMIC {
            (plain.operands, plain.compare) = (numbers.as_ptr().cast(), numbers[1..].as_ptr().cast());
        }
        // SAFETY: the buffer is given up only in `check`, and to `abandon`.
        match unsafe { endpoint.completions().post(&mut plain) } {
            Ok((slot, posted)) => {
                Ok(Self { endpoint: endpoint.clone(), slot, posted, buffer: Some(held), polls: 0, spin_until: None })
            }
            Err(error) => Err(Failure { error, buffer: held.into_inner() }),
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.posted.id
    }

    /// The tag of a target, or the key of a region: what the peer must name to use it.
    pub fn tag(&self) -> u64 {
        self.posted.tag
    }

    /// Ends it, or revokes a target or region. False if it is too late. Its outcome has the buffer either way.
    pub fn cancel(&self) -> bool {
        // SAFETY: the handle lasts as long as the endpoint.
        self.buffer.is_some() && unsafe { sys::tw_cancel(self.endpoint.completions().handle, self.id()) } == 0
    }

    /// Blocks until it has ended.
    pub fn wait(mut self) -> Outcome<B> {
        loop {
            let spins = self.spins();
            if let Some(outcome) = self.check(None) {
                return outcome;
            }
            if !spins && !self.endpoint.completions().sleep(Some(self.slot)) {
                if let Some(outcome) = self.wait_timeout(Duration::MAX) {
                    return outcome;
                }
            }
        }
    }

    /// Blocks for at most this long. After `None` it is still running, and after the outcome it is spent.
    pub fn wait_timeout(&mut self, time: Duration) -> Option<Outcome<B>> {
        let (start, waker) = (Instant::now(), Arc::new(Unpark(thread::current())).into());
        loop {
            let left = time.saturating_sub(start.elapsed());
            let parks = !left.is_zero() && !self.spins();
            let outcome = self.check(parks.then_some(&waker));
            if outcome.is_some() || left.is_zero() {
                return outcome;
            }
            if parks {
                thread::park_timeout(left);
            }
        }
    }

    fn spins(&mut self) -> bool {
        if self.polls < POLLS_PER_LOOK {
            self.polls += 1;
            return true;
        }
        let now = Instant::now();
        let spins = now < *self.spin_until.get_or_insert(now + SPIN);
        self.polls = if spins { 0 } else { POLLS_PER_LOOK };
        spins
    }

    fn check(&mut self, waker: Option<&Waker>) -> Option<Outcome<B>> {
        // Its slot may be another operation's by now.
        assert!(self.buffer.is_some(), "the operation's outcome has been taken already");
        let done = self.endpoint.completions().poll(self.slot, waker)?;
        let buffer = self.buffer.take()?.into_inner();
        Some(match done.status as u32 {
            sys::TW_OK => Ok((Completion::of(&done), buffer)),
            _ => Err(Failure { error: Error::of_completion(&done), buffer }),
        })
    }
}

impl<B: Send + 'static> Future for Operation<B> {
    type Output = Outcome<B>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome<B>> {
        let spins = self.spins();
        if let Some(outcome) = self.check((!spins).then_some(context.waker())) {
            return Poll::Ready(outcome);
        }
        // The executor runs its other tasks in between.
        if spins {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl<B: Send + 'static> Drop for Operation<B> {
    fn drop(&mut self) {
        if let Some(held) = self.buffer.take() {
            self.endpoint.completions().abandon(self.slot, self.id(), Box::new(held));
        }
    }
}

impl<B: Send + 'static> std::fmt::Debug for Operation<B> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Operation").field("tag", &self.tag()).finish_non_exhaustive()
    }
}
