//! Clusters of real processes, of containers, and in a simulated network.

mod containers;
mod disclosure;
mod disk_search;
mod embedded_nodes;
mod enrolment;
mod erasure;
mod expiry;
mod faults;
mod forged_tasks;
mod handshakes;
pub mod harness;
mod ingest_crashes;
mod jobs;
mod leaks;
mod limits;
mod movement;
mod operations;
mod policy;
mod protocol_violations;
mod proxy;
mod restore;
mod result_lifecycle;
mod search;
mod simulation;
mod stored_messages;
mod tracks;
mod vehicle_stages;
