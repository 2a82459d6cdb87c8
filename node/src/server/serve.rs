//! `myrmex-node serve`: joins the cluster if necessary, then runs as a source node or a relay, according to
//! its role.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use myrmex_engine::Registry;
use myrmex_model::vehicle::PseudonymKey;
use myrmex_net::enrolment::{Credentials, is_refusal, redeem_token};
use myrmex_net::hub::Hub;
use myrmex_net::identity::Identity;
use myrmex_net::service::{DEFAULT_LISTEN, SharedServerOptions, metrics};
use myrmex_net::transport::{Backoff, DEFAULT_PORT, Dialer, Listener, with_default_port};
use myrmex_net::uplink::{self, Responder};
use myrmex_net::{format_error_chain, run_blocking, token};
use myrmex_proto::{MemberStatus, Role};
use myrmex_support::secure_fs;
use tokio::sync::watch;

use super::link_status::LinkStatus;
use super::member_status::read_member_status;
use super::relay::Relay;
use super::session::RecordStore;
use super::table_expiry::enforce_table_retention;
use super::task_handler::{TaskHandler, TaskHandlerConfig};
use crate::policy::{Policy, pseudonym_lifetime};
use myrmex_ingest::IngestOptions;
use myrmex_storage::is_shard;
use myrmex_support::keyfile;
use myrmex_support::resources::ResourceOptions;

/// Interval at which the shard is polled, which bounds how soon `myrmex nodes` shows an ingest.
const SHARD_POLL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, clap::Args)]
pub struct ServeArgs {
    /// The node's data directory: its shard, identity, policy and audit log
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,

    /// A token from `myrmex invite`; needed only the first time
    #[arg(long, value_name = "TOKEN", conflicts_with = "join_file")]
    pub join: Option<String>,

    /// A file that holds the token, which keeps it out of the list of processes
    #[arg(long, value_name = "FILE")]
    pub join_file: Option<PathBuf>,

    /// The key that all sites share [default: pseudonym.key in the data directory]
    #[arg(long, value_name = "FILE")]
    pub pseudonym_key: Option<PathBuf>,

    /// Dial this address from now on, and not the one in the token
    #[arg(long, value_name = "ADDR")]
    pub upstream: Option<String>,

    /// For a relay: where it listens for its children [default: 0.0.0.0:7443]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,

    /// For a relay: the address that its children dial [default: this machine's name]
    #[arg(long, value_name = "ADDR")]
    pub advertise: Option<String>,

    /// Ingest every file that is added to this directory or appended to
    #[arg(long, value_name = "DIR", help_heading = "Reading files")]
    pub watch: Option<PathBuf>,

    #[command(flatten)]
    pub ingest_options: IngestOptions,

    #[command(flatten)]
    pub resources: ResourceOptions,

    #[command(flatten)]
    pub operations: SharedServerOptions,
}

