//! Opening a link, and endpoints and memory on it.
use crate::error::{c_string, check};
use crate::memory::Losses;
use crate::{sys, Endpoint, EndpointOptions, Error, Memory};
use std::path::{Path, PathBuf};
use std::{mem, ptr};

/// Whether packets are encrypted. Both sides must choose the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Security {
    /// AES-GCM, with the cluster key.
    Gcm = sys::TW_SECURITY_GCM,
    /// For trusted fabrics: a checksum, and no cluster key.
    None = sys::TW_SECURITY_NONE,
}

/// The options of `tw_node_options`. Leave a field empty or zero for its default.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct NodeOptions {
    /// Such as `af_packet:eth1`. By default it is `$TAGWIRE_LINK`, the host's daemon, or `udp`.
    pub link: String,
    pub address: String,
    pub gateway: String,
    pub mtu: u32,
    pub vlan: u32,
    pub dscp: u32,
    pub key_file: PathBuf,
    pub node_key_file: PathBuf,
    pub allow_list_file: PathBuf,
    pub security: Option<Security>,
    /// A polling core on each of these CPUs, or on any for -1.
    pub cores: Vec<i32>,
    /// Serves Prometheus at `[HOST]:PORT`.
    pub metrics: String,
}

/// The owner of a link. The link stays open until its endpoints and memory are dropped too.
#[derive(Debug)]
pub struct Node {
    handle: *mut sys::tw_node,
    pub(crate) losses: Losses,
}

// SAFETY: it is opened with TW_NODE_THREAD_SAFE.
unsafe impl Send for Node {}
unsafe impl Sync for Node {}

impl Node {
    /// Opens a link.
    pub fn open(options: &NodeOptions) -> Result<Self, Error> {
        let link = c_string(&options.link)?;
        let address = c_string(&options.address)?;
        let gateway = c_string(&options.gateway)?;
        let key_file = c_string(&options.key_file)?;
        let node_key_file = c_string(&options.node_key_file)?;
        let allow_list_file = c_string(&options.allow_list_file)?;
        let metrics = c_string(&options.metrics)?;
        let plain = sys::tw_node_options {
            size: mem::size_of::<sys::tw_node_options>() as u32,
            mtu: options.mtu,
            link: link.as_ptr(),
            address: address.as_ptr(),
            gateway: gateway.as_ptr(),
            key_file: key_file.as_ptr(),
            node_key_file: node_key_file.as_ptr(),
            allow_list_file: allow_list_file.as_ptr(),
            metrics: metrics.as_ptr(),
            cores: options.cores.as_ptr(),
            core_count: options.cores.len(),
            security: options.security.map_or(sys::TW_SECURITY_DEFAULT, |chosen| chosen as u32),
            dscp: options.dscp,
            vlan: options.vlan,
            flags: (sys::TW_NODE_THREAD_SAFE | sys::TW_NODE_INTERRUPTIBLE).into(),
            ..Default::default()
        };
        let mut node = ptr::null_mut();
        // SAFETY: all that the options point to outlives the call.
        check(unsafe { sys::tw_node_open(&plain, &mut node) })?;
        Ok(Self { handle: node, losses: Losses::default() })
    }

    /// Opens a UDP port.
    pub fn endpoint(&self, options: &EndpointOptions) -> Result<Endpoint, Error> {
        Endpoint::open(self, options)
    }

    /// Zeroed memory that a daemon can reach without a copy.
    pub fn allocate(&self, length: usize) -> Result<Memory, Error> {
        let mut memory = ptr::null_mut();
        // SAFETY: the handle is ours.
        check(unsafe { sys::tw_memory_allocate(self.handle, length, &mut memory) })?;
        Ok(Memory::new(memory, Some(&self.losses)))
    }

    /// Memory that can reach [`crate::Level::Persistent`]. The file is made or grown, and a length of 0 maps all
    /// of one that exists.
    ///
    /// # Safety
    /// Nothing else may change or shorten the file while it is mapped.
    pub unsafe fn map_file(&self, path: impl AsRef<Path>, length: u64) -> Result<Memory, Error> {
        let (path, mut memory) = (c_string(path.as_ref())?, ptr::null_mut());
        // SAFETY: the handle is ours, and the path outlives the call.
        check(unsafe { sys::tw_memory_map_file(self.handle, path.as_ptr(), length, &mut memory) })?;
        Ok(Memory::new(memory, None))
    }

    /// The handle, on which to open an endpoint of your own with [`sys`].
    pub fn as_raw(&self) -> *mut sys::tw_node {
        self.handle
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // SAFETY: this is the last call on the handle.
        unsafe { sys::tw_node_free(self.handle) }
    }
}
