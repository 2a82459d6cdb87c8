//! `myrmex serve`: opens the store, and runs the gRPC services, the job queue and the console.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::OptionFuture;
use myrmex_engine::Registry;
use myrmex_model::units::{Milliseconds, Quantity};
use myrmex_net::hub::Hub;
use myrmex_net::identity::{Identity, generate_key};
use myrmex_net::service::{DEFAULT_LISTEN, MAX_ENROL_BYTES, SharedServerOptions, build_grpc_server, metrics};
use myrmex_net::tls;
use myrmex_net::transport::Listener;
use myrmex_proto::enrol_server::EnrolServer;
use myrmex_proto::operator_server::OperatorServer;
use myrmex_proto::{Member, Role};
use myrmex_storage::is_shard;
use myrmex_support::secure_fs;
use rcgen::{KeyPair, PublicKeyData};

use super::authority::CertificateAuthority;
use super::coordinator::Coordinator;
use super::erasure::ErasureQueue;
use super::retention::{RetentionOptions, enforce_retention};
use super::services::GrpcServices;
use crate::console::{ConsoleOptions, create_console};
use crate::jobs::{JobBackend, JobQueue};
use crate::result::TileOptions;
use crate::store::{LOCAL_OPERATOR, Store};

#[derive(Clone, clap::Args)]
pub struct ServeArgs {
    /// The coordinator's directory: its keys, members, jobs and results. It is created if it does not exist
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,

    /// Where it listens for nodes, relays and operators
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    pub listen: String,

    /// The address that goes into tokens [default: this machine's name]
    #[arg(long, value_name = "ADDR")]
    pub advertise: Option<String>,

    /// How long a certificate lasts; its holder renews it halfway
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    pub certificate_life: Quantity<Milliseconds>,

    #[command(flatten)]
    pub retention_options: RetentionOptions,

    #[command(flatten)]
    pub console_options: ConsoleOptions,

    #[command(flatten)]
    pub tile_options: TileOptions,

    #[command(flatten)]
    pub operations: SharedServerOptions,
}

impl ServeArgs {
    /// Serves until an error occurs. `listen` binds each address.
    pub async fn run_server(
        self,
        registry: Arc<Registry>,
        listen: impl AsyncFn(&str) -> Result<Listener>,
    ) -> Result<()> {
        let lifetime = Duration::from_millis(self.certificate_life.amount() as u64);
        ensure!(
            (2..=3650 * 86_400).contains(&lifetime.as_secs()),
            "--certificate-life must be between 2s and 3650d, not {}s",
            lifetime.as_secs()
        );
        let retention_policy = self.retention_options.build_policy()?;
        let is_usable = Store::has_database(&self.data)
            || (Identity::read_from_directory(&self.data)?.is_none() && !is_shard(&self.data));
        ensure!(
            is_usable,
            "{} is the directory of a node or an operator; the coordinator needs its own",
            self.data.display()
        );
        let _directory_lock = secure_fs::lock_directory(&self.data)?;
        let listener = listen(&self.listen).await?;
        let mut coordinator = self.open_coordinator(registry, lifetime, &listener)?;
        let console_listener =
            self.console_options.bind_listener(&self.data, self.advertise.as_deref(), &listen).await?;
        let (console, console_server) = console_listener
            .map(|console_listener| create_console(coordinator.queue.clone(), console_listener))
            .unzip();
        coordinator.console = console;
        let coordinator = Arc::new(coordinator);
        tracing::info!(listen = %listener.local, advertise = coordinator.advertised, "serving as the coordinator");

        let server = Member { role: Role::Relay.into(), ..Member::default() };
        let key = generate_key()?;
        let signer = coordinator.clone();
        // Signing takes microseconds, so each handshake gets a new certificate and none needs renewal.
        let incoming = tls::accept_members(listener, move || {
            signer.authority.issue_identity(&server, &key, String::new())
        });
        let grpc = build_grpc_server()
            .add_service(
                EnrolServer::new(GrpcServices(coordinator.clone()))
                    .max_decoding_message_size(MAX_ENROL_BYTES),
            )
            .add_service(OperatorServer::new(GrpcServices(coordinator.clone())))
            .add_service(coordinator.hub.create_service());
        let was_restored = coordinator.store.was_restored()?;
        let metrics_source = coordinator.clone();
        tokio::select! {
            failed = grpc.serve_with_incoming(incoming) => Ok(failed?),
            failed = coordinator.queue.process_jobs() => failed,
            Some(failed) = OptionFuture::from(console_server) => failed,
            never = enforce_retention(coordinator.store.clone(), retention_policy) => match never {},
            never = coordinator.process_erasures(was_restored) => match never {},
            failed = coordinator.persist_member_statuses() => failed,
            failed = metrics::serve_metrics(self.operations.metrics, move |metrics| metrics_source.collect_metrics(metrics)) => failed,
        }
    }

    fn open_coordinator(
        &self,
        registry: Arc<Registry>,
        lifetime: Duration,
        listener: &Listener,
    ) -> Result<Coordinator> {
        let store = Arc::new(Store::open(&self.data, CertificateAuthority::generate_keys)?);
        let keys = store.get_keys()?;
        let scratch = self.data.join(".scratch");
        if scratch.exists() {
            std::fs::remove_dir_all(&scratch)?;
        }
        secure_fs::create_directory(&scratch)?;
        let hub = Hub::new("", registry, self.operations.max_answer.amount() as usize);
        let coordinator = Coordinator {
            queue: JobQueue::new(
                store.clone(),
                JobBackend::Cluster(hub.clone()),
                self.tile_options.tiles.clone(),
                scratch,
            ),
            erasures: ErasureQueue::default(),
            data_directory: self.data.clone(),
            store,
            hub,
            authority: CertificateAuthority::new(&keys, lifetime)?,
            advertised: listener.get_public_address(self.advertise.as_deref()),
            membership_lock: Mutex::default(),
            console: None,
        };
        coordinator.suspend_pending_sites()?;
        let key = KeyPair::try_from(keys.local_key)?;
        let hash = tls::hash_public_key(&key.subject_public_key_info());
        let local = Member {
            name: LOCAL_OPERATOR.into(),
            role: Role::Operator.into(),
            key: hash,
            via: String::new(),
        };
        coordinator.update_members(|_| coordinator.store.enrol_member(&local))?;
        coordinator
            .authority
            .issue_identity(&local, &key, listener.get_local_address())?
            .write_to_directory(&self.data)?;
        Ok(coordinator)
    }
}
