//! How calls and operations fail.
use crate::{sys, Completion};
use std::ffi::{CStr, CString};
use std::fmt;
use std::os::raw::c_char;

macro_rules! statuses {
    ($($name:ident = $number:ident,)*) => {
        /// Why something has failed. `tagwire.h` explains each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Status {
            $(#[doc = concat!("`", stringify!($number), "`")] $name,)*
            /// One that a later library has added.
            Unknown,
        }

        impl Status {
            fn of(number: sys::tw_status) -> Self {
                match number as u32 {
                    $(sys::$number => Self::$name,)*
                    _ => Self::Unknown,
                }
            }
        }
    };
}

statuses! {
    TryAgain = TW_TRY_AGAIN,
    InvalidArgument = TW_INVALID_ARGUMENT,
    NotSupported = TW_NOT_SUPPORTED,
    Closed = TW_CLOSED,
    Cancelled = TW_CANCELLED,
    Truncated = TW_TRUNCATED,
    NoTarget = TW_NO_TARGET,
    AccessDenied = TW_ACCESS_DENIED,
    OutOfBounds = TW_OUT_OF_BOUNDS,
    Overloaded = TW_OVERLOADED,
    Revoked = TW_REVOKED,
    Expired = TW_EXPIRED,
    Declined = TW_DECLINED,
    Aborted = TW_ABORTED,
    FlushFailed = TW_FLUSH_FAILED,
    Unreachable = TW_UNREACHABLE,
    WrongKey = TW_WRONG_KEY,
    WrongSecurity = TW_WRONG_SECURITY,
    NotAllowed = TW_NOT_ALLOWED,
    Incompatible = TW_INCOMPATIBLE,
    PeerLost = TW_PEER_LOST,
    PeerRestarted = TW_PEER_RESTARTED,
    PeerClosed = TW_PEER_CLOSED,
    ProtocolError = TW_PROTOCOL_ERROR,
    WrongPeer = TW_WRONG_PEER,
    DaemonLost = TW_DAEMON_LOST,
    BadConfiguration = TW_BAD_CONFIGURATION,
    SystemError = TW_SYSTEM_ERROR,
    NotFound = TW_NOT_FOUND,
}

/// A failure. It prints as one line with the cause and the cure.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    status: Status,
    message: String,
    errno: i32,
    completion: Option<Completion>,
    may_have_happened: bool,
}

impl Error {
    /// The reason.
    pub fn status(&self) -> Status {
        self.0.status
    }

    /// The system's own error, such as `EADDRINUSE`, if one is known.
    pub fn raw_os_error(&self) -> Option<i32> {
        Some(self.0.errno).filter(|&number| number != 0)
    }

    /// What the operation has reported, if it had been posted.
    pub fn completion(&self) -> Option<&Completion> {
        self.0.completion.as_ref()
    }

    /// Whether some or all of the operation may have taken effect.
    pub fn may_have_happened(&self) -> bool {
        self.0.may_have_happened
    }

    pub(crate) fn new(status: Status, message: String) -> Self {
        Self(Box::new(Details { status, message, errno: 0, completion: None, may_have_happened: false }))
    }

    pub(crate) fn of_completion(done: &sys::tw_completion) -> Self {
        // SAFETY: the text is a constant.
        let mut error = Self::new(Status::of(done.status), unsafe { string(sys::tw_status_text(done.status)) });
        error.0.completion = Some(Completion::of(done));
        error.0.may_have_happened = u32::from(done.effect) != sys::TW_EFFECT_NONE;
        error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.message)
    }
}

// This is what `unwrap` and a failed `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {}", self.0.status, self.0.message)
    }
}

impl std::error::Error for Error {}

/// A failure of work, with its buffer. `?` turns it into an [`Error`].
pub struct Failure<B> {
    /// What went wrong.
    pub error: Error,
    /// It is yours again.
    pub buffer: B,
}

impl<B> fmt::Display for Failure<B> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, out)
    }
}

impl<B> fmt::Debug for Failure<B> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, out)
    }
}

impl<B> std::error::Error for Failure<B> {}

impl<B> From<Failure<B>> for Error {
    fn from(failure: Failure<B>) -> Self {
        failure.error
    }
}

/// Takes the status of the call that this thread has just made.
pub(crate) fn check(status: sys::tw_status) -> Result<(), Error> {
    if status == sys::TW_OK as sys::tw_status {
        return Ok(());
    }
    // SAFETY: the text lasts until this thread's next failure.
    let (message, errno) = unsafe { (string(sys::tw_last_error()), sys::tw_last_errno()) };
    let mut error = Error::new(Status::of(status), message);
    error.0.errno = errno;
    Err(error)
}

/// # Safety
/// `text` ends with a zero.
pub(crate) unsafe fn string(text: *const c_char) -> String {
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

pub(crate) fn c_string(text: impl AsRef<std::ffi::OsStr>) -> Result<CString, Error> {
    let text = text.as_ref();
    CString::new(std::os::unix::ffi::OsStrExt::as_bytes(text))
        .map_err(|_| Error::new(Status::BadConfiguration, format!("{text:?} has a zero byte; take it out")))
}
