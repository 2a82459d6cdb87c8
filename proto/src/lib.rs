//! The gRPC contract between nodes, relays, operators and the coordinator.
//!
//! `fleet.proto` defines the services `Enrol` and `Fleet`, and `operator.proto` defines `Operator`.
//!
//! - The *coordinator* is the root of the cluster. It queues jobs and is the certificate authority.
//! - A *member* holds a certificate and has a [`Role`]: a *node* serves the records of one *site*, a *relay*
//!   forwards tasks to its children and combines their results, and an *operator* submits jobs.
//! - A member's [`Upstream`] is the server that it dials: the coordinator or a relay. The *hub* is that
//!   server's end of the streams of its children.
//! - *Enrolment* exchanges a single-use join [`Token`] for an [`IssuedCertificate`].
//! - A *job* ([`JobSpec`]) is one run of a *stage*, which is a mining algorithm made of *phases*.
//! - A *round* runs one phase on all sites. The hub sends each child a [`Task`] with the phase's input, the
//!   *broadcast*, and receives a [`TaskResponse`] with the phase's output, the *partial*.
//! - A *frame* is a slice of a broadcast or partial, sent ahead of the message that it belongs to.

mod enum_field;
mod names;
mod states;

mod generated {
    tonic::include_proto!("myrmex.v1");
}

pub use generated::*;
pub use states::SiteState;
