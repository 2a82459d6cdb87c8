//! Runs the real coordinator, relay and nodes, with TLS and their stores, under seeded faults in a simulated
//! network with a virtual clock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches};
use myrmex::cluster::client::Client;
use myrmex::result::Destination;
use myrmex_net::transport::{Dialer, Listener, Socket};
use myrmex_proto::{InviteRequest, MembersRequest, Role, SubmitRequest};
use myrmex_stages::registry;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use turmoil::Sim;

use super::harness::{SITES, ingest_province, normalize_result, run_reference_job};
use crate::fixtures::{NODE, Row, TestDirectory};

/// The default of `--wait`.
const SITE_TIMEOUT: Duration = Duration::from_secs(120);

/// A job that has not ended after this simulated duration is considered hung.
const JOB_TIMEOUT: Duration = Duration::from_secs(400);

/// Each member with its upstream server.
const LINKS: [(&str, &str); 5] =
    [("city", "centre"), (SITES[0], "city"), (SITES[1], "city"), (SITES[2], "centre"), (SITES[3], "centre")];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash(&'static str),
    Partition(&'static str, &'static str),
    OneWay(&'static str, &'static str),
    /// Messages are held until recovery, and none is dropped.
    Stall(&'static str, &'static str),
}

impl Fault {
    fn inject_into(self, sim: &mut Sim<'_>) {
        match self {
            Self::Crash(host) => sim.crash(host),
            Self::Partition(a, b) => sim.partition(a, b),
            Self::OneWay(from, to) => sim.partition_oneway(from, to),
            Self::Stall(a, b) => sim.hold(a, b),
        }
    }

    fn remove_from(self, sim: &mut Sim<'_>) {
        match self {
            Self::Crash(host) => sim.bounce(host),
            Self::Partition(a, b) | Self::OneWay(a, b) => sim.repair(a, b),
            Self::Stall(a, b) => sim.release(a, b),
        }
    }
}

#[derive(Debug)]
struct FaultSchedule {
    stage: &'static str,
    allow_partial: bool,
    /// The time since submission, the fault, and whether it starts (true) or ends (false).
    events: Vec<(Duration, Fault, bool)>,
    /// The sites that a permanent fault disconnects.
    unreachable_sites: Vec<&'static str>,
}

impl FaultSchedule {
    fn from_seed(seed: u64) -> Self {
        let rng = &mut Pcg64::seed_from_u64(seed);
        let permanent_link = seed.is_multiple_of(5).then(|| LINKS[rng.random_range(0..LINKS.len())]);
        let mut events = Vec::new();
        let mut start_time = Duration::ZERO;
        for _ in 0..rng.random_range(1..=4) {
            let (member, server) =
                [&LINKS[..], &[("operator", "centre")]].concat()[rng.random_range(0..=LINKS.len())];
            let fault = match rng.random_range(0..7) {
                0 | 1 if member != "operator" => Fault::Crash(member),
                0..=2 => Fault::Crash(server),
                3 => Fault::Partition(member, server),
                4 => Fault::OneWay(member, server),
                5 => Fault::OneWay(server, member),
                _ => Fault::Stall(member, server),
            };
            // Recovery from another fault of the same member would also end the permanent fault.
            if permanent_link
                .is_some_and(|(offline_member, _)| offline_member == member || offline_member == server)
            {
                continue;
            }
            start_time += Duration::from_millis(rng.random_range(0..900));
            let max_duration_ms = if rng.random_bool(0.3) { 25_000 } else { 1500 };
            events.extend([
                (start_time, fault, true),
                (start_time + Duration::from_millis(rng.random_range(1..max_duration_ms)), fault, false),
            ]);
        }
        events.extend(permanent_link.map(|(member, server)| {
            let fault =
                if rng.random_bool(0.5) { Fault::Crash(member) } else { Fault::Partition(member, server) };
            (Duration::from_millis(rng.random_range(0..1500)), fault, true)
        }));
        events.sort_by_key(|event| std::cmp::Reverse(event.0));
        let is_unreachable = |(site, server): &&(&str, &str)| {
            *site != "city"
                && permanent_link
                    .is_some_and(|(offline_member, _)| offline_member == *site || offline_member == *server)
        };
        Self {
            stage: if rng.random_bool(0.7) { "groups" } else { "classes" },
            allow_partial: rng.random_bool(0.5),
            unreachable_sites: LINKS.iter().filter(is_unreachable).map(|link| link.0).collect(),
            events,
        }
    }
}

