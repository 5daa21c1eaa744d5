//! Tagged messages and use-once RMA over encrypted UDP. `rust.md` in Tagwire's manual is the guide.
//!
//! Open a [`Node`] and an [`Endpoint`], and post [`Work`]. The [`Operation`] owns its buffer until it has ended,
//! and then gives it back. So this does not compile:
//!
//! ```compile_fail,E0382
//! # fn main() -> Result<(), tagwire::Error> {
//! # let endpoint = tagwire::Node::open(&Default::default())?.endpoint(&Default::default())?;
//! let mut buffer = vec![0; 64];
//! let receive = endpoint.post(tagwire::Work::receive(tagwire::Peer::ANY, 1, buffer))?;
//! buffer[0] = 1;
//! # Ok(()) }
//! ```
//!
//! Nor does a borrowed buffer, which [`std::mem::forget`] could leave open to peers after it is freed:
//!
//! ```compile_fail,E0597
//! # fn main() -> Result<(), tagwire::Error> {
//! # let endpoint = tagwire::Node::open(&Default::default())?.endpoint(&Default::default())?;
//! let mut buffer = vec![0; 64];
//! let receive = endpoint.post(tagwire::Work::receive(tagwire::Peer::ANY, 1, &mut buffer[..]))?;
//! # Ok(()) }
//! ```
#![warn(missing_docs, unsafe_op_in_unsafe_fn)]

mod completions;
mod endpoint;
mod error;
mod memory;
mod node;
mod operation;
mod peer;
/// The C API as it is, for what this crate does not wrap.
#[allow(missing_docs, non_camel_case_types)]
pub mod sys;
mod work;

pub use endpoint::{Endpoint, EndpointOptions};
pub use error::{Error, Failure, Status};
pub use memory::{Memory, Part};
pub use node::{Node, NodeOptions, Security};
pub use operation::{Completion, Operation, Outcome};
pub use peer::{Key, Peer, DEFAULT_PORT};
pub use work::{Access, Atomic, Level, Work};

#[link(name = "tagwire")]
extern "C" {}
