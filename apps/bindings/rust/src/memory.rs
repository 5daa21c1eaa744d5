//! Buffers beyond those of the standard library.
use crate::sys;
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

/// It grows whenever an operation of a node ends because its daemon is lost.
pub(crate) type Losses = Arc<AtomicU64>;

/// Memory from [`crate::Node::allocate`] or [`crate::Node::map_file`].
#[derive(Debug)]
pub struct Memory {
    handle: *mut sys::tw_memory,
    /// If a daemon can reach it: the node's losses, and their count when it was allocated.
    shared: Option<(Losses, u64)>,
    /// A daemon that hung may wake up and finish a write. So after a loss, this takes the place of the shared pages.
    copy: Mutex<Option<*mut [u8]>>,
}

// SAFETY: its node is thread-safe, and its bytes follow Rust's rules for references.
unsafe impl Send for Memory {}
unsafe impl Sync for Memory {}

impl Memory {
    pub(crate) fn new(handle: *mut sys::tw_memory, losses: Option<&Losses>) -> Self {
        let shared = losses.map(|losses| (losses.clone(), losses.load(Ordering::Acquire)));
        Self { handle, shared, copy: Mutex::new(None) }
    }

    fn bytes(&self) -> *mut [u8] {
        // SAFETY: the handle is ours.
        let (data, length) = unsafe { (sys::tw_memory_data(self.handle), sys::tw_memory_length(self.handle)) };
        let start = if length == 0 { std::ptr::NonNull::dangling().as_ptr() } else { data.cast() };
        if !matches!(&self.shared, Some((losses, then)) if losses.load(Ordering::Acquire) != *then) {
            return std::ptr::slice_from_raw_parts_mut(start, length);
        }
        *self.copy.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| {
            let mut copy = vec![0u8; length].into_boxed_slice();
            // SAFETY: both have that length.
            unsafe { std::ptr::copy_nonoverlapping(start, copy.as_mut_ptr(), length) };
            Box::into_raw(copy)
        })
    }
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes last as long as the handle, and no operation has it now.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { &mut *self.bytes() }
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let copy = self.copy.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        // SAFETY: an operation that used either would own it, and the copy is from a box.
        unsafe {
            drop(copy.map(|copy| Box::from_raw(copy)));
            sys::tw_memory_free(self.handle);
        }
    }
}

/// A buffer of which an operation uses only this range. Posting panics if the range lies outside it.
#[derive(Clone, Debug)]
pub struct Part<B>(pub B, pub Range<usize>);

impl<B: AsRef<[u8]>> AsRef<[u8]> for Part<B> {
    fn as_ref(&self) -> &[u8] {
        &self.0.as_ref()[self.1.clone()]
    }
}

impl<B: AsMut<[u8]>> AsMut<[u8]> for Part<B> {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0.as_mut()[self.1.clone()]
    }
}