fn create_dialer() -> Dialer {
    Arc::new(|address| {
        Box::pin(async move { Ok(Box::new(turmoil::net::TcpStream::connect(address).await?) as Socket) })
    })
}

async fn bind_listener(address: &str) -> anyhow::Result<Listener> {
    let listener = turmoil::net::TcpListener::bind(address).await?;
    let local = listener.local_addr()?;
    let sockets = futures_util::stream::unfold(listener, async |listener| {
        Some((Box::new(listener.accept().await.ok()?.0) as Socket, listener))
    });
    Ok(Listener { sockets: Box::pin(sockets), local })
}

fn parse_arguments<A: Args + FromArgMatches>(line: &str) -> A {
    A::from_arg_matches(
        &A::augment_args(Command::new("serve"))
            .no_binary_name(true)
            .get_matches_from(line.split_whitespace()),
    )
    .unwrap()
}

fn add_hosts(sim: &mut Sim<'_>, directory: &TestDirectory, source_directory: &TestDirectory) {
    let format_path = |name: &str| directory.get_path(name).display().to_string();
    let centre: myrmex::cluster::ServeArgs =
        parse_arguments(&format!("--data {} --advertise centre --console off", format_path("centre")));
    sim.host("centre", move || {
        let centre = centre.clone();
        async move { Ok(centre.run_server(registry().into(), bind_listener).await?) }
    });
    for (name, _) in LINKS {
        let role_options = if name == "city" {
            "--advertise city".into()
        } else {
            format!("--pseudonym-key {}", source_directory.get_path("key").display())
        };
        let member: myrmex_node::server::ServeArgs = parse_arguments(&format!(
            "--data {} --join-file {}.token {role_options}",
            format_path(name),
            format_path(name)
        ));
        sim.host(name, move || {
            let member = member.clone();
            async move {
                while !member.join_file.as_ref().unwrap().exists() {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Ok(member.run_server(registry().into(), create_dialer(), bind_listener).await?)
            }
        });
    }
}

/// Enrols all members, submits the job, and fetches its result from another simulated host. Returns whether
/// any task was retried.
async fn run_operator(
    root: PathBuf,
    request: SubmitRequest,
    on_submit: impl FnOnce(),
) -> anyhow::Result<bool> {
    let coordinator_dialer: Dialer = Arc::new(|_| create_dialer()("centre:7443".into()));
    let mut client = Client::new(&root.join("centre"), coordinator_dialer);
    client.retry_timeout = JOB_TIMEOUT;
    for (name, server) in LINKS {
        let role = if name == "city" { Role::Relay } else { Role::Node };
        let invite = InviteRequest {
            name: name.into(),
            role: role.into(),
            via: server.replace("centre", ""),
            ttl_seconds: 3600,
        };
        std::fs::write(
            root.join(format!("{name}.token")),
            client.call_with_retry(async |operator| operator.invite(invite.clone()).await).await?.token,
        )?;
    }
    while client
        .call_with_retry(async |operator| operator.members(MembersRequest {}).await)
        .await?
        .members
        .iter()
        .filter(|member| member.online)
        .count()
        < LINKS.len()
    {}
    on_submit();
    let job = client.call_with_retry(async |operator| operator.submit(request.clone()).await).await?.job;
    let detail = client.follow_job(job).await?;
    client.fetch_result(detail, &Destination::prepare_directory(&root.join("result"))?).await?;
    Ok(client
        .get_job(job)
        .await?
        .rounds
        .iter()
        .flat_map(|round| &round.sites)
        .any(|site| site.attempt_count > 1))
}

fn simulate_schedule(
    seed: u64,
    schedule: &FaultSchedule,
    source_directory: &TestDirectory,
) -> (TestDirectory, Result<bool, String>) {
    let directory = TestDirectory::new();
    source_directory
        .run_command("cp", &format!("-R {} {}", SITES.join(" "), directory.get_path("").display()));
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .tick_duration(Duration::from_millis(20))
        .min_message_latency(Duration::from_millis(5))
        .max_message_latency(Duration::from_millis(100))
        .tcp_capacity(4096)
        .simulation_duration(JOB_TIMEOUT)
        .build();
    add_hosts(&mut sim, &directory, source_directory);
    let request = SubmitRequest {
        id: format!("job {seed}"),
        stage: schedule.stage.into(),
        params: registry().get_stage(schedule.stage).unwrap().parse(&[]).unwrap().to_string(),
        filter: "{}".into(),
        allow_partial: schedule.allow_partial,
        wait_milliseconds: SITE_TIMEOUT.as_millis() as u64,
        round_limit_milliseconds: 3_600_000,
        ..SubmitRequest::default()
    };
    let submitted = Rc::new(RefCell::new(None));
    let outcome = Rc::new(RefCell::new(None));
    let submit_time = submitted.clone();
    let outcome_slot = outcome.clone();
    let root = directory.get_path("");
    sim.client("operator", async move {
        let outcome =
            run_operator(root, request, || *submit_time.borrow_mut() = turmoil::sim_elapsed()).await;
        *outcome_slot.borrow_mut() = Some(outcome.map_err(|error| format!("{error:#}")));
        Ok(())
    });
    let mut events = schedule.events.clone();
    while !sim.step().unwrap_or_else(|error| panic!("seed {seed}: {error}: {schedule:?}")) {
        let elapsed = submitted.borrow().map(|submitted| sim.elapsed().saturating_sub(submitted));
        while let Some((_, fault, is_start)) =
            events.pop_if(|event| elapsed.is_some_and(|elapsed| elapsed >= event.0))
        {
            if is_start { fault.inject_into(&mut sim) } else { fault.remove_from(&mut sim) }
        }
    }
    (directory, outcome.take().unwrap())
}

fn check_schedules(seeds: std::ops::Range<u64>) {
    let source_directory = TestDirectory::new();
    source_directory.run_command(NODE, "keygen key");
    ingest_province(&source_directory, 30);
    let mut expected = BTreeMap::<String, Vec<Row>>::new();
    let mut outcome_counts = BTreeMap::<&str, u32>::new();
    for seed in seeds {
        let schedule = FaultSchedule::from_seed(seed);
        let (directory, outcome) = simulate_schedule(seed, &schedule, &source_directory);
        let context = format!("seed {seed}: {outcome:?}: {schedule:?}");
        let outcome_kind = match outcome {
            Ok(was_retried) => {
                let result = directory.open_result("result");
                let mut sites = SITES.to_vec();
                let missing = result.read_summary()["missing"].as_object().unwrap().clone();
                assert!(
                    missing
                        .keys()
                        .all(|site| schedule.allow_partial && schedule.unreachable_sites.contains(&&**site)),
                    "{context}"
                );
                assert_eq!(result.read_summary()["complete"], missing.is_empty(), "{context}");
                sites.retain(|site| !missing.contains_key(*site));
                let line = format!("{} {}", schedule.stage, sites.join(" "));
                let expected = expected
                    .entry(line)
                    .or_insert_with_key(|line| run_reference_job(&source_directory, line));
                assert!(
                    normalize_result(&result, &source_directory.get_path("key")) == *expected,
                    "{context}"
                );
                match (missing.is_empty(), was_retried) {
                    (true, true) => "complete after retries",
                    (true, false) => "complete",
                    (false, _) => "partial",
                }
            }
            Err(error) => {
                let named_sites: Vec<_> = SITES.iter().filter(|site| error.contains(*site)).collect();
                assert!(!schedule.allow_partial && error.contains("away for over 2m"), "{context}");
                assert!(
                    !named_sites.is_empty()
                        && named_sites.iter().all(|site| schedule.unreachable_sites.contains(site)),
                    "{context}"
                );
                "failed by name"
            }
        };
        *outcome_counts.entry(outcome_kind).or_default() += 1;
    }
    println!("{outcome_counts:?}");
    assert!(
        outcome_counts.len() == 4 && outcome_counts["complete after retries"] >= 15,
        "too few schedules were affected by their faults: {outcome_counts:?}"
    );
}

#[test]
fn fault_schedules_0_to_119_end_in_the_correct_result_or_a_named_failure() {
    check_schedules(0..120);
}

#[test]
fn fault_schedules_120_to_239_end_in_the_correct_result_or_a_named_failure() {
    check_schedules(120..240);
}
