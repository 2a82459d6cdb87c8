//! A job on a shard updates the aggregates that earlier jobs cached, and gives the same result as an uncached
//! job.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use myrmex_model::time::{DAY, Duration, HOUR, WEEK};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::fixtures::{MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, format_pass, sample_duration};

const SITES: [&str; 2] = ["east", "west"];
const PASSES_PER_BATCH: usize = 150;

/// The aggregates of `classes`: hourly counts, timestamps and micro-clusters.
const SCANS_PER_SITE: usize = 3;

/// The read counts of a job that reused no cached aggregate.
const NO_CACHE_HITS: [usize; 0] = [];

/// Sites with shared checkpoints. Each has a shard, and a directory of all the files that were ingested into
/// it.
struct IncrementalFixture {
    directory: TestDirectory,
    rng: Pcg64,
    batch_count: u32,
}

impl IncrementalFixture {
    fn new() -> Self {
        let mut fixture =
            Self { directory: TestDirectory::new(), rng: Pcg64::seed_from_u64(1), batch_count: 0 };
        fixture.ingest_batch(0, 0..4);
        fixture
    }

    /// Ingests one hour of passes at each site. It is the same hour in every `week`, so the passes fall into
    /// the same micro-clusters.
    fn ingest_batch(&mut self, week: i64, checkpoints: Range<u32>) {
        self.batch_count += 1;
        for site in SITES {
            let passes = (0..PASSES_PER_BATCH).map(|_| {
                let time = MONDAY + week * WEEK + DAY - HOUR / 2
                    + sample_duration(&mut self.rng, Duration::ZERO..HOUR);
                let vehicle = self.rng.random_range(0..8 + self.batch_count);
                let checkpoint = self.rng.random_range(checkpoints.clone());
                format_pass(&format!("V{vehicle}"), time, &format!("Gate {checkpoint}"))
            });
            let file = format!("files/{site}/{}.csv", self.batch_count);
            self.directory.write_file(&file, PASS_HEADER.to_owned() + &String::from_iter(passes));
            self.directory.run_command(NODE, &format!("ingest --data {site} {file}"));
        }
    }

    /// Returns the result tables, and the number of records read to update each cached aggregate.
    fn run_job(&self, line: &str) -> (BTreeMap<String, String>, Vec<usize>) {
        let mut command =
            self.directory.build_command(MYRMEX, &format!("run {line} --shared-checkpoints --out out"));
        let output = command.env("MYRMEX_LOG", "info").output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{log}");
        let read_counts = log.lines().filter_map(|line| line.split_once("aggregate updated records="));
        (
            self.directory.open_result("out").read_tables(),
            read_counts.map(|(_, records)| records.parse().unwrap()).collect(),
        )
    }

    /// Asserts that `job` gives the same tables on the shards as on the source files. Returns the read counts
    /// of the run on the shards.
    #[track_caller]
    fn run_and_verify(&self, job: &str) -> Vec<usize> {
        let (tables, read_counts) = self.run_job(&format!("{job} east west"));
        assert!(tables.values().any(|table| table.lines().count() > 2), "{job}");
        assert_eq!(tables, self.run_job(&format!("{job} files/east files/west")).0, "{job}");
        read_counts
    }

    fn list_cache_files(&self, site: &str) -> Vec<PathBuf> {
        let cache_directory = format!("{site}/scans");
        self.directory
            .list_files(&cache_directory)
            .iter()
            .map(|name| self.directory.get_path(&cache_directory).join(name))
            .collect()
    }
}

#[test]
fn an_incremental_job_reads_only_new_records() {
    let mut fixture = IncrementalFixture::new();
    let jobs = [("classes", 6), ("classes --min-vehicles 9", 6), ("hotspots --min-vehicles 3", 10)];
    jobs.iter().for_each(|(job, _)| assert_eq!(fixture.run_and_verify(job), NO_CACHE_HITS));
    for week in 1..3 {
        fixture.ingest_batch(week, 0..3);
        for (job, scan_count) in jobs {
            assert_eq!(fixture.run_and_verify(job), vec![PASSES_PER_BATCH; scan_count]);
        }
    }
    jobs.iter().for_each(|&(job, scan_count)| assert_eq!(fixture.run_and_verify(job), vec![0; scan_count]));
}

