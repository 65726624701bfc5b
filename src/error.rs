//! The one error type: what failed, why, and what the caller should do about it.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::text::printable;

/// A result whose error is shardfs's own.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Nothing has that name: correct the name.
    NotFound,
    /// The store refuses access: correct the credentials or the permissions.
    Denied,
    /// The store or the system rejects this in the current setup: change the setup.
    Refused,
    /// The store or the system failed, perhaps temporarily: try again later.
    Unavailable,
    /// The object has changed since it was looked up: look it up again.
    Stale,
    /// The data is damaged, or past one of the stated limits: replace it.
    Damaged,
    /// The request makes no sense: correct the arguments.
    Usage,
}

/// A failure, with the object or path that it concerns and its cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{subject}: {cause}")]
pub struct Error {
    kind: ErrorKind,
    subject: Arc<str>,
    cause: Arc<str>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, subject: impl Display, cause: impl Display) -> Self {
        // Escape both: they quote names from datasets and are printed to terminals.
        Self {
            kind,
            subject: printable(subject.to_string().as_bytes()).into(),
            cause: printable(cause.to_string().as_bytes()).into(),
        }
    }

    pub(crate) fn not_found(subject: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, subject, cause)
    }

    pub(crate) fn denied(subject: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Denied, subject, cause)
    }

    pub(crate) fn refused(subject: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Refused, subject, cause)
    }

    pub(crate) fn unavailable(subject: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, subject, cause)
    }

    pub(crate) fn stale(subject: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Stale, subject, cause)
    }

    pub(crate) fn damaged(subject: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Damaged, subject, cause)
    }

    pub(crate) fn usage(subject: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Usage, subject, cause)
    }

    /// What the caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The object, path or option that the failure concerns.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// What went wrong and, if known, how to fix it.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

/// The innermost source of a library's error, which is the most specific message.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
