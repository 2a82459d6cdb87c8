//! Checkpoint health on a generated road, with planted outages, rate drops, batches and coarse clocks.

use std::ops::Range;
use std::path::PathBuf;

use myrmex_engine::{Job, PhaseRegistry, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MINUTE, SECOND};
use myrmex_stages::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use myrmex_stages::shared::health::{check_health, register_health_phases};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::fixtures::{
    MONDAY, MYRMEX, PASS_HEADER, StageResult, TestDirectory, assert_contains_all, format_pass, run_stage,
    run_stage_with, sample_duration,
};

/// Writes the tables of the health check.
struct HealthStage;

#[derive(clap::Args, serde::Serialize, serde::Deserialize)]
struct NoParams {}

impl Stage for HealthStage {
    const NAME: &str = "health";
    const ABOUT: &str = "Check the checkpoints";
    type Params = NoParams;

    fn register_phases(phases: &mut PhaseRegistry) {
        register_health_phases(phases.add_phase::<CatalogPhase>());
    }

    fn run_job(_: &NoParams, job: &mut Job<'_>) -> Result<StageOutput> {
        let catalog = GlobalCatalog::collect_from_sites(job, true)?;
        let tables = check_health(&catalog, job)?.build_tables(&catalog);
        Ok(StageOutput { tables, primary_table: "health", ..StageOutput::default() })
    }
}

#[derive(Clone)]
struct Read {
    plate: String,
    time: LocalTime,
    checkpoint: usize,
}

/// Returns the times from `hours.start` to `hours.end` after the midnight that starts `day`.
fn get_hours(day: i64, hours: Range<i64>) -> Range<LocalTime> {
    MONDAY + day * DAY + hours.start * HOUR..MONDAY + day * DAY + hours.end * HOUR
}

/// Returns independent passes at each checkpoint, at its rate per hour from 06:00 to 22:00 and a twentieth at night.
fn generate_road(day_count: i64, hourly_rates: &[f64]) -> Vec<Read> {
    let mut rng = Pcg64::seed_from_u64(1);
    let mut reads = Vec::new();
    for (checkpoint, rate) in hourly_rates.iter().enumerate() {
        for _ in 0..(rate * 24.0) as i64 * day_count {
            let time = (MONDAY + sample_duration(&mut rng, Duration::ZERO..day_count * DAY)).floor_to(SECOND);
            if (6..22).contains(&time.hour_of_day()) || rng.random_bool(0.05) {
                reads.push(Read { plate: format!("V{}", rng.random_range(0..3000)), time, checkpoint });
            }
        }
    }
    reads
}

fn write_sites(directory: &TestDirectory, reads: &[Read], site_count: usize) -> Vec<PathBuf> {
    let write_site = |site| {
        let site_reads = reads.iter().filter(|read| read.checkpoint % site_count == site);
        let rows =
            site_reads.map(|read| format_pass(&read.plate, read.time, &format!("G{}", read.checkpoint)));
        directory.write_file(&format!("site{site}.csv"), PASS_HEADER.to_owned() + &String::from_iter(rows))
    };
    (0..site_count).map(write_site).collect()
}

fn run_health(sites: &[PathBuf]) -> StageResult {
    run_stage_with(myrmex_stages::registry().with_stage::<HealthStage>(), "health", sites, usize::MAX)
        .unwrap()
}

/// Returns the sorted problems, with times as the day of March and the time of day.
fn list_problems(reads: &[Read], site_count: usize) -> Vec<String> {
    let result = run_health(&write_sites(&TestDirectory::new(), reads, site_count));
    let rows = result.read_columns("health", &["checkpoint", "problem", "start", "end"]);
    let month = &MONDAY.format_iso(None)[.."2024-03-".len()];
    let mut problems: Vec<_> = rows.iter().map(|row| row.replace(month, "")).collect();
    problems.sort();
    problems
}

