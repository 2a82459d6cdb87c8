//! The coordinator of a cluster (`myrmex serve`), and the client that operators reach it with.

mod authority;
pub mod client;
mod coordinator;
mod erasure;
mod membership;
mod retention;
mod serve;
mod services;

pub(crate) use authority::CertificateAuthority;
pub use serve::ServeArgs;
