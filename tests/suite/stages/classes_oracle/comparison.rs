//! Property test: `classes` equals the reference implementation on random records and options.

use myrmex_model::time::{Cycle, SECOND, WEEK, WEEKDAYS};
use proptest::prelude::*;
use proptest::sample::select;

use super::{LATITUDES, Options, Record, run_reference};
use crate::fixtures::{MONDAY, TestDirectory, create_proptest_config, run_stage};

/// Generates a record within three hours around Sunday midnight, so that the cyclic time wraps.
fn generate_record() -> impl Strategy<Value = Record> {
    let second =
        (0..2i64, -2700..2700i64, -2700..2700i64).prop_map(|(week, a, b)| week * WEEK / SECOND + a + b);
    (
        0..2usize,
        second,
        select(&[0, 0, 1, 1, 2, 3, 4][..]),
        select(&[0, 0, 0, 1][..]),
        0..2u8,
        0..2u8,
        40..50u8,
    )
        .prop_map(|(site, second, checkpoint, direction, colour, plate, speed)| Record {
            site,
            second,
            checkpoint,
            direction,
            colour,
            plate,
            speed,
        })
}

fn generate_options() -> impl Strategy<Value = Options> {
    let generate_weight = || select(&[0.0, 0.0, 0.13, f64::INFINITY][..]);
    let shape = (
        select(&[1.0, 2.0][..]),
        select(&[Cycle::Week, Cycle::Day, Cycle::None][..]),
        [generate_weight(), generate_weight(), generate_weight(), select(&[0.0, 0.0, 1.0][..])],
    );
    let ants = (
        select(&[1.0, 3.0][..]),
        0.0..2.5,
        0.5..2.5,
        0.1..0.99,
        0.05..0.95,
        select(&[1.0, 1.75, 1000.0][..]),
        0.0..2.5,
    );
    (shape, ants).prop_map(
        |((radius, cycle, weights), (lambda, alpha, beta, p0, rho, budget, min_density))| Options {
            radius,
            cycle,
            weights,
            lambda,
            alpha,
            beta,
            p0,
            rho,
            budget,
            min_density,
        },
    )
}

/// Parses the time column of `classes.csv` into folded seconds.
fn parse_time(text: &str) -> f64 {
    let (day, time) = text.split_once(' ').unwrap_or(("Monday", text));
    let timestamp = if time.contains('T') { format!("{time}Z") } else { format!("1970-01-01T{time}Z") };
    let days = WEEKDAYS.iter().position(|name| *name == day).unwrap() as i64;
    (timestamp.parse::<jiff::Timestamp>().unwrap().as_second() + days * 86_400) as f64
}

proptest! {
    #![proptest_config(create_proptest_config(120))]

    #[test]
    fn classes_match_the_reference_implementation(
        records in prop::collection::btree_set(generate_record(), 1..160),
        options in generate_options(),
    ) {
        let directory = TestDirectory::new();
        let records = Vec::from_iter(records);
        let mut sites = Vec::new();
        for records in records.chunk_by(|a, b| a.site == b.site) {
            let rows = records.iter().map(
                |Record { second, checkpoint, direction, colour, plate, speed, .. }| {
                    format!(
                        "P{plate},{},C{checkpoint},{direction},{speed},{colour}\n",
                        (MONDAY + *second * SECOND).to_civil_time()
                    )
                },
            );
            let positions =
                LATITUDES.iter().flatten().enumerate().map(|(index, lat)| format!("C{index},8,{lat}\n"));
            let name = format!("site{}", records[0].site);
            directory.write_file(
                &format!("{name}/passes.csv"),
                "HPHM,JGSJ,JGDD,XSFX,XSSD,CSYS\n".to_owned() + &rows.collect::<String>(),
            );
            directory.write_file(
                &format!("{name}/checkpoints.csv"),
                "checkpoint,lon,lat\n".to_owned() + &positions.collect::<String>(),
            );
            sites.push(directory.get_path(&name));
        }
        let result = run_stage(&options.format_command(), &sites);
        let (abandoned, mut classes) = run_reference(&options, &records);

        let rounds = result.read_summary()["figures"]["ant_rounds"].as_array().unwrap().clone();
        prop_assert_eq!(
            rounds.iter().map(|round| round["abandoned"].as_u64().unwrap()).collect::<Vec<_>>(),
            abandoned
        );
        for row in result.read_table("classes") {
            let is_match = |&(size, seconds): &(usize, f64)| {
                size.to_string() == row["records"]
                    && options.compute_time_difference(seconds, parse_time(&row["time"])).abs() <= 0.501
            };
            let index = classes.iter().position(is_match);
            prop_assert!(index.is_some(), "{:?} is not among {:?}", row, classes);
            classes.swap_remove(index.unwrap());
        }
        prop_assert!(classes.is_empty(), "{:?} are missing", classes);
    }
}
