//! Hands each last completion of an endpoint to its operation.
//!
//! Any thread may poll, for all. One at a time may sleep in `tw_wait`: a caller of `Operation::wait`, or else the
//! endpoint's own thread, while a future waits to be woken or a dropped operation's buffer to be freed.
use crate::error::check;
use crate::memory::Losses;
use crate::{sys, Error, Status};
use std::mem::{self, MaybeUninit};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread;

const BATCH: usize = 32;

/// What is known of an operation. The slot's number is the operation's context.
enum Slot {
    Free,
    Running,
    Awaited(Waker),
    /// The thread in `tw_wait` waits for this one.
    SleptOn,
    /// The operation has been dropped. This keeps its buffer, which the engine may still use.
    Abandoned {
        _buffer: Box<dyn Send>,
    },
    Ended(sys::tw_completion),
}

impl Slot {
    /// Whether its owner has stopped polling.
    fn is_unattended(&self) -> bool {
        matches!(self, Slot::Awaited(_) | Slot::Abandoned { .. })
    }
}

#[derive(Default)]
struct Table {
    slots: Vec<Slot>,
    free: Vec<usize>,
    unattended: usize,
    has_sleeper: bool,
    stopping: bool,
}

impl Table {
    /// Drop the old value only without the lock, since that can run any code.
    #[must_use]
    fn replace(&mut self, slot: usize, new: Slot) -> Slot {
        if let Slot::Free = new {
            self.free.push(slot);
        }
        self.unattended += usize::from(new.is_unattended());
        let old = mem::replace(&mut self.slots[slot], new);
        self.unattended -= usize::from(old.is_unattended());
        old
    }

    fn take_ended(&mut self, slot: usize) -> Option<sys::tw_completion> {
        let done = if let Slot::Ended(done) = self.slots[slot] { done } else { return None };
        drop(self.replace(slot, Slot::Free));
        Some(done)
    }
}

/// Old values of slots. Declare it before the lock's guard, so that it wakes and frees after that has gone.
#[derive(Default)]
struct Aftermath(Vec<Slot>);

impl Drop for Aftermath {
    fn drop(&mut self) {
        for old in self.0.drain(..) {
            if let Slot::Awaited(waker) = old {
                waker.wake();
            }
        }
    }
}

pub struct Completions {
    pub handle: *mut sys::tw_endpoint,
    losses: Losses,
    table: Mutex<Table>,
    /// For the endpoint's thread.
    needed: Condvar,
}

// SAFETY: the handle is of a thread-safe node.
unsafe impl Send for Completions {}
unsafe impl Sync for Completions {}

impl Completions {
    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the operation's slot too.
    ///
    /// # Safety
    /// The work's buffer stays in place and unused until the slot has ended, or is given to `abandon`.
    pub unsafe fn post(&self, work: &mut sys::tw_work) -> Result<(usize, sys::tw_operation), Error> {
        let mut table = self.lock();
        let slot = table.free.pop().unwrap_or_else(|| {
            table.slots.push(Slot::Free);
            table.slots.len() - 1
        });
        work.context = slot as u64;
        let mut operation = sys::tw_operation::default();
        let result = check(unsafe { sys::tw_post(self.handle, work, &mut operation) });
        drop(table.replace(slot, if result.is_ok() { Slot::Running } else { Slot::Free }));
        result.map(|()| (slot, operation))
    }

