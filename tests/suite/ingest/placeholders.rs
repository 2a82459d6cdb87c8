//! Placeholder ids, which denote a failed plate read, are rejected. Frequent real ids are retained.

use myrmex_model::time::{DAY, HOUR, LocalTime, SECOND};

use crate::fixtures::{MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_pass};

/// Returns `checkpoints.csv` for forty checkpoints along a road, 1 km apart.
fn generate_checkpoints() -> String {
    "checkpoint,lon,lat\n".to_owned()
        + &(0..40)
            .map(|checkpoint| format!("G{checkpoint},8,{}\n", 50.0 + 0.009 * f64::from(checkpoint)))
            .collect::<String>()
}

/// Returns one pass every `interval_seconds` for a whole day. `select_checkpoint` maps the index of a pass to
/// its checkpoint.
fn generate_day_of_passes(
    plate: &str,
    midnight: LocalTime,
    interval_seconds: i64,
    select_checkpoint: impl Fn(i64) -> i64,
) -> String {
    (0..DAY / SECOND / interval_seconds)
        .map(|index| {
            format_pass(
                plate,
                midnight + index * interval_seconds * SECOND,
                &format!("G{}", select_checkpoint(index)),
            )
        })
        .collect()
}

fn get_shuttle_checkpoint(step: i64) -> i64 {
    (step % 78 - 39).abs()
}

fn generate_real_traffic() -> String {
    let taxi = generate_day_of_passes("TAXI", MONDAY, 40, get_shuttle_checkpoint);
    let tag = generate_day_of_passes("TAG", MONDAY, 5, |_| 7);
    let clone = generate_day_of_passes("CLONE", MONDAY, 60, get_shuttle_checkpoint)
        + &generate_day_of_passes("CLONE", MONDAY + SECOND, 60, |step| get_shuttle_checkpoint(step + 39));
    PASS_HEADER.to_owned() + &taxi + &tag + &clone
}

const REAL_PASS_COUNT: u64 = 2160 + 17_280 + 2 * 1440;

#[test]
fn known_and_ubiquitous_placeholders_are_rejected_and_a_taxi_a_tag_and_a_clone_are_retained() {
    for with_positions in [true, false] {
        let directory = TestDirectory::new();
        let placeholder_rows = ["UNKNOWN", "无车牌", "000000", "unknown "]
            .map(|plate| format_pass(plate, MONDAY + HOUR, "G1"))
            .concat();
        directory.write_file(
            "site/passes.csv",
            generate_real_traffic()
                + &placeholder_rows
                + &generate_day_of_passes("ZZ999", MONDAY, 10, |index| index * 17 % 40),
        );
        if with_positions {
            directory.write_file("site/checkpoints.csv", generate_checkpoints());
        }
        assert_contains_all(
            &directory.run_command(MYRMEX, "run classes site --out result"),
            &["many places", "--keep ZZ999"],
        );
        let summary = directory.open_result("result").read_summary();
        assert_eq!(summary["records"], REAL_PASS_COUNT);
        assert_eq!(
            summary["rejected_by_reason"].to_string(),
            r#"{"placeholder plate":4,"placeholder plate (at many places at once)":8640}"#
        );
        assert_eq!(directory.open_result("result").read_table("rejected").len(), 8644);

        directory.run_command(
            MYRMEX,
            "run classes site --out result --keep zz999 --keep 000000 --placeholder TAG",
        );
        assert_eq!(
            directory.open_result("result").read_summary()["records"],
            REAL_PASS_COUNT + 8640 + 1 - 17_280
        );
    }
}

#[test]
fn readers_that_everyone_passes_within_seconds_make_no_placeholders() {
    let directory = TestDirectory::new();
    let robots = (0..4)
        .map(|robot| generate_day_of_passes(&format!("R{robot}"), MONDAY, 10, |index| (index + robot) % 8));
    directory.write_file("yard.csv", PASS_HEADER.to_owned() + &robots.collect::<String>());
    directory.run_command(NODE, "ingest --data shard yard.csv");
    let coverage = directory.read_coverage("shard");
    assert_eq!((coverage.records, coverage.rejected), (34_560, 0));
}

#[test]
fn a_placeholder_detected_later_is_also_excluded_from_earlier_days() {
    let directory = TestDirectory::new();
    directory.write_file("1.csv", generate_real_traffic() + &format_pass("ZZ999", MONDAY, "G1"));
    directory.write_file(
        "2.csv",
        PASS_HEADER.to_owned() + &generate_day_of_passes("ZZ999", MONDAY + DAY, 10, |index| index * 17 % 40),
    );
    directory.write_file("3.csv", PASS_HEADER.to_owned() + &format_pass("zz999", MONDAY + 2 * DAY, "G1"));
    (1..=3).for_each(|day| drop(directory.run_command(NODE, &format!("ingest --data shard {day}.csv"))));
    directory.run_command(MYRMEX, "run classes shard --out result --plate-weight match --min-density 0");
    let result = directory.open_result("result");
    assert_eq!(
        (&result.read_summary()["records"], &result.read_summary()["rejected"]),
        (&REAL_PASS_COUNT.into(), &8642.into())
    );
    assert!(
        result.read_text("classes.csv").contains("TAXI")
            && !result.read_text("classes.csv").contains("ZZ999")
    );
}

#[test]
fn coarse_clocks_and_batches_reject_no_taxi_and_hide_no_placeholder() {
    type Stamp = fn(LocalTime, i64) -> LocalTime;
    let stamps: [Stamp; 3] = [
        |time, _| time.floor_to(300 * SECOND),
        // An hourly upload at one instant, and one that takes three seconds.
        |time, _| time.floor_to(HOUR) + 17 * SECOND,
        |time, index| time.floor_to(HOUR) + (17 + index % 3) * SECOND,
    ];
    for (stamp, with_positions) in stamps.into_iter().flat_map(|stamp| [(stamp, true), (stamp, false)]) {
        let directory = TestDirectory::new();
        let taxi = (0..2160).map(|index| {
            let checkpoint = format!("G{}", get_shuttle_checkpoint(index));
            format_pass("TAXI", stamp(MONDAY + index * 40 * SECOND, index), &checkpoint)
        });
        let placeholder = generate_day_of_passes("ZZ999", MONDAY, 10, |index| index * 17 % 40);
        directory
            .write_file("site/passes.csv", PASS_HEADER.to_owned() + &String::from_iter(taxi) + &placeholder);
        if with_positions {
            directory.write_file("site/checkpoints.csv", generate_checkpoints());
        }
        directory.run_command(NODE, "ingest --data shard site");
        assert_eq!(directory.read_coverage("shard").rejected, 8640);
    }
}
