//! Tests the image and the Compose files of `deploy/`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use super::harness::{SITES, normalize_result, run_reference_job};
use super::ingest_crashes::IngestFixture;
use crate::fixtures::processes::{run_checked, wait_until};
use crate::fixtures::{MYRMEX, NODE, TestDirectory};

const IMAGE: &str = "myrmex:tested";

fn get_project_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

static IMAGE_BUILD: LazyLock<()> = LazyLock::new(|| {
    run_checked(Command::new("docker").arg("info"));
    let context = TestDirectory::new();
    context.write_file("deploy/keep", "");
    std::fs::create_dir(context.get_path("bin")).unwrap();
    for (program, name) in [(MYRMEX, "myrmex"), (NODE, "myrmex-node")] {
        run_checked(&mut context.build_command("strip", &format!("-o bin/{name} {program}")));
    }
    std::fs::copy(get_project_root().join("deploy/Dockerfile"), context.get_path("Dockerfile")).unwrap();
    run_checked(
        &mut context.build_command("docker", &format!("build --target prebuilt --tag {IMAGE}-base .")),
    );

    // The tested programs are linked dynamically, so one more layer adds their shared libraries.
    let libraries = run_checked(Command::new("ldd").args([MYRMEX, NODE]));
    for library in libraries.split_whitespace().filter(|word| word.starts_with('/') && word.contains(".so")) {
        let copy = context.get_path(&format!("libraries{library}"));
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(library, copy).unwrap();
    }
    context.write_file("Dockerfile", format!("FROM {IMAGE}-base\nCOPY libraries /\n"));
    run_checked(&mut context.build_command("docker", &format!("build --tag {IMAGE} .")));
});

struct ComposeProject {
    project: String,
    files: &'static str,
    directory: TestDirectory,
}

impl ComposeProject {
    fn start(name: &str, files: &'static str) -> Self {
        LazyLock::force(&IMAGE_BUILD);
        let compose = Self {
            project: format!("myrmex{name}{}", std::process::id()),
            files,
            directory: TestDirectory::new(),
        };
        compose.run_command("up --detach --no-build");
        wait_until("the four sources are online", || {
            let nodes: Value =
                serde_json::from_str(&compose.run_command("exec -T centre myrmex nodes --json")).unwrap();
            (nodes
                .as_array()
                .unwrap()
                .iter()
                .filter(|member| member["role"] == "node" && member["online"] == true)
                .count()
                == 4)
                .then_some(())
        });
        compose
    }

    fn build_command(&self, line: &str) -> Command {
        let has_plugin = Command::new("docker")
            .args(["compose", "version"])
            .output()
            .is_ok_and(|output| output.status.success());
        let mut command = Command::new(if has_plugin { "docker" } else { "docker-compose" });
        command
            .args(has_plugin.then_some("compose"))
            .args(format!("-p {} {} {line}", self.project, self.files).split(' '));
        command.current_dir(get_project_root().join("deploy")).env("MYRMEX_IMAGE", IMAGE);
        command
    }

    #[track_caller]
    fn run_command(&self, line: &str) -> String {
        run_checked(&mut self.build_command(line))
    }

    /// Runs `docker`, with `{}` in `line` replaced by the container id of `service`.
    #[track_caller]
    fn run_docker(&self, service: &str, line: &str) {
        run_checked(
            &mut self
                .directory
                .build_command("docker", &line.replace("{}", &self.run_command(&format!("ps -q {service}")))),
        );
    }

    /// Returns the names of the relays that forwarded the first round of `job`.
    fn list_relays(&self, job: u32) -> Vec<String> {
        let job: Value =
            serde_json::from_str(&self.run_command(&format!("exec -T centre myrmex show {job} --json")))
                .unwrap();
        let relays = job["rounds"][0]["relays"].as_array().unwrap();
        relays.iter().map(|relay| relay["name"].as_str().unwrap().to_owned()).collect()
    }

