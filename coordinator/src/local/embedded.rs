//! Nodes that run inside this process.
//!
//! They use the same gRPC hub as remote nodes, over in-memory pipes. There is no port and no socket
//! file, so they are unreachable from outside the process.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use myrmex_engine::{PrivacyLimits, Registry};
use myrmex_model::codec::MAX_BYTES;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::vehicle::PseudonymKey;
use myrmex_net::connection::{AcceptedSocket, MonitoredSocket};
use myrmex_net::hub::Hub;
use myrmex_net::tls;
use myrmex_net::uplink::{self, Responder};
use myrmex_node::policy::Policy;
use myrmex_node::server::RecordStore;
use myrmex_node::server::{TaskHandler, TaskHandlerConfig};
use myrmex_proto::{ActiveJob, JobSpec, Member, RoundEntry};
use myrmex_storage::SiteTableBuffer;
use myrmex_storage::spill_buffer::SpillSettings;
use tokio::sync::watch;
use tokio_stream::StreamExt;
use tonic::transport::Server;

use crate::driver::JobResult;
use crate::driver::{JobConfig, JobDriver};
use crate::local::sites::LocalSite;

const PIPE_BYTES: usize = 1 << 18;

/// The configuration that all embedded nodes share.
pub struct EmbeddedNodes {
    pub registry: Arc<Registry>,
    pub key: PseudonymKey,
    pub min_vehicles: u32,
    /// Memory budget of each node. Records beyond it spill to `scratch`.
    pub memory_bytes: usize,
    pub scratch: PathBuf,
    /// The command's `--timezone`, for jobs that give none.
    pub default_timezone: Option<String>,
}

impl EmbeddedNodes {
    /// Runs `job` as the owner of the records, with one node per site for the duration of the job.
    pub async fn run_job(
        &self,
        sites: Vec<LocalSite>,
        job: JobSpec,
        rounds: watch::Sender<Vec<RoundEntry>>,
    ) -> Result<JobResult> {
        let notes: Vec<String> = sites
            .iter()
            .flat_map(|site| site.notes.iter().map(|note| format!("{}: {note}", site.name)))
            .collect();
        let rejected = sites.iter().map(|site| (site.name.clone(), site.records.rejected_files.clone()));
        let mut rejected: Vec<_> = rejected.collect();
        rejected.sort();
        let mut filter: RecordFilter = serde_json::from_str(&job.filter)?;
        filter.timezone = filter.timezone.or_else(|| self.default_timezone.clone());
        let config = JobConfig {
            job: JobSpec {
                reason: "its owner's own run".into(),
                filter: serde_json::to_string(&filter)?,
                ..job
            },
            sites: sites.iter().map(|site| site.name.clone()).collect(),
            allow_partial: false,
            // An embedded node is never offline: if it stops, the job fails.
            offline_timeout: Duration::MAX,
            round_timeout: Duration::MAX,
            owns_records: true,
        };
        let tables = Arc::new(SiteTableBuffer::new(&SpillSettings::new(&self.scratch, self.memory_bytes)));
        let hub = Hub::new("", self.registry.clone(), MAX_BYTES);
        let nodes =
            serve_nodes(&hub, sites.into_iter().map(|site| self.build_node_config(site, &tables)).collect());
        let (output, mut summary) = tokio::select! {
            biased;
            result = JobDriver::new(hub, config, None, rounds).run_job() => result,
            stopped = nodes => Err(stopped.err().unwrap_or_else(|| anyhow!("an embedded node stopped before the job ended"))),
        }?;
        summary.notes.extend(notes);
        Ok(JobResult { output, summary, tables: Some(tables), rejected })
    }

    fn build_node_config(&self, site: LocalSite, tables: &Arc<SiteTableBuffer>) -> TaskHandlerConfig {
        // A threshold above 1 requests the result of a cluster.
        let limits =
            if self.min_vehicles > 1 { PrivacyLimits::default() } else { PrivacyLimits::UNRESTRICTED };
        let policy = Policy {
            min_vehicles: self.min_vehicles,
            places: true,
            reveal: true,
            pseudonym_days: 0,
            limits,
            ..Policy::default()
        };
        TaskHandlerConfig {
            name: site.name,
            registry: self.registry.clone(),
            record_store: RecordStore::InMemory(Mutex::new(Some(site.records)).into(), tables.clone()),
            key: Some(self.key.clone()),
            policy: Some(policy),
            memory_bytes: self.memory_bytes,
            spill_directory: self.scratch.clone(),
        }
    }
}

/// Ends the node's active job on drop, because a node keeps working after it loses its connection.
struct NodeGuard(Arc<TaskHandler>);

impl Drop for NodeGuard {
    fn drop(&mut self) {
        self.0.clone().set_active_job(ActiveJob { job_id: Some(String::new()) });
    }
}

/// Serves `hub` and one node per element of `configs`. The future completes only if one of them fails.
fn serve_nodes(hub: &Arc<Hub>, configs: Vec<TaskHandlerConfig>) -> impl Future<Output = Result<()>> + use<> {
    // The pipes are private to this process, so the name can serve as the key.
    let member = |config: &TaskHandlerConfig| Member {
        name: config.name.clone(),
        key: config.name.clone(),
        ..Member::default()
    };
    hub.set_members(configs.iter().map(member).collect());
    let mut accepted = Vec::new();
    let mut nodes = Vec::new();
    for config in configs {
        let (node_stream, hub_stream) = tokio::io::duplex(PIPE_BYTES);
        let socket = MonitoredSocket::without_timeout(Box::new(hub_stream));
        let mut peer = socket.peer.clone();
        peer.key = Some(config.name.clone());
        accepted.push(io::Result::Ok(AcceptedSocket { socket: Box::new(socket), peer }));
        nodes.push(async {
            let node = NodeGuard(TaskHandler::new(config));
            uplink::attach_to_hub(tls::create_channel(Box::new(node_stream)).await?, node.0.clone(), || {})
                .await
        });
    }
    let fleet_service = hub.create_service();
    let server = Server::builder()
        .serve_with_incoming(fleet_service, tokio_stream::iter(accepted).chain(tokio_stream::pending()));
    async move { tokio::try_join!(async { Ok(server.await?) }, try_join_all(nodes)).map(drop) }
}
