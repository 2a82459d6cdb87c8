//! The laws that every phase of the registry must obey.

mod combine_laws;
mod wire_types;
