//! The error type of stages and of the engine.

/// The reason why a stage failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's request is invalid; the message says what to change.
    #[error("{0}")]
    Invalid(String),
    /// A peer sent a message that violates this version's protocol.
    #[error("malformed message: {0}")]
    Malformed(String),
    /// Records could not be read, or a site could not be reached.
    #[error("{0}")]
    Unavailable(String),
}

pub type Result<T> = std::result::Result<T, Error>;