    /// Fills the start of the batch, at once or when something comes.
    fn fetch<'a>(
        &self,
        batch: &'a mut MaybeUninit<[sys::tw_completion; BATCH]>,
        sleep: bool,
    ) -> &'a [sys::tw_completion] {
        let (out, size, mut count) = (batch.as_mut_ptr().cast(), mem::size_of::<sys::tw_completion>(), 0);
        // SAFETY: the calls keep to the capacity, and say how many they have stored.
        unsafe {
            if sleep {
                sys::tw_wait(self.handle, out, size, BATCH, &mut count, sys::TW_FOREVER as i64);
            } else {
                sys::tw_poll(self.handle, out, size, BATCH, &mut count);
            }
            std::slice::from_raw_parts(out, count)
        }
    }

    fn deliver(&self, table: &mut Table, batch: &[sys::tw_completion], aftermath: &mut Aftermath) {
        for done in batch.iter().filter(|done| done.flags & sys::TW_LAST != 0) {
            if done.status as u32 == sys::TW_DAEMON_LOST {
                self.losses.fetch_add(1, Ordering::Release);
            }
            let slot = done.context as usize;
            let abandoned = matches!(table.slots[slot], Slot::Abandoned { .. });
            match table.replace(slot, if abandoned { Slot::Free } else { Slot::Ended(*done) }) {
                Slot::Running => {}
                Slot::SleptOn => self.interrupt(),
                old => aftermath.0.push(old),
            }
        }
    }

    fn interrupt(&self) {
        // SAFETY: the handle is ours.
        unsafe { sys::tw_interrupt(self.handle) };
    }

    /// Polls once, unless the slot has ended already. If it has not ended then either, the waker is kept.
    pub fn poll(&self, slot: usize, waker: Option<&Waker>) -> Option<sys::tw_completion> {
        let waker = waker.cloned();
        let (mut aftermath, _old_waker);
        aftermath = Aftermath::default();
        let mut table = self.lock();
        if !matches!(table.slots[slot], Slot::Ended(_)) {
            if !matches!(table.slots[slot], Slot::Running) {
                _old_waker = table.replace(slot, Slot::Running);
            }
            self.deliver(&mut table, self.fetch(&mut MaybeUninit::uninit(), false), &mut aftermath);
        }
        if let Some(done) = table.take_ended(slot) {
            return Some(done);
        }
        if let Some(waker) = waker {
            drop(table.replace(slot, Slot::Awaited(waker)));
            self.hand_over(&table);
        }
        None
    }

    fn hand_over(&self, table: &Table) {
        if table.unattended > 0 && !table.has_sleeper {
            self.needed.notify_one();
        }
    }

    /// Sleeps until there are completions, and delivers them. False if another thread does that already.
    pub fn sleep(&self, own: Option<usize>) -> bool {
        let (mut aftermath, _old_waker);
        aftermath = Aftermath::default();
        let mut table = self.lock();
        if table.has_sleeper {
            return false;
        }
        if let Some(slot) = own {
            if matches!(table.slots[slot], Slot::Ended(_)) {
                return true;
            }
            _old_waker = table.replace(slot, Slot::SleptOn);
        }
        table.has_sleeper = true;
        drop(table);
        let mut batch = MaybeUninit::uninit();
        let batch = self.fetch(&mut batch, true);
        let mut table = self.lock();
        table.has_sleeper = false;
        if let Some(slot) = own.filter(|&slot| matches!(table.slots[slot], Slot::SleptOn)) {
            drop(table.replace(slot, Slot::Running));
        }
        self.deliver(&mut table, batch, &mut aftermath);
        self.hand_over(&table);
        true
    }

    /// Frees the slot and the buffer, now or at the operation's last completion.
    pub fn abandon(&self, slot: usize, id: u64, buffer: Box<dyn Send>) {
        let (mut aftermath, _old_waker);
        aftermath = Aftermath::default();
        if self.lock().take_ended(slot).is_some() {
            return;
        }
        // SAFETY: the handle is ours.
        unsafe { sys::tw_cancel(self.handle, id) };
        let mut table = self.lock();
        if table.take_ended(slot).is_none() {
            _old_waker = table.replace(slot, Slot::Abandoned { _buffer: buffer });
            self.deliver(&mut table, self.fetch(&mut MaybeUninit::uninit(), false), &mut aftermath);
            self.hand_over(&table);
        }
    }

    fn attend(&self) {
        loop {
            let idle = |table: &mut Table| !table.stopping && (table.unattended == 0 || table.has_sleeper);
            if self.needed.wait_while(self.lock(), idle).unwrap_or_else(PoisonError::into_inner).stopping {
                return;
            }
            self.sleep(None);
        }
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: nobody else has the handle. Abandoned buffers are dropped after this, with the table.
        unsafe { sys::tw_endpoint_free(self.handle) }
    }
}

/// What the clones of an endpoint share. It stops the endpoint's thread, which has the completions too.
pub struct Owner {
    pub completions: Arc<Completions>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Owner {
    /// # Safety
    /// The handle is of a thread-safe, interruptible node, and nobody else has it.
    pub unsafe fn new(handle: *mut sys::tw_endpoint, losses: Losses) -> Result<Self, Error> {
        let completions = Arc::new(Completions { handle, losses, table: Mutex::default(), needed: Condvar::new() });
        let shared = completions.clone();
        match thread::Builder::new().name("tagwire-wake".into()).spawn(move || shared.attend()) {
            Ok(thread) => Ok(Self { completions, thread: Some(thread) }),
            Err(error) => {
                Err(Error::new(Status::SystemError, format!("cannot start a thread ({error}); raise `ulimit -u`")))
            }
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.completions.lock().stopping = true;
        self.completions.needed.notify_one();
        self.completions.interrupt();
        // A waker or a buffer that it drops may hold the last clone.
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != thread::current().id()) {
            drop(thread.join());
        }
    }
}
