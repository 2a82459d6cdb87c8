//! Starts and controls a cluster of real coordinator, relay and node processes.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use myrmex::demo::SyntheticDataset;
use myrmex_engine::Registry;
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_model::vehicle::PseudonymKey;
use myrmex_node::server::{RecordStore, TaskHandler, TaskHandlerConfig};
use myrmex_support::keyfile;
use serde_json::{Value, json};

use crate::fixtures::processes::{send_signal, wait_until};
use crate::fixtures::{MYRMEX, NODE, Row, StageResult, TestDirectory};

pub const SITES: [&str; 4] = ["ashford-police", "ashford-tolls", "brill-police", "brill-tolls"];

/// The options with which `myrmex run` reproduces the result of a cluster.
pub const CLUSTER_OPTIONS: &str = "--pseudonym-key key --pseudonym-epoch current --min-vehicles 3";

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// A child process with its captured JSON log. It is killed on drop.
pub struct ServerProcess {
    child: Child,
    log: Arc<Mutex<Vec<Value>>>,
}

impl ServerProcess {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let log = Arc::<Mutex<Vec<Value>>>::default();
        let shared_log = log.clone();
        std::thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                shared_log
                    .lock()
                    .unwrap()
                    .push(serde_json::from_str(&line).unwrap_or_else(|_| json!({ "not json": line })));
            }
        });
        Self { child, log }
    }

    pub fn get_log(&self) -> Vec<Value> {
        self.log.lock().unwrap().clone()
    }

    /// Returns the log events that contain all of `fields`.
    pub fn find_events(&self, fields: &Value) -> Vec<Value> {
        let has_fields =
            |event: &&Value| fields.as_object().unwrap().iter().all(|(key, value)| event[key] == *value);
        self.log.lock().unwrap().iter().filter(has_fields).cloned().collect()
    }

    #[track_caller]
    pub fn wait_for_event(&self, fields: &Value) -> Value {
        wait_until(&fields.to_string(), || self.find_events(fields).pop())
    }

    pub fn send_signal(&self, name: &str) {
        send_signal(self.pid(), name);
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the server exits", || self.child.try_wait().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            self.get_log().iter().for_each(|event| eprintln!("{event}"));
        }
    }
}

/// Each member's data directory is named after the member. The coordinator is named `centre`.
pub struct Cluster {
    servers: BTreeMap<String, (ServerProcess, String)>,
    pub directory: TestDirectory,
}

impl Cluster {
    pub fn start(options: &str) -> Self {
        Self::start_in(TestDirectory::new(), options)
    }

    /// Starts the coordinator on whatever `directory` already holds.
    pub fn start_in(directory: TestDirectory, options: &str) -> Self {
        let mut cluster = Self { servers: BTreeMap::new(), directory };
        cluster.directory.run_command(NODE, "keygen key --if-missing");
        cluster.start_server("centre", &format!("--listen 127.0.0.1:0 {options}"));
        cluster
    }

    /// Starts a coordinator and ingests a small simulated province into a shard for each of [`SITES`]. Starts
    /// no node.
    pub fn start_with_shards(options: &str) -> Self {
        let cluster = Self::start(options);
        ingest_province(&cluster.directory, 150);
        cluster
    }

    /// Starts the Ashford nodes under a relay named `city`, and the other nodes directly under the
    /// coordinator.
    pub fn start_province() -> Self {
        let mut cluster = Self::start_with_shards("");
        cluster.add_relay("city", "");
        SITES.iter().for_each(|site| {
            cluster.add_node(site, if site.starts_with("ashford") { "--via city" } else { "" }, "")
        });
        cluster.wait_until_online();
        cluster
    }

    pub fn start_server(&mut self, name: &str, options: &str) {
        self.servers.remove(name);
        let program = if name == "centre" { MYRMEX } else { NODE };
        let server = ServerProcess::start(
            self.directory.build_command(program, &format!("serve --data {name} {options}")),
        );
        let mut options = options.to_owned();
        if options.contains("--listen") {
            let address = wait_until("it listens", || {
                server.get_log().iter().find_map(|event| event["listen"].as_str().map(str::to_owned))
            });
            options = options.replacen("--listen 127.0.0.1:0", &format!("--listen {address}"), 1);
        }
        self.servers.insert(name.into(), (server, options));
    }

    pub fn get_address(&self, name: &str) -> String {
        self.servers[name]
            .1
            .split_whitespace()
            .skip_while(|argument| *argument != "--listen")
            .nth(1)
            .unwrap()
            .into()
    }

    pub fn get_server(&mut self, name: &str) -> &mut ServerProcess {
        &mut self.servers.get_mut(name).unwrap().0
    }

    pub fn kill_server(&mut self, name: &str) {
        let server = self.get_server(name);
        server.child.kill().unwrap();
        server.child.wait().unwrap();
    }

    /// Kills the server with SIGKILL, and starts it again with the same options.
    pub fn restart_server(&mut self, name: &str) {
        let options = self.servers[name].1.clone();
        self.start_server(name, &options);
    }

    pub fn add_node(&mut self, name: &str, invite_options: &str, options: &str) {
        let token = self.run_command(&format!("invite {name} {invite_options}"));
        let key = if options.contains("--pseudonym-key") { "" } else { "--pseudonym-key key" };
        self.start_server(name, &format!("--join {token} {key} {options}"));
    }

