//! The `myrmex-node` program.
//!
//! - A *source node* holds one site's *shard*, and runs Map and Combine on it.
//! - A *relay* combines the partials of the nodes that attach to it.
//! - A *task* is the request for one round, and the site's *policy* decides whether the node runs it.
//!
//! Each module imports only those that follow it: [`cli`], [`server`], `erasure`, [`policy`], [`execution`],
//! `sealed_ids`.

pub mod cli;
mod erasure;
pub mod execution;
pub mod policy;
mod sealed_ids;
pub mod server;