    fn assert_matches_local_run(&self, job: u32) {
        self.run_command(&format!("exec -T centre myrmex fetch {job} --out /tmp/result"));
        self.run_docker("centre", &format!("cp {{}}:/tmp/result result-{job}"));
        if !self.directory.get_path("key").exists() {
            self.run_docker("brill-tolls", "cp {}:/key/pseudonym.key key");
            SITES.iter().for_each(|site| self.run_docker(site, &format!("cp {{}}:/data {site}")));
        }
        let actual = normalize_result(
            &self.directory.open_result(&format!("result-{job}")),
            &self.directory.get_path("key"),
        );
        assert!(
            actual.len() > 500
                && actual == run_reference_job(&self.directory, &format!("groups {}", SITES.join(" ")))
        );
    }
}

impl Drop for ComposeProject {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.build_command("logs --tail 20").status();
        }
        let _ = self.build_command("down --volumes --timeout 2").output();
    }
}

#[test]
#[ignore = "needs Docker; .ci/run runs it"]
fn compose_cluster_with_relays_matches_a_local_run_despite_kills_and_a_partition() {
    let compose = ComposeProject::start("relays", "-f compose.yaml");
    compose.run_command("exec -T centre myrmex submit groups --detach");
    compose.assert_matches_local_run(1);
    assert_eq!(compose.list_relays(1), ["ashford", "brill"]);

    let network = format!("{}_brill", compose.project);
    compose.run_docker("brill-tolls", &format!("network disconnect {network} {{}}"));
    compose.run_command("exec -T centre myrmex submit groups --detach");
    compose.run_command("kill centre ashford ashford-police");
    // `up` also reruns the setup, which must be idempotent.
    compose.run_docker("brill-tolls", &format!("network connect {network} {{}}"));
    compose.run_command("up --detach --no-build");
    compose.assert_matches_local_run(2);
}

#[test]
#[ignore = "needs Docker; .ci/run runs it"]
fn compose_cluster_without_relays_matches_a_local_run() {
    let compose = ComposeProject::start("direct", "-f compose.yaml -f compose.direct.yaml");
    compose.run_command("exec -T centre myrmex submit groups --detach");
    compose.assert_matches_local_run(1);
    assert_eq!(compose.list_relays(1), [""; 0]);
}

/// A container that is removed when this is dropped.
struct Container(String);

impl Drop for Container {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rm", "--force", "--volumes", &self.0]).output();
    }
}

#[test]
#[ignore = "needs Docker; .ci/run runs it"]
fn an_ingest_is_atomic_when_the_disk_fills() {
    LazyLock::force(&IMAGE_BUILD);
    let fixture = IngestFixture::new();
    let build_docker_command = |line: &str| fixture.directory.build_command("docker", line);
    // Disk sizes in KiB, in steps of a few pages: from barely enough for the first ingest to enough for both.
    let sizes = (64..4096).step_by(16);
    let disks: String =
        sizes.clone().take(48).map(|kib| format!("--tmpfs /disks/{kib}:size={kib}k,mode=1777 ")).collect();
    let container = Container(run_checked(&mut build_docker_command(&format!(
        "run --detach --network none {disks} {IMAGE} myrmex serve --data /data"
    ))));
    run_checked(&mut build_docker_command(&format!("cp sites {}:/sites", container.0)));
    let mut outcomes = Vec::new();
    for kib in sizes.take(48) {
        let run_ingest = |site| {
            build_docker_command(&format!(
                "exec {} myrmex-node ingest --data /disks/{kib}/shard /sites/{site}",
                container.0
            ))
            .output()
            .unwrap()
        };
        if !run_ingest("brill-police").status.success() {
            continue;
        }
        let second = run_ingest("brill-tolls");
        let stderr = String::from_utf8_lossy(&second.stderr);
        assert!(
            second.status.success() || stderr.contains("No space") || stderr.contains("full"),
            "{stderr}"
        );
        run_checked(&mut build_docker_command(&format!(
            "exec {} myrmex run classes /disks/{kib}/shard --min-density 0 --out /tmp/result",
            container.0
        )));
        run_checked(&mut build_docker_command(&format!("cp {}:/tmp/result result-{kib}", container.0)));
        let expected = if second.status.success() { &fixture.after } else { &fixture.before };
        assert!(
            fixture.directory.open_result(&format!("result-{kib}")).read_tables() == *expected,
            "{kib} KiB"
        );
        outcomes.push(second.status.success());
        if outcomes.ends_with(&[true]) {
            break;
        }
    }
    assert!(outcomes.len() > 3 && outcomes.ends_with(&[false, true]), "{outcomes:?}");
}
