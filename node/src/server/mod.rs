//! The long-running side of a node or relay: its uplink, and the tasks that arrive on it.

mod link_status;
mod member_status;
mod relay;
mod serve;
mod session;
mod table_expiry;
mod task_handler;
mod vehicle_requests;

pub use link_status::LinkStatus;
pub use member_status::read_member_status;
pub use serve::ServeArgs;
pub(crate) use serve::read_site_key;
pub use session::RecordStore;
pub use task_handler::{TaskHandler, TaskHandlerConfig};
