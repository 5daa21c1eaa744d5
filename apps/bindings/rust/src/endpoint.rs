//! Opening an endpoint, and the calls on it.
use crate::completions::{Completions, Owner};
use crate::error::{c_string, check, string};
use crate::work::nanoseconds;
use crate::{sys, Error, Failure, Key, Node, Operation, Peer, Work};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr};

/// The options of `tw_endpoint_options`. Leave a field empty or zero for its default.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct EndpointOptions {
    /// By default it is a free one.
    pub port: u16,
    pub node_key_file: PathBuf,
    pub allow_list_file: PathBuf,
    pub member: u32,
    pub members: u32,
    pub max_operations: Option<u32>,
    pub max_peers: Option<u32>,
    pub unexpected_bytes: Option<u32>,
    pub peer_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub linger: Option<Duration>,
}

/// One UDP port of a node, for any number of threads. It is freed with its last clone and its last operation.
#[derive(Clone)]
pub struct Endpoint(Arc<Owner>);

fn option(given: Option<i64>) -> i64 {
    given.map_or(0, |number| if number == 0 { sys::TW_ZERO } else { number })
}

impl Endpoint {
    pub(crate) fn open(node: &Node, options: &EndpointOptions) -> Result<Self, Error> {
        let node_key_file = c_string(&options.node_key_file)?;
        let allow_list_file = c_string(&options.allow_list_file)?;
        let plain = sys::tw_endpoint_options {
            size: mem::size_of::<sys::tw_endpoint_options>() as u32,
            port: options.port.into(),
            node_key_file: node_key_file.as_ptr(),
            allow_list_file: allow_list_file.as_ptr(),
            member: options.member,
            members: options.members,
            max_operations: option(options.max_operations.map(i64::from)),
            max_peers: option(options.max_peers.map(i64::from)),
            unexpected_bytes: option(options.unexpected_bytes.map(i64::from)),
            peer_timeout_ns: option(options.peer_timeout.map(nanoseconds)),
            idle_timeout_ns: option(options.idle_timeout.map(nanoseconds)),
            linger_ns: option(options.linger.map(nanoseconds)),
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: all that the options point to outlives the call, which gives a handle of a thread-safe node.
        check(unsafe { sys::tw_endpoint_open(node.as_raw(), &plain, &mut handle) })?;
        Ok(Self(Arc::new(unsafe { Owner::new(handle, node.losses.clone()) }?)))
    }

    pub(crate) fn completions(&self) -> &Completions {
        &self.0.completions
    }

    fn handle(&self) -> *mut sys::tw_endpoint {
        self.completions().handle
    }

    /// Starts an operation. After [`crate::Status::TryAgain`], wait for an earlier one and post it again.
    ///
    /// Its first packet may wait until an operation is polled or waited for, or until [`Endpoint::flush`].
    pub fn post<B: Send + 'static>(&self, work: Work<B>) -> Result<Operation<B>, Failure<B>> {
        Operation::post(self, work)
    }

    /// Sends at once what is waiting to share a packet.
    pub fn flush(&self) {
        // SAFETY: here and below, the handle lasts as long as `self`, and each result has its full size.
        unsafe { sys::tw_flush(self.handle()) };
    }

    /// Lets transfers finish for up to `linger`, cancels the rest, and tells the peers.
    pub fn close(&self) {
        unsafe { sys::tw_endpoint_close(self.handle()) };
    }

    /// This endpoint, as a peer of others.
    pub fn address(&self) -> Peer {
        let mut address = 0;
        unsafe { sys::tw_endpoint_get_address(self.handle(), &mut address) };
        Peer::at(address)
    }

    /// The key that it proves.
    pub fn key(&self) -> Result<Key, Error> {
        let mut key = Key::default();
        check(unsafe { sys::tw_endpoint_get_key(self.handle(), key.0.as_mut_ptr()) })?;
        Ok(key)
    }

    /// The key that the peer of a completion has proved.
    pub fn key_of(&self, peer: Peer) -> Result<Key, Error> {
        let mut key = Key::default();
        check(unsafe { sys::tw_peer_get_key(self.handle(), peer.into(), key.0.as_mut_ptr()) })?;
        Ok(key)
    }

    /// Its totals since it was opened.
    pub fn counters(&self) -> Result<BTreeMap<String, u64>, Error> {
        let mut first = ptr::null_mut();
        // SAFETY: the array ends with a null name, and is ours to free.
        unsafe {
            check(sys::tw_endpoint_get_counters(self.handle(), &mut first))?;
            let counters = (0..).map(|index| *first.add(index)).take_while(|each| !each.name.is_null());
            let all = counters.map(|each| (string(each.name), each.value)).collect();
            sys::tw_free(first.cast());
            Ok(all)
        }
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Endpoint").field(&self.address()).finish()
    }
}