impl ServeArgs {
    /// Returns only with an error, such as a revocation. `listen` opens a relay's port.
    pub async fn run_server(
        self,
        registry: Arc<Registry>,
        dial: Dialer,
        listen: impl AsyncFnOnce(&str) -> Result<Listener>,
    ) -> Result<()> {
        let stored_role = Identity::read_from_directory(&self.data)?.map(|identity| identity.role);
        ensure!(
            stored_role != Some(Role::Operator),
            "{} is the directory of a coordinator or an operator; a node needs its own",
            self.data.display()
        );
        let _directory_lock = secure_fs::lock_directory(&self.data)?;
        pseudonym_lifetime::record_upgrade(&self.data, stored_role == Some(Role::Node))?;
        let key = read_site_key(&self.data, self.pseudonym_key.as_deref())?;
        let link = watch::Sender::new(LinkStatus::new(key.as_ref()));
        link.borrow().write_to_directory(&self.data);
        let identity = self.load_identity(&dial, &link).await?;
        let name = identity.name.clone();
        let role = identity.role;
        let credentials = Arc::new(Credentials::new(&self.data, identity, dial));
        match role {
            Role::Operator => bail!("{name} is an operator, not a node: use the token with `myrmex join`"),
            Role::Relay => {
                ensure!(
                    self.watch.is_none(),
                    "{name} was invited as a relay, which holds no records: omit --watch"
                );
                let listener = listen(self.listen.as_deref().unwrap_or(DEFAULT_LISTEN)).await?;
                let address = listener.get_public_address(self.advertise.as_deref());
                tracing::info!(name, listen = %listener.local, advertise = address, "serving as a relay");
                let own_status = MemberStatus { address, ..read_member_status(&name, None, &registry) };
                let hub = Hub::new(&name, registry, self.operations.max_answer.amount() as usize);
                let relay = Arc::new(Relay { hub, status: own_status });
                let children = relay.serve_children(listener, credentials.clone());
                self.run_uplink(&credentials, relay.clone(), &link, children).await
            }
            Role::Node => {
                ensure!(
                    self.listen.is_none(),
                    "{name} was invited as a node, which opens no port: omit --listen, or invite it with --role relay"
                );
                Policy::write_if_missing(&self.data)?;
                Policy::read_from_directory(&self.data, &registry)?;
                if !is_shard(&self.data) && self.watch.is_none() {
                    tracing::warn!(data = %self.data.display(), "nothing has been ingested into this directory yet");
                }
                if key.is_none() {
                    tracing::warn!("there is no pseudonym key, so stages that name vehicles will be refused");
                }
                tracing::info!(name, "serving as a node");
                let data = self.data.canonicalize()?;
                let record_store = RecordStore::Directory(data.clone());
                let memory_bytes = self.resources.get_record_budget_bytes();
                let table_expiry = enforce_table_retention(data.clone(), registry.clone());
                let source = TaskHandler::new(TaskHandlerConfig {
                    name,
                    registry,
                    record_store,
                    key,
                    policy: None,
                    memory_bytes,
                    spill_directory: data,
                });
                let background_tasks = async {
                    tokio::try_join!(
                        poll_shard(source.clone()),
                        self.watch_directory(link.clone()),
                        table_expiry
                    )
                    .map(drop)
                };
                self.run_uplink(&credentials, source.clone(), &link, background_tasks).await
            }
        }
    }

    async fn load_identity(&self, dial: &Dialer, link: &watch::Sender<LinkStatus>) -> Result<Identity> {
        let stored_identity = Identity::read_from_directory(&self.data)?;
        // The token file may have been deleted after the token was redeemed.
        let file = self.join_file.as_ref().filter(|file| stored_identity.is_none() || file.exists());
        let read = |file: &PathBuf| {
            std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
        };
        let mut identity = match file.map(read).transpose()?.or(self.join.clone()) {
            Some(text) => self.join_cluster(&text, dial, link).await?,
            None => stored_identity.with_context(|| {
                format!(
                    "{} has not joined a cluster: give --join with a token from `myrmex invite`",
                    self.data.display()
                )
            })?,
        };
        let upstream = self.upstream.as_ref().map(|address| with_default_port(address, DEFAULT_PORT));
        if let Some(address) = upstream.filter(|address| *address != identity.address) {
            identity.address = address;
            identity.write_to_directory(&self.data)?;
        }
        Ok(identity)
    }

