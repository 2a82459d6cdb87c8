//! An ingest that is killed or runs out of disk space is atomic: the shard has its old or its new contents.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::Instant;

use myrmex::demo::SyntheticDataset;

use crate::fixtures::{NODE, TestDirectory, run_stage};

/// A shard of one site's files, with the result tables before and after the ingest of a second site's files.
pub struct IngestFixture {
    pub directory: TestDirectory,
    pub before: BTreeMap<String, String>,
    pub after: BTreeMap<String, String>,
}

impl IngestFixture {
    pub fn new() -> Self {
        let directory = TestDirectory::new();
        SyntheticDataset::simulate_traffic(2, 300).write_sites(&directory.get_path("sites")).unwrap();
        directory.run_command(NODE, "ingest --data before sites/brill-police");
        let mut fixture = Self { directory, before: BTreeMap::new(), after: BTreeMap::new() };
        fixture.reset_shard();
        fixture.before = fixture.read_tables();
        fixture.directory.run_command(NODE, Self::INGEST_COMMAND);
        fixture.after = fixture.read_tables();
        assert_ne!(fixture.before, fixture.after);
        fixture
    }

    const INGEST_COMMAND: &str = "ingest --data shard sites/brill-tolls";

    fn reset_shard(&self) {
        let _ = std::fs::remove_dir_all(self.directory.get_path("shard"));
        self.directory.run_command("cp", "-R before shard");
    }

    pub fn read_tables(&self) -> BTreeMap<String, String> {
        run_stage("classes --min-density 0", &[self.directory.get_path("shard")]).read_tables()
    }

    /// Returns whether the ingest was committed, and asserts that repeating it succeeds in either case.
    fn verify_is_committed(&self) -> bool {
        let actual = self.read_tables();
        assert!(actual == self.before || actual == self.after);
        self.directory.run_command(NODE, Self::INGEST_COMMAND);
        assert!(self.read_tables() == self.after);
        actual == self.after
    }
}

#[test]
fn an_ingest_is_atomic_when_killed() {
    let fixture = IngestFixture::new();
    let start_ingest = || {
        fixture.reset_shard();
        fixture
            .directory
            .build_command(NODE, IngestFixture::INGEST_COMMAND)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let mut ingest = start_ingest();
    let started = Instant::now();
    ingest.wait().unwrap();
    // The kill delay converges on the commit time, and then oscillates around it.
    let mut delay = started.elapsed() / 8;
    let mut outcomes = Vec::new();
    while outcomes.len() < 30 || !outcomes.contains(&true) || !outcomes.contains(&false) {
        let mut ingest = start_ingest();
        std::thread::sleep(delay);
        ingest.kill().unwrap();
        ingest.wait().unwrap();
        outcomes.push(fixture.verify_is_committed());
        delay = delay.mul_f64(if outcomes.ends_with(&[true]) { 0.85 } else { 1.2 });
        assert!(outcomes.len() < 200, "the kills never came both before and after the commit");
    }
}

#[test]
fn an_ingest_is_atomic_when_writes_fail() {
    let fixture = IngestFixture::new();
    let ingest_with_file_size_limit = |blocks: u32| {
        fixture.reset_shard();
        let script =
            format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" {}", IngestFixture::INGEST_COMMAND);
        let output = Command::new("sh")
            .args(["-c", &script, NODE])
            .current_dir(fixture.directory.get_path(""))
            .output()
            .unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(fixture.verify_is_committed(), output.status.success(), "{blocks} blocks");
        output.status.success()
    };
    let outcomes = [0, 2, 8, 32, 64, 96, 128, 192, 100_000].map(ingest_with_file_size_limit);
    assert!(!outcomes[0] && outcomes[8]);
}
