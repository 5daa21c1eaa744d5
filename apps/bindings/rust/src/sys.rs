// The declarations of <tagwire/tagwire.h>. ../declare generates this file.
pub const TW_DEFAULT_PORT: u32 = 14791;
pub const TW_ANY_ADDRESS: u64 = 281474976710655;
pub const TW_ADDRESS_TEXT_SIZE: u32 = 160;
pub const TW_PUBLIC_KEY_SIZE: u32 = 32;
pub const TW_KEY_TEXT_SIZE: u32 = 86;
pub const TW_ZERO: i64 = -9223372036854775808;
pub const TW_MAX_SEGMENTS: u32 = 64;
pub const TW_MAX_ATOMIC_BYTES: u32 = 128;
pub const TW_MAX_COMMIT_RANGES: u32 = 16;
pub const TW_FOREVER: u64 = 9223372036854775807;
pub type __uint8_t = ::std::os::raw::c_uchar;
pub type __uint16_t = ::std::os::raw::c_ushort;
pub type __int32_t = ::std::os::raw::c_int;
pub type __uint32_t = ::std::os::raw::c_uint;
pub type __int64_t = ::std::os::raw::c_long;
pub type __uint64_t = ::std::os::raw::c_ulong;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct iovec {
    pub iov_base: *mut ::std::os::raw::c_void,
    pub iov_len: usize,
}
impl Default for iovec {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn tw_version() -> *const ::std::os::raw::c_char;
}
pub type tw_status = i32;
pub const TW_OK: tw_status_code = 0;
pub const TW_TRY_AGAIN: tw_status_code = 1;
pub const TW_INVALID_ARGUMENT: tw_status_code = 2;
pub const TW_NOT_SUPPORTED: tw_status_code = 3;
pub const TW_CLOSED: tw_status_code = 4;
pub const TW_CANCELLED: tw_status_code = 5;
pub const TW_TRUNCATED: tw_status_code = 6;
pub const TW_NO_TARGET: tw_status_code = 7;
pub const TW_ACCESS_DENIED: tw_status_code = 8;
pub const TW_OUT_OF_BOUNDS: tw_status_code = 9;
pub const TW_OVERLOADED: tw_status_code = 10;
pub const TW_REVOKED: tw_status_code = 11;
pub const TW_EXPIRED: tw_status_code = 12;
pub const TW_DECLINED: tw_status_code = 13;
pub const TW_ABORTED: tw_status_code = 14;
pub const TW_FLUSH_FAILED: tw_status_code = 15;
pub const TW_UNREACHABLE: tw_status_code = 16;
pub const TW_WRONG_KEY: tw_status_code = 17;
pub const TW_WRONG_SECURITY: tw_status_code = 18;
pub const TW_NOT_ALLOWED: tw_status_code = 19;
pub const TW_INCOMPATIBLE: tw_status_code = 20;
pub const TW_PEER_LOST: tw_status_code = 21;
pub const TW_PEER_RESTARTED: tw_status_code = 22;
pub const TW_PEER_CLOSED: tw_status_code = 23;
pub const TW_PROTOCOL_ERROR: tw_status_code = 24;
pub const TW_WRONG_PEER: tw_status_code = 27;
pub const TW_DAEMON_LOST: tw_status_code = 25;
pub const TW_DAEMON_STOPPING: tw_status_code = 26;
pub const TW_BAD_CONFIGURATION: tw_status_code = 100;
pub const TW_SYSTEM_ERROR: tw_status_code = 101;
pub const TW_NOT_FOUND: tw_status_code = 102;
pub const TW_INTERRUPTED: tw_status_code = 103;
pub type tw_status_code = ::std::os::raw::c_uint;
extern "C" {
    pub fn tw_status_name(status: tw_status) -> *const ::std::os::raw::c_char;
}
extern "C" {
    pub fn tw_status_text(status: tw_status) -> *const ::std::os::raw::c_char;
}
extern "C" {
    pub fn tw_last_error() -> *const ::std::os::raw::c_char;
}
extern "C" {
    pub fn tw_last_errno() -> ::std::os::raw::c_int;
}
extern "C" {
    pub fn tw_printable(
        text: *const ::std::os::raw::c_char,
        length: usize,
        out: *mut ::std::os::raw::c_char,
        size: usize,
    ) -> usize;
}
extern "C" {
    pub fn tw_free(result: *mut ::std::os::raw::c_void);
}
pub type tw_address = u64;
extern "C" {
    pub fn tw_address_parse(text: *const ::std::os::raw::c_char, address: *mut tw_address) -> tw_status;
}
extern "C" {
    pub fn tw_address_release(address: tw_address) -> tw_status;
}
extern "C" {
    pub fn tw_address_format(address: tw_address, out: *mut ::std::os::raw::c_char, size: usize) -> tw_status;
}
extern "C" {
    pub fn tw_address_with_port(address: tw_address, port: u16) -> tw_address;
}
extern "C" {
    pub fn tw_key_parse(text: *const ::std::os::raw::c_char, key: *mut u8) -> tw_status;
}
extern "C" {
    pub fn tw_key_format(key: *const u8, out: *mut ::std::os::raw::c_char, size: usize) -> tw_status;
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct tw_peer {
    pub address: tw_address,
    pub identity: u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct tw_node {
    _unused: [u8; 0],
}
pub const TW_SECURITY_DEFAULT: tw_security = 0;
pub const TW_SECURITY_GCM: tw_security = 1;
pub const TW_SECURITY_NONE: tw_security = 2;
pub type tw_security = ::std::os::raw::c_uint;
pub const TW_NODE_REATTACH: tw_node_flag = 1;
pub const TW_NODE_THREAD_SAFE: tw_node_flag = 2;
pub const TW_NODE_INTERRUPTIBLE: tw_node_flag = 4;
pub type tw_node_flag = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct tw_node_options {
    pub size: u32,
    pub mtu: u32,
    pub link: *const ::std::os::raw::c_char,
    pub address: *const ::std::os::raw::c_char,
    pub gateway: *const ::std::os::raw::c_char,
    pub key_file: *const ::std::os::raw::c_char,
    pub node_key_file: *const ::std::os::raw::c_char,
    pub allow_list_file: *const ::std::os::raw::c_char,
    pub metrics: *const ::std::os::raw::c_char,
    pub cores: *const ::std::os::raw::c_int,
    pub core_count: usize,
    pub spin: u32,
    pub security: u32,
    pub dscp: u32,
    pub vlan: u32,
    pub flags: u64,
}
impl Default for tw_node_options {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn tw_node_open(options: *const tw_node_options, node: *mut *mut tw_node) -> tw_status;
}
extern "C" {
    pub fn tw_node_free(node: *mut tw_node);
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct tw_node_info {
    pub size: u32,
    pub mtu: u32,
    pub address: tw_address,
    pub link: *const ::std::os::raw::c_char,
    pub daemon_link: *const ::std::os::raw::c_char,
    pub cipher: *const ::std::os::raw::c_char,
    pub steering: *const ::std::os::raw::c_char,
    pub steering_reason: *const ::std::os::raw::c_char,
    pub public_key: [u8; 32usize],
    pub cores: u32,
    pub up: u16,
    pub interrupts: u16,
    pub key_file: *const ::std::os::raw::c_char,
}
impl Default for tw_node_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct tw_counter {
    pub name: *const ::std::os::raw::c_char,
    pub value: u64,
}
impl Default for tw_counter {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn tw_node_get_info(node: *mut tw_node, info: *mut *mut tw_node_info) -> tw_status;
}
extern "C" {
    pub fn tw_node_get_counters(node: *mut tw_node, counters: *mut *mut tw_counter) -> tw_status;
}
extern "C" {
    pub fn tw_node_get_metrics(node: *mut tw_node, text: *mut *mut ::std::os::raw::c_char) -> tw_status;
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct tw_memory {
    _unused: [u8; 0],
}
extern "C" {
    pub fn tw_memory_allocate(node: *mut tw_node, length: usize, memory: *mut *mut tw_memory) -> tw_status;
}
extern "C" {
    pub fn tw_memory_allocate_huge(node: *mut tw_node, length: usize, memory: *mut *mut tw_memory) -> tw_status;
}
extern "C" {
    pub fn tw_memory_share(
        node: *mut tw_node,
        data: *mut ::std::os::raw::c_void,
        length: usize,
        memfd: ::std::os::raw::c_int,
        offset: u64,
        memory: *mut *mut tw_memory,
    ) -> tw_status;
}
extern "C" {
    pub fn tw_memory_map_file(
        node: *mut tw_node,
        path: *const ::std::os::raw::c_char,
        length: u64,
        memory: *mut *mut tw_memory,
    ) -> tw_status;
}
extern "C" {
    pub fn tw_memory_adopt(
        node: *mut tw_node,
        data: *mut ::std::os::raw::c_void,
        length: usize,
        memory: *mut *mut tw_memory,
    ) -> tw_status;
}
extern "C" {
    pub fn tw_memory_data(memory: *const tw_memory) -> *mut ::std::os::raw::c_void;
}
extern "C" {
    pub fn tw_memory_length(memory: *const tw_memory) -> usize;
}
extern "C" {
    pub fn tw_memory_free(memory: *mut tw_memory);
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct tw_endpoint {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct tw_endpoint_options {
    pub size: u32,
    pub port: u32,
    pub max_operations: i64,
    pub max_peers: i64,
    pub unexpected_bytes: i64,
    pub peer_timeout_ns: i64,
    pub idle_timeout_ns: i64,
    pub wait_timeout_ns: i64,
    pub linger_ns: i64,
    pub core: i64,
    pub dead_timeout_ns: i64,
    pub max_window: i64,
    pub node_key_file: *const ::std::os::raw::c_char,
    pub allow_list_file: *const ::std::os::raw::c_char,
    pub member: u32,
    pub members: u32,
}
impl Default for tw_endpoint_options {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
extern "C" {
    pub fn tw_endpoint_open(
        node: *mut tw_node,
        options: *const tw_endpoint_options,
        endpoint: *mut *mut tw_endpoint,
    ) -> tw_status;
}
extern "C" {
    pub fn tw_endpoint_close(endpoint: *mut tw_endpoint) -> tw_status;
}
extern "C" {
    pub fn tw_endpoint_free(endpoint: *mut tw_endpoint);
}
extern "C" {
    pub fn tw_endpoint_get_address(endpoint: *const tw_endpoint, address: *mut tw_address) -> tw_status;
}
extern "C" {
    pub fn tw_endpoint_get_key(endpoint: *mut tw_endpoint, key: *mut u8) -> tw_status;
}
extern "C" {
    pub fn tw_endpoint_get_counters(endpoint: *mut tw_endpoint, counters: *mut *mut tw_counter) -> tw_status;
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct tw_path {
    pub size: u32,
    pub mtu: u32,
    pub round_trip_ns: i64,
    pub window: u64,
}
extern "C" {
    pub fn tw_peer_get_path(endpoint: *mut tw_endpoint, peer: tw_peer, path: *mut tw_path) -> tw_status;
}
extern "C" {
    pub fn tw_peer_get_key(endpoint: *mut tw_endpoint, peer: tw_peer, key: *mut u8) -> tw_status;
}
pub const TW_SEND: tw_verb = 1;
pub const TW_RECEIVE: tw_verb = 2;
pub const TW_RECEIVE_MANY: tw_verb = 3;
pub const TW_RECEIVE_CLAIMED: tw_verb = 4;
pub const TW_EXPOSE: tw_verb = 5;
pub const TW_OPEN_REGION: tw_verb = 6;
pub const TW_WRITE: tw_verb = 7;
pub const TW_READ: tw_verb = 8;
pub const TW_ATOMIC: tw_verb = 9;
pub const TW_COMMIT: tw_verb = 10;
pub const TW_FINISH: tw_verb = 11;
pub type tw_verb = ::std::os::raw::c_uint;
pub const TW_FENCE: tw_flag = 1;
pub const TW_MORE: tw_flag = 2;
pub const TW_WAIT: tw_flag = 4;
pub const TW_NOTICE: tw_flag = 8;
pub const TW_IMMEDIATE: tw_flag = 16;
pub const TW_UNTAGGED: tw_flag = 32;
pub const TW_SINGLE_USE: tw_flag = 64;
pub const TW_PATIENT: tw_flag = 1024;
pub const TW_REPORT: tw_flag = 2048;
pub const TW_REGION: tw_flag = 8192;
pub const TW_OWN_TAG: tw_flag = 65536;
pub type tw_flag = ::std::os::raw::c_uint;
pub const TW_LEVEL_DEFAULT: tw_level = 0;
pub const TW_LEVEL_REUSABLE: tw_level = 1;
pub const TW_LEVEL_RECEIVED: tw_level = 2;
pub const TW_LEVEL_VISIBLE: tw_level = 3;
pub const TW_LEVEL_PERSISTENT: tw_level = 4;
pub type tw_level = ::std::os::raw::c_uint;
pub const TW_ACCESS_READ: tw_access = 1;
pub const TW_ACCESS_WRITE: tw_access = 2;
pub const TW_ACCESS_ATOMIC: tw_access = 4;
pub const TW_ACCESS_FINISH: tw_access = 8;
pub type tw_access = ::std::os::raw::c_uint;
pub const TW_ATOMIC_ADD: tw_atomic_op = 0;
pub const TW_ATOMIC_SWAP: tw_atomic_op = 1;
pub const TW_ATOMIC_COMPARE_SWAP: tw_atomic_op = 2;
pub const TW_ATOMIC_MIN: tw_atomic_op = 3;
pub const TW_ATOMIC_MAX: tw_atomic_op = 4;
pub const TW_ATOMIC_AND: tw_atomic_op = 5;
pub const TW_ATOMIC_OR: tw_atomic_op = 6;
pub const TW_ATOMIC_XOR: tw_atomic_op = 7;
pub const TW_ATOMIC_SWAP_IF_NE: tw_atomic_op = 8;
pub const TW_ATOMIC_SWAP_IF_LE: tw_atomic_op = 9;
pub const TW_ATOMIC_SWAP_IF_LT: tw_atomic_op = 10;
pub const TW_ATOMIC_SWAP_IF_GE: tw_atomic_op = 11;
pub const TW_ATOMIC_SWAP_IF_GT: tw_atomic_op = 12;
pub const TW_ATOMIC_MASKED_SWAP: tw_atomic_op = 13;
pub type tw_atomic_op = ::std::os::raw::c_uint;
pub const TW_I8: tw_number_type = 0;
pub const TW_U8: tw_number_type = 1;
pub const TW_I16: tw_number_type = 2;
pub const TW_U16: tw_number_type = 3;
pub const TW_I32: tw_number_type = 4;
pub const TW_U32: tw_number_type = 5;
pub const TW_I64: tw_number_type = 6;
pub const TW_U64: tw_number_type = 7;
pub const TW_F32: tw_number_type = 8;
pub const TW_F64: tw_number_type = 9;
pub type tw_number_type = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct tw_range {
    pub offset: u64,
    pub length: u64,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct tw_work {
    pub size: u32,
    pub verb: u32,
    pub flags: u32,
    pub level: u32,
    pub context: u64,
    pub peer: tw_peer,
    pub tag: u64,
    pub buffer: *const ::std::os::raw::c_void,
    pub length: usize,
    pub list: *const iovec,
    pub list_count: usize,
    pub offset: u64,
    pub immediate: u64,
    pub ignore: u64,
    pub min_free: u64,
    pub message: u64,
    pub timeout_ns: i64,
    pub access: u32,
    pub code: u32,
    pub atomic_op: u32,
    pub atomic_type: u32,
    pub operands: *const ::std::os::raw::c_void,
    pub compare: *const ::std::os::raw::c_void,
    pub operands_length: usize,
    pub ranges: *const tw_range,
    pub range_count: usize,
    pub target: u64,
}
impl Default for tw_work {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct tw_operation {
    pub id: u64,
    pub tag: u64,
}
extern "C" {
    pub fn tw_post(endpoint: *mut tw_endpoint, work: *const tw_work, operation: *mut tw_operation) -> tw_status;
}
extern "C" {
    pub fn tw_cancel(endpoint: *mut tw_endpoint, id: u64) -> tw_status;
}
extern "C" {
    pub fn tw_flush(endpoint: *mut tw_endpoint) -> tw_status;
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct tw_message {
    pub size: u32,
    pub has_immediate: u32,
    pub peer: tw_peer,
    pub tag: u64,
    pub length: u64,
    pub immediate: u64,
    pub id: u64,
}
extern "C" {
    pub fn tw_peek(
        endpoint: *mut tw_endpoint,
        peer: tw_peer,
        tag: u64,
        ignore: u64,
        message: *mut tw_message,
    ) -> tw_status;
}
extern "C" {
    pub fn tw_claim(
        endpoint: *mut tw_endpoint,
        peer: tw_peer,
        tag: u64,
        ignore: u64,
        message: *mut tw_message,
    ) -> tw_status;
}
extern "C" {
    pub fn tw_discard(endpoint: *mut tw_endpoint, id: u64) -> tw_status;
}
pub const TW_KIND_SEND: tw_kind = 0;
pub const TW_KIND_RECEIVE: tw_kind = 1;
pub const TW_KIND_RELEASE: tw_kind = 2;
pub const TW_KIND_WRITE: tw_kind = 3;
pub const TW_KIND_READ: tw_kind = 4;
pub const TW_KIND_ATOMIC: tw_kind = 5;
pub const TW_KIND_COMMIT: tw_kind = 6;
pub const TW_KIND_FINISH: tw_kind = 7;
pub const TW_KIND_NOTICE: tw_kind = 8;
pub const TW_KIND_TARGET: tw_kind = 9;
pub const TW_KIND_REGION: tw_kind = 10;
pub const TW_KIND_ACCESS: tw_kind = 11;
pub const TW_KIND_DAEMON: tw_kind = 12;
pub type tw_kind = ::std::os::raw::c_uint;
pub const TW_EFFECT_NONE: tw_effect = 0;
pub const TW_EFFECT_POSSIBLE: tw_effect = 1;
pub const TW_EFFECT_COMPLETE: tw_effect = 2;
pub type tw_effect = ::std::os::raw::c_uint;
pub const TW_LAST: tw_completion_flag = 1;
pub type tw_completion_flag = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct tw_completion {
    pub context: u64,
    pub status: tw_status,
    pub kind: u8,
    pub effect: u8,
    pub access: u8,
    pub has_immediate: u8,
    pub peer: tw_peer,
    pub tag: u64,
    pub length: u64,
    pub offset: u64,
    pub immediate: u64,
    pub code: u32,
    pub flags: u32,
}
extern "C" {
    pub fn tw_poll(
        endpoint: *mut tw_endpoint,
        completions: *mut tw_completion,
        size: usize,
        capacity: usize,
        count: *mut usize,
    ) -> tw_status;
}
extern "C" {
    pub fn tw_wait(
        endpoint: *mut tw_endpoint,
        completions: *mut tw_completion,
        size: usize,
        capacity: usize,
        count: *mut usize,
        timeout_ns: i64,
    ) -> tw_status;
}
extern "C" {
    pub fn tw_interrupt(endpoint: *mut tw_endpoint) -> tw_status;
}
extern "C" {
    pub fn tw_endpoint_get_descriptor(endpoint: *mut tw_endpoint, descriptor: *mut ::std::os::raw::c_int) -> tw_status;
}
extern "C" {
    pub fn tw_prepare_wait(endpoint: *mut tw_endpoint) -> tw_status;
}
