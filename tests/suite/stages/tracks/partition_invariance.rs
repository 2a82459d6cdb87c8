//! No table depends on which site holds a vehicle, or on the order of rows.

use myrmex_model::random::SplitMix64;
use proptest::prelude::*;

use crate::fixtures::track_generator::TrackGenerator;
use crate::fixtures::{
    FIX_HEADER, MYRMEX, TestDirectory, assert_contains_all, create_proptest_config, parse_number, run_stage,
    run_stage_with,
};

const JOBS: [&str; 6] = [
    "prepare",
    "prepare --smooth --particles 10 --interpolate 4s",
    "trips",
    "areas",
    "areas --k 9",
    "similar --k 9",
];

proptest! {
    #![proptest_config(create_proptest_config(3))]

    #[test]
    fn tables_are_the_same_over_1_3_or_13_sites_and_in_any_row_order(
        seed in any::<u64>(),
        origin in prop::sample::select(&[[116.4, 39.9], [180.0, -17.0], [15.0, 80.0]][..]),
    ) {
        let directory = TestDirectory::new();
        let fleet = TrackGenerator::with_shuttles(origin, 16, seed);
        let hash_index = |index: usize| SplitMix64::new(seed, &[index as u64]).next_u64() as usize;
        let mut rows: Vec<(usize, &String)> = fleet.iter_rows().enumerate().collect();
        rows.sort_by_key(|&(index, _)| hash_index(index));
        let shuffled = directory
            .write_file("one.csv", rows.iter().fold(FIX_HEADER.to_owned(), |text, (_, row)| text + row));
        let three_sites = fleet.write_sites(&directory, "three", |index| hash_index(index) % 3);
        let thirteen_sites =
            fleet.write_sites(&directory, "thirteen", |index| (index + hash_index(0) % 13) % 13);
        for line in JOBS {
            let expected = run_stage(line, std::slice::from_ref(&shuffled)).read_tables();
            prop_assert!(expected.values().all(|table| table.lines().count() > 1), "{line} found nothing");
            prop_assert!(run_stage(line, &thirteen_sites).read_tables() == expected, "{line} over 13 sites");
            let spilled = run_stage_with(myrmex_stages::registry(), line, &three_sites, 0).unwrap();
            prop_assert!(spilled.read_tables() == expected, "{line} over 3 sites, without memory");
        }
    }
}

#[test]
fn vehicles_split_over_sites_are_counted() {
    let directory = TestDirectory::new();
    let mut fleet = TrackGenerator::new([8.0, 50.0]);
    for name in ["A", "a", "B", "C", "C", "C"] {
        fleet.add_vehicle(name, [0.0, 0.0]).drive_through(&[[2000.0, 0.0]]);
    }
    let sites = fleet.write_sites(&directory, "sites", |index| index % 3);
    for stage in ["prepare", "trips", "areas", "similar"] {
        let summary = run_stage(stage, &sites).read_summary();
        assert_eq!(summary["figures"]["split_vehicles"], 2);
        assert_contains_all(&summary["headlines"].to_string(), &["split", "2 vehicles"]);
    }
}

#[test]
fn single_fixes_give_empty_tables_and_a_hint() {
    let mut fleet = TrackGenerator::new([8.0, 50.0]);
    for name in ["A", "B", "C"] {
        fleet.add_vehicle(name, [0.0, 0.0]);
    }
    for (stage, table) in
        [("prepare", "fixes"), ("trips", "trips"), ("areas", "areas"), ("similar", "similar")]
    {
        let result = fleet.run_stage(stage);
        assert_eq!(result.read_table(table), []);
        assert_eq!(result.read_summary()["figures"]["cleaning"]["one_fix_tracks"], 3);
        assert_contains_all(&result.read_hints(), &["a single fix"]);
    }
}

#[test]
fn planar_fixes_keep_their_axes_and_get_no_map() {
    let directory = TestDirectory::new();
    let format_row = |step: u32| {
        format!("R{},2024-03-04 08:{:02},{},4400000\n", step % 2, step / 2, 39_500_000 + 90 * step)
    };
    directory
        .write_file("robots.csv", "id,time,x,y\n".to_owned() + &(0..60).map(format_row).collect::<String>());
    for (stage, table, column) in [
        ("prepare", "fixes", "y"),
        ("trips", "trips", "end_y"),
        ("areas", "areas", "y"),
        ("similar", "areas", "y"),
    ] {
        directory.run_command(MYRMEX, &format!("run {stage} robots.csv --out out"));
        assert!(
            (parse_number(&directory.open_result("out").read_table(table)[0], column) - 4.4e6).abs() < 1.0
        );
        assert!(directory.list_files("out").iter().all(|file| !file.ends_with("geojson")));
    }
}

#[test]
fn invalid_options_are_rejected_by_name() {
    let directory = TestDirectory::new();
    TrackGenerator::with_shuttles([8.0, 50.0], 1, 1).write_sites(&directory, "site", |_| 0);
    for (line, phrase) in [
        ("areas --k 0", "--k"),
        ("trips --gap 10", "unit"),
        ("similar --eps 0m", "above zero"),
        ("prepare --interpolate 10min", "--longest-fill"),
        ("prepare --tolerance 5m --no-compress", "cannot be used with"),
    ] {
        assert_contains_all(
            &directory.run_expecting_failure(MYRMEX, &format!("run {line} site --out out")),
            &[phrase],
        );
    }
}