    /// Retries until the coordinator accepts or refuses, because it may start later than its nodes.
    async fn join_cluster(
        &self,
        text: &str,
        dial: &Dialer,
        link: &watch::Sender<LinkStatus>,
    ) -> Result<Identity> {
        let token = token::decode_token(text)?;
        let mut backoff = Backoff::default();
        ensure!(token.role() != Role::Operator, "the token is for an operator: use it with `myrmex join`");
        loop {
            match redeem_token(&self.data, &token, self.upstream.as_deref(), dial).await {
                Ok(identity) => return Ok(identity),
                Err(refusal) if is_refusal(&refusal) => {
                    return Err(anyhow!(format_error_chain(&refusal)).context("cannot join"));
                }
                Err(error) => {
                    if backoff.should_log_failure() {
                        tracing::warn!(error = format_error_chain(&error), "cannot join yet; retrying");
                    }
                    self.set_link(link, Err(format_error_chain(&error)));
                }
            }
            backoff.sleep().await;
        }
    }

    async fn watch_directory(&self, link: watch::Sender<LinkStatus>) -> Result<()> {
        let Self { watch: Some(directory), data, ingest_options, resources, .. } = self.clone() else {
            return Ok(());
        };
        // The loop stops when this future, and with it `_stop_receiver`, is dropped.
        let (stop_sender, _stop_receiver) = tokio::sync::oneshot::channel::<()>();
        run_blocking(move || {
            myrmex_ingest::watch_directory(
                &data,
                &directory,
                &ingest_options,
                resources.get_record_budget_bytes(),
                &|| stop_sender.is_closed(),
                &|error| {
                    link.send_modify(|status| {
                        status.watch_error = error;
                        status.write_to_directory(&data);
                    })
                },
            )
        })
        .await
    }

    fn set_link(&self, link: &watch::Sender<LinkStatus>, state: Result<(), String>) {
        let updated = LinkStatus { connected: state.is_ok(), error: state.err(), ..link.borrow().clone() };
        if link.send_replace(updated.clone()) != updated {
            updated.write_to_directory(&self.data);
        }
    }

    async fn run_uplink(
        &self,
        credentials: &Arc<Credentials>,
        responder: Arc<dyn Responder>,
        link: &watch::Sender<LinkStatus>,
        background_tasks: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let connections = Arc::new(AtomicU64::new(0));
        let on_link = |state: Result<(), String>| {
            connections.fetch_add(state.is_ok().into(), Ordering::Relaxed);
            self.set_link(link, state);
        };
        let metrics = metrics::serve_metrics(self.operations.metrics, {
            let credentials = credentials.clone();
            let responder = responder.clone();
            let link = link.subscribe();
            let connections = connections.clone();
            move |metrics| {
                let unlabelled = |value| [(Vec::new(), value)];
                metrics.add_gauge(
                    "connected",
                    "Whether it is attached upstream",
                    unlabelled(link.borrow().connected.into()),
                );
                metrics.add_counter(
                    "connections",
                    "How often it has attached",
                    [(Vec::new(), connections.load(Ordering::Relaxed))],
                );
                let expires = credentials.get_identity().expires.as_second() as f64;
                metrics.add_gauge(
                    "certificate_expiry_timestamp_seconds",
                    "When its certificate expires",
                    unlabelled(expires),
                );
                metrics.add_site_gauges(&responder.get_statuses());
                Ok(())
            }
        });
        tokio::select! {
            refusal = uplink::maintain_uplink(credentials, responder, on_link) => {
                self.set_link(link, Err(refusal.to_string()));
                Err(refusal)
            }
            result = background_tasks => result,
            result = metrics => result,
        }
    }
}

/// Reads the key in `key_file`, or else the one in `data_directory`, if there is one.
pub fn read_site_key(data_directory: &Path, key_file: Option<&Path>) -> Result<Option<PseudonymKey>> {
    let default_file = Some(data_directory.join(keyfile::DEFAULT_FILE_NAME)).filter(|file| file.exists());
    key_file.or(default_file.as_deref()).map(keyfile::read_key).transpose()
}

async fn poll_shard(source: Arc<TaskHandler>) -> Result<()> {
    loop {
        tokio::time::sleep(SHARD_POLL_INTERVAL).await;
        let source = source.clone();
        tokio::task::spawn_blocking(move || source.refresh_status()).await?;
    }
}