    pub fn add_relay(&mut self, name: &str, invite_options: &str) {
        let token = self.run_command(&format!("invite {name} --role relay {invite_options}"));
        self.start_server(name, &format!("--join {token} --listen 127.0.0.1:0"));
    }

    #[track_caller]
    pub fn run_command(&self, command_line: &str) -> String {
        self.directory.run_command(MYRMEX, &format!("{command_line} --data centre"))
    }

    #[track_caller]
    pub fn run_expecting_failure(&self, command_line: &str) -> String {
        self.directory.run_expecting_failure(MYRMEX, &format!("{command_line} --data centre"))
    }

    #[track_caller]
    pub fn run_json(&self, command_line: &str) -> Value {
        serde_json::from_str(&self.run_command(&format!("{command_line} --json"))).unwrap()
    }

    pub fn get_member(&self, name: &str) -> Value {
        self.run_json("nodes --all")
            .as_array()
            .unwrap()
            .iter()
            .find(|member| member["name"] == name)
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) {
        wait_until(&format!("{name} is {state}"), || (self.get_member(name)["state"] == state).then_some(()));
    }

    pub fn wait_until_online(&self) {
        let is_online = |member: &Value| member["online"] == true;
        wait_until("all are online", || {
            self.run_json("nodes").as_array().unwrap().iter().all(is_online).then_some(())
        });
    }

    /// Submits a job, waits for it, and fetches its result.
    #[track_caller]
    pub fn run_job(&self, command_line: &str) -> StageResult {
        self.fetch_result(&self.run_command(&format!("submit {command_line} --detach")))
    }

    #[track_caller]
    pub fn fetch_result(&self, job: &str) -> StageResult {
        self.run_command(&format!("fetch {job} --out result-{job}"));
        self.directory.open_result(&format!("result-{job}"))
    }

    /// Runs a job that must end with a partial result.
    #[track_caller]
    pub fn run_partial_job(&self, command_line: &str) -> StageResult {
        let output = self
            .directory
            .build_command(MYRMEX, &format!("{command_line} --allow-partial --data centre --out partial"))
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(3), "{}", String::from_utf8_lossy(&output.stderr));
        self.directory.open_result("partial")
    }

    pub fn read_audit_log(&self, site: &str) -> Vec<Value> {
        self.directory
            .read_file(&format!("{site}/audit.jsonl"))
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// Writes a simulated province under `sites/`, and ingests each site into a shard directory named after it.
pub fn ingest_province(directory: &TestDirectory, vehicle_count: usize) {
    SyntheticDataset::simulate_traffic(1, vehicle_count).write_sites(&directory.get_path("sites")).unwrap();
    SITES
        .iter()
        .for_each(|site| drop(directory.run_command(NODE, &format!("ingest --data {site} sites/{site}"))));
}

pub fn get_current_epoch() -> PseudonymEpoch {
    PseudonymEpoch::from_timestamp(jiff::Timestamp::now())
}

/// Returns the key of the current pseudonym epoch.
pub fn read_current_key(key_file: &Path) -> PseudonymKey {
    keyfile::read_key(key_file).unwrap().derive_epoch_key(get_current_epoch())
}

/// Returns the pseudonym that `plate` has in a new job of the cluster in `directory`.
pub fn get_pseudonym(directory: &TestDirectory, plate: &str) -> String {
    read_current_key(&directory.get_path("key")).pseudonymise_plate(plate).vehicle.to_string()
}

/// Returns a node in this process, on the data directory `site`.
pub fn create_task_handler(
    registry: Arc<Registry>,
    directory: &TestDirectory,
    site: &str,
) -> Arc<TaskHandler> {
    TaskHandler::new(TaskHandlerConfig {
        name: site.into(),
        registry,
        record_store: RecordStore::Directory(directory.get_path(site)),
        key: Some(keyfile::LOCAL_KEY),
        policy: None,
        memory_bytes: usize::MAX,
        spill_directory: directory.get_path(""),
    })
}

/// Returns the groups or classes of `result` in a form that is identical under real ids and under pseudonyms.
pub fn normalize_result(result: &StageResult, key_file: &Path) -> Vec<Row> {
    let summary = result.read_summary();
    if summary["stage"] == "classes" {
        return result.read_table("classes");
    }
    let key = read_current_key(key_file);
    let mut rows = result.read_table("groups");
    for row in rows.iter_mut().filter(|_| summary["pseudonyms"] == false) {
        row.insert("vehicle".into(), key.pseudonymise_plate(&row["vehicle"]).vehicle.to_string());
    }
    rows.sort();
    rows.extend(result.read_table("descriptions").into_iter().map(|mut row| {
        row.remove("members");
        row
    }));
    assert!(rows.len() > 10, "too little was found to compare");
    rows
}

/// Returns the normalized result of `myrmex run` with the cluster's key and privacy threshold.
pub fn run_reference_job(directory: &TestDirectory, command_line: &str) -> Vec<Row> {
    directory.run_command(MYRMEX, &format!("run {command_line} {CLUSTER_OPTIONS} --out run"));
    normalize_result(&directory.open_result("run"), &directory.get_path("key"))
}