fn stamp_batch(reads: &mut [Read], times: Range<LocalTime>, is_affected: impl Fn(usize) -> bool) -> usize {
    let delayed = reads.iter_mut().filter(|read| times.contains(&read.time) && is_affected(read.checkpoint));
    delayed.map(|read| read.time = times.end).count()
}

#[test]
fn nights_a_holiday_a_quiet_ramp_an_opening_and_a_crowd_are_no_problems() {
    let mut reads = generate_road(21, &[60.0, 60.0, 40.0, 0.5]);
    let holiday = get_hours(9, 0..24);
    let mut rng = Pcg64::seed_from_u64(2);
    reads.retain(|read| !holiday.contains(&read.time) || (read.checkpoint == 0 && rng.random_bool(0.3)));
    reads.retain(|read| read.checkpoint != 2 || read.time >= MONDAY + 5 * DAY);
    // Three vehicles a second leave a stadium for ten minutes.
    reads.extend((0..1800).map(|index| {
        Read {
            plate: format!("F{index}"),
            time: (get_hours(3, 21..22).start + sample_duration(&mut rng, Duration::ZERO..10 * MINUTE))
                .floor_to(SECOND),
            checkpoint: 1,
        }
    }));
    // A reader repeats one tag within a second.
    let repeats = (0..50).map(|index| get_hours(4, 3..4).start + Duration::from_millis(index));
    reads.extend(repeats.map(|time| Read { plate: "TAG".into(), time, checkpoint: 0 }));
    assert_eq!(list_problems(&reads, 1), [""; 0]);
}

#[test]
fn outages_and_a_rate_drop_are_found_however_checkpoints_are_partitioned() {
    let mut reads = generate_road(7, &[150.0; 6]);
    let mut rng = Pcg64::seed_from_u64(2);
    reads.retain(|read| match read.checkpoint {
        0 => !get_hours(1, 14..58).contains(&read.time),
        1 => !get_hours(3, 8..20).contains(&read.time) || rng.random_bool(0.5),
        2 => !get_hours(6, 12..24).contains(&read.time),
        _ => true,
    });
    let expected = [
        "G0 outage 05T14:00:00 07T10:00:00",
        "G1 low read rate 07T08:00:00 07T20:00:00",
        "G2 outage 10T12:00:00 11T00:00:00",
    ];
    for site_count in [1, 3] {
        assert_eq!(list_problems(&reads, site_count), expected);
    }
}

#[test]
fn the_hour_that_daylight_saving_skips_is_no_outage() {
    let mut text = PASS_HEADER.to_owned();
    for index in 0..7 * 24 * 60 {
        let time = MONDAY + index * 61 * myrmex_model::time::SECOND;
        if !get_hours(3, 2..3).contains(&time) && !get_hours(4, 12..13).contains(&time) {
            text += &format_pass(&format!("V{}", index % 997), time, "G0");
        }
    }
    let directory = TestDirectory::new();
    let result = run_health(&[directory.write_file("road.csv", text)]);
    assert_eq!(result.read_columns("outages", &["start"]), ["2024-03-08T12:00:00"]);
}

#[test]
fn a_missing_date_of_a_busy_road_is_an_outage() {
    let mut reads = generate_road(5, &[700.0]);
    reads.retain(|read| !get_hours(2, 0..24).contains(&read.time));
    assert_eq!(list_problems(&reads, 1), ["G0 outage 06T00:00:00 07T00:00:00"]);
}

#[test]
fn a_shared_checkpoint_has_an_outage_only_while_no_site_receives_it() {
    let reads = generate_road(5, &[100.0, 100.0]);
    let directories = [TestDirectory::new(), TestDirectory::new()];
    let sites =
        directories.iter().zip([8..14, 11..18]).zip(["a.csv", "b.csv"]).map(|((directory, hours), name)| {
            let mut reads = reads.clone();
            reads.retain(|read| read.checkpoint == 1 || !get_hours(2, hours.clone()).contains(&read.time));
            std::fs::rename(&write_sites(directory, &reads, 1)[0], directory.get_path(name)).unwrap();
            directory.get_path(name)
        });
    assert_eq!(
        run_health(&Vec::from_iter(sites)).read_columns("outages", &["checkpoint", "hours"]),
        ["G0 3"]
    );
}

