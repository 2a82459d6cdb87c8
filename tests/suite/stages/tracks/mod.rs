//! Tests the stages for GPS fixes on synthetic tracks with known trips and stays.

mod areas;
mod partition_invariance;
mod prepare;
mod similar;

mod trips;