#[test]
fn late_records_and_merged_chunks_change_nothing() {
    let mut fixture = IncrementalFixture::new();
    let jobs = ["classes --cycle none --min-vehicles 4", "hotspots --slot 5d --merge 1km/20min"];
    for weeks in [&[2][..], &[0], &[1, 2, 3, 3, -1, 4], &[4]] {
        jobs.iter().for_each(|job| drop(fixture.run_job(&format!("{job} east west"))));
        weeks.iter().for_each(|&week| fixture.ingest_batch(week, 0..4));
        assert_eq!(
            fixture.run_and_verify(jobs[0])[2 * SCANS_PER_SITE - 2..],
            [weeks.len() * PASSES_PER_BATCH; 2]
        );
        assert_eq!(fixture.run_and_verify(jobs[1]).len(), 16);
    }
    assert!(fixture.directory.list_files("east/chunks").len() < 8);
}

#[test]
fn the_cache_is_not_used_if_any_of_its_inputs_differs() {
    let mut fixture = IncrementalFixture::new();
    fixture.directory.run_command(NODE, "keygen key");
    let option_variants =
        ["--time-scale 5min", "--cycle day", "--min-vehicles 2", "--pseudonym-key key", "--to 2024-03-05"];
    assert_eq!(fixture.run_and_verify("classes"), NO_CACHE_HITS);
    // The two scans of the health check do not depend on the options of the stage.
    for (options, hit_count) in option_variants.into_iter().zip([4, 4, 0, 0, 0]) {
        assert_eq!(fixture.run_and_verify(&format!("classes {options}")), vec![0; hit_count]);
    }
    assert_eq!(fixture.run_and_verify("classes --max-rounds 1"), [0; 2 * SCANS_PER_SITE]);
    fixture.ingest_batch(1, 2..6);
    assert_eq!(fixture.run_and_verify("classes"), NO_CACHE_HITS);
}

#[test]
fn a_corrupted_or_foreign_cache_file_is_rebuilt() {
    let fixture = IncrementalFixture::new();
    fixture.run_and_verify("classes");
    let [cache_file, foreign_file] = SITES.map(|site| fixture.list_cache_files(site).remove(0));
    let modes = [&cache_file, cache_file.parent().unwrap()]
        .map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);
    let original = fs::read(&cache_file).unwrap();
    let mut flipped = original.clone();
    flipped[original.len() / 2] ^= 1;
    for bytes in [&[][..], &original[..original.len() - 1], &flipped, &fs::read(foreign_file).unwrap()] {
        fs::write(&cache_file, bytes).unwrap();
        assert_eq!(fixture.run_and_verify("classes"), [0; 2 * SCANS_PER_SITE - 1]);
    }
    assert_eq!(fixture.run_and_verify("classes"), [0; 2 * SCANS_PER_SITE]);
}

#[test]
fn a_restored_catalogue_does_not_reuse_the_cache_of_other_records() {
    let mut fixture = IncrementalFixture::new();
    let catalogue = fs::read(fixture.directory.get_path("east/catalogue.sqlite")).unwrap();
    fixture.ingest_batch(1, 0..4);
    fixture.run_and_verify("classes");
    fixture.directory.write_file("east/catalogue.sqlite", catalogue);
    fixture
        .directory
        .write_file("files/east/2.csv", PASS_HEADER.to_owned() + &format_pass("V1", MONDAY, "Gate 1"));
    fixture.directory.run_command(NODE, "ingest --data east files/east/2.csv");
    assert_eq!(fixture.run_and_verify("classes"), [0; SCANS_PER_SITE]);
}

#[test]
fn a_job_succeeds_if_the_cache_is_not_writable() {
    let fixture = IncrementalFixture::new();
    fixture.directory.write_file("east/scans", "in the way");
    let writer = File::open(fixture.directory.get_path("west")).unwrap();
    writer.lock().unwrap();
    assert_eq!([fixture.run_and_verify("classes"), fixture.run_and_verify("classes")], [NO_CACHE_HITS; 2]);
    assert!(!fixture.directory.get_path("west/scans").exists());
}

#[test]
fn deleting_records_invalidates_the_cache() {
    let mut fixture = IncrementalFixture::new();
    fixture.ingest_batch(1, 0..4);
    for erasure in ["forget --data east V1", "prune --data east --before 2024-03-08"] {
        let (before, _) = fixture.run_job("hotspots east");
        let (path, scan) = fixture
            .list_cache_files("east")
            .into_iter()
            .map(|path| (path.clone(), fs::read(path)))
            .next()
            .unwrap();
        fixture.directory.run_command(NODE, erasure);
        assert!(!fixture.directory.get_path("east/scans").exists());

        fixture.directory.write_file(path.to_str().unwrap(), scan.unwrap());
        let (after, read_counts) = fixture.run_job("hotspots east");
        assert!(after != before && read_counts.is_empty());
        fs::remove_file(path).unwrap();
    }
}