#[test]
fn a_coarse_clock_is_no_batch_and_does_not_hide_one() {
    let mut reads = generate_road(6, &[400.0, 400.0, 400.0, 100.0]);
    for read in &mut reads {
        let is_third_date = get_hours(2, 0..24).contains(&read.time);
        let steps = [5 * MINUTE, MINUTE, if is_third_date { 5 * MINUTE } else { SECOND }, SECOND];
        read.time = read.time.floor_to(steps[read.checkpoint]);
    }
    stamp_batch(&mut reads, get_hours(3, 8..14), |checkpoint| checkpoint == 0);
    assert_eq!(
        list_problems(&reads, 1),
        [
            "G0 batch 07T14:00:00 07T14:00:01",
            "G0 coarse clock 04T00:00:00 10T00:00:00",
            "G0 outage 07T08:00:00 07T14:00:00",
            "G1 coarse clock 04T00:00:00 10T00:00:00",
            "G2 coarse clock 06T00:00:00 07T00:00:00",
        ]
    );
}

#[test]
fn a_batch_spread_over_quiet_checkpoints_is_found() {
    let mut reads = generate_road(6, &[1.0; 40]);
    let batch_size = stamp_batch(&mut reads, get_hours(3, 8..12), |checkpoint| checkpoint < 30);
    let result = run_health(&write_sites(&TestDirectory::new(), &reads, 1));
    let rows = result.read_table("health");
    let batches = rows.iter().filter(|row| row["problem"] == "batch");
    assert_eq!(batches.map(|row| row["passes"].parse::<usize>().unwrap()).sum::<usize>(), batch_size);
}

#[test]
fn every_stage_names_a_batch_and_gives_the_tables_of_a_log_without_it() {
    let clean = generate_road(4, &[20.0; 3]);
    let mut reads = clean.clone();
    for (day, checkpoint) in [(1, 0), (1, 1), (2, 0), (2, 1)] {
        // The upload takes three seconds.
        let get_time =
            |index: i64| get_hours(day, 3..4).start + (7 + 600 * checkpoint as i64 + index % 3) * SECOND;
        reads.extend((0..30).map(|index| Read {
            plate: format!("V{index}"),
            time: get_time(index),
            checkpoint,
        }));
    }
    let directories = [TestDirectory::new(), TestDirectory::new()];
    let clean_sites = write_sites(&directories[0], &clean, 2);
    let sites = write_sites(&directories[1], &reads, 2);
    for stage in ["classes", "groups", "forecast", "companions", "hotspots", "periods"] {
        let result = run_stage(stage, &sites);
        assert_contains_all(
            &result.read_summary()["headlines"].to_string(),
            &["120 passes were stamped in a batch", "30 at 2024-03-05 03:00:07 (G0)"],
        );
        assert_eq!(result.read_tables(), run_stage(stage, &clean_sites).read_tables(), "{stage}");
    }
}

#[test]
fn with_min_vehicles_a_batch_has_whole_hours_and_a_small_one_is_not_located() {
    let mut reads = generate_road(4, &[20.0; 2]);
    let time = get_hours(1, 3..4).start + 457 * SECOND;
    reads.extend((0..30).map(|index| Read { plate: format!("V{index}"), time, checkpoint: 0 }));
    let directory = TestDirectory::new();
    write_sites(&directory, &reads, 1);
    for (min_vehicles, expected) in
        [(30, "30 in the hour from 2024-03-05 03:00 (G0)"), (31, "Some passes were stamped")]
    {
        directory.run_command(
            MYRMEX,
            &format!("run hotspots site0.csv --min-vehicles {min_vehicles} --out result"),
        );
        assert_contains_all(
            &directory.open_result("result").read_summary()["headlines"].to_string(),
            &[expected],
        );
    }
}
