//! `groups` at default options on logs that are shaped like real ones: short or long, with two places a
//! trip, outages, and routines that start and stop.

use std::collections::BTreeSet;
use std::ops::Range;

use myrmex_model::time::{DAY, Duration, HOUR, MINUTE, SECOND, WEEK};
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::fixtures::trip_log::{LEG_DURATION, Trip, TripLog};
use crate::fixtures::{
    MONDAY, MYRMEX, PASS_HEADER, StageResult, TestDirectory, assert_contains_all, format_pass, run_stage,
    sample_duration,
};

fn create_toll_log() -> TripLog {
    let mut log = TripLog::new();
    log.add_background_traffic(3000, 0..6, 0.6, 6);
    (0..30).for_each(|_| log.plant_group(&[0, 1, 2, 3, 4, 5], 6));
    log
}

fn list_inferred(result: &StageResult) -> Vec<String> {
    let summary = result.read_summary();
    let parameters = summary["inferred"].as_array().unwrap().iter();
    parameters
        .map(|entry| format!("{} {}", entry["option"].as_str().unwrap(), entry["value"].as_str().unwrap()))
        .collect()
}

fn list_weekly_dates(weeks: Range<i64>) -> Vec<i64> {
    weeks.map(|week| 7 * week + 2).collect()
}

#[test]
fn six_days_of_toll_reads_need_no_option_even_with_times_to_the_minute() {
    let log = create_toll_log();
    for resolution in [SECOND, MINUTE] {
        let result = run_stage("groups", &log.write_sites(&TestDirectory::new(), resolution, |_, _| true));
        assert_eq!(list_inferred(&result)[..3], ["cycle day", "time-scale 15min", "min-places 2"]);
        assert!(log.count_found_groups(&result) >= 28, "{}", log.count_found_groups(&result));
    }
}

#[test]
fn routines_of_two_places_that_last_some_weeks_of_a_long_log_need_no_option() {
    let mut log = TripLog::new();
    log.add_background_traffic(300, 0..210, 0.3, 2);
    for index in 0..20 {
        let workdays = (7 * index..7 * (index + 8)).filter(|date| date % 7 < 5).collect();
        log.plant_group(&if index % 2 == 0 { list_weekly_dates(index..index + 8) } else { workdays }, 2);
    }
    let result = log.run_stage("groups");
    assert_eq!(list_inferred(&result)[..3], ["cycle week", "time-scale 15min", "min-places 2"]);
    assert_eq!(log.count_found_groups(&result), 20);
    assert_contains_all(&result.read_text("report.html"), &["Active groups by month", "2024-07"]);
}

#[test]
fn options_override_what_is_inferred_and_a_coarse_clock_widens_the_time_scale() {
    let log = create_toll_log();
    let overridden = log.run_stage("groups --cycle day --time-scale 10min --min-places 3 --chance 0.001");
    assert!(list_inferred(&overridden).is_empty());
    assert!(
        overridden
            .read_columns("descriptions", &["route"])
            .iter()
            .all(|route| route.matches('>').count() >= 2)
    );
    let coarse = run_stage("groups", &log.write_sites(&TestDirectory::new(), 30 * MINUTE, |_, _| true));
    assert_eq!(list_inferred(&coarse)[1], "time-scale 30min");
}

#[test]
fn shuffled_times_give_few_memberships_and_the_estimate_says_so() {
    let log = create_toll_log();
    let mut shuffled = log.clone();
    let mut times: Vec<Duration> = log.trips.iter().map(|trip| trip.time_of_day).collect();
    times.shuffle(&mut shuffled.rng);
    shuffled.trips.iter_mut().zip(times).for_each(|(trip, time)| trip.time_of_day = time);

    let result = log.run_stage("groups");
    let memberships = result.read_metric("memberships");
    assert!(memberships >= 110.0 && result.read_metric("false_discovery_rate") <= 0.02);
    assert!(shuffled.run_stage("groups").read_metric("memberships") <= 0.03 * memberships);
    let threshold = list_inferred(&result).pop().unwrap();
    assert!(
        shuffled.run_stage(&format!("groups --{threshold}")).read_metric("memberships") <= 0.05 * memberships
    );

    // At a loose threshold there are enough false discoveries to compare with the estimate.
    let actual = shuffled.run_stage("groups --chance 0.3").read_metric("memberships");
    let estimated = log.run_stage("groups --chance 0.3").read_metric("null_memberships");
    assert!(actual > 50.0 && (0.5..2.0).contains(&(estimated / actual)), "{estimated} for {actual}");
}

#[test]
fn outlier_dates_and_an_outage_are_no_missed_trips() {
    let mut log = TripLog::new();
    log.add_background_traffic(3000, 0..6, 0.6, 6);
    ["X", "Y", "Z"].iter().for_each(|vehicle| log.add_routine(vehicle, 0..6, 12 * HOUR, &[6, 7]));
    (6..20).for_each(|date| log.add_routine(&format!("S{date}"), [date], 9 * HOUR, &[6, 7]));
    let directory = TestDirectory::new();
    let sites = log
        .write_sites(&directory, SECOND, |station, time| station != 7 || !(2 * DAY..4 * DAY).contains(&time));
    let result = run_stage("forecast", &sites);
    assert_eq!(list_inferred(&result)[0], "cycle day");
    let members = result.read_columns("groups", &["vehicle", "trips", "chances", "first_date", "last_date"]);
    assert!(members.contains(&"X 4 4 2024-03-04 2024-03-09".into()), "{members:?}");
    let forecast = &result.read_columns("forecast", &["came", "chances", "time"])[0];
    assert!(forecast.starts_with("6 6 2024-03-10T"), "{forecast}");
}

#[test]
fn the_same_places_in_opposite_order_are_different_routes() {
    let mut log = TripLog::new();
    for (vehicle, route) in [("A", [75, 11]), ("B", [11, 75]), ("C", [75, 11]), ("D", [11, 75])] {
        log.add_routine(vehicle, list_weekly_dates(0..6), 8 * HOUR, &route);
    }
    let groups = log.run_stage("groups").read_columns("descriptions", &["members", "route"]);
    assert_eq!(BTreeSet::from_iter(groups), ["A C 75 > 11", "B D 11 > 75"].map(String::from).into());
}

#[test]
fn a_vehicle_that_goes_either_way_at_the_same_time_has_no_direction() {
    let mut log = TripLog::new();
    log.add_routine("A", list_weekly_dates(0..10).into_iter().step_by(2), 8 * HOUR, &[3, 6]);
    log.add_routine("A", list_weekly_dates(1..10).into_iter().step_by(2), 8 * HOUR, &[6, 3]);
    log.add_routine("B", list_weekly_dates(0..10), 12 * HOUR, &[3, 6]);
    let routes = log.run_stage("groups").read_columns("routines", &["route"]);
    assert!(["3 & 6", "6 & 3"].contains(&routes[0].as_str()) && routes[1..] == ["3 > 6"], "{routes:?}");
}

#[test]
fn equal_times_give_no_direction_and_missing_times_are_named() {
    let mut log = TripLog::new();
    ["A", "B"].iter().for_each(|vehicle| {
        log.add_routine(vehicle, list_weekly_dates(0..6), 8 * HOUR + 20 * MINUTE, &[9, 3])
    });
    let hourly = run_stage("groups", &log.write_sites(&TestDirectory::new(), HOUR, |_, _| true));
    assert_eq!(hourly.read_columns("descriptions", &["route"]), ["3 & 9"]);
    let daily = run_stage("groups", &log.write_sites(&TestDirectory::new(), DAY, |_, _| true));
    assert_contains_all(&daily.read_hints(), &["no times of day"]);
}

#[test]
fn a_peak_that_all_checkpoints_share_is_no_routine() {
    let mut log = TripLog::new();
    for card in 0..300 {
        for date in (0..28).filter(|date| date % 7 < 5) {
            let time_of_day = 8 * HOUR
                + (0..3)
                    .map(|_| sample_duration(&mut log.rng, Duration::ZERO..30 * MINUTE))
                    .sum::<Duration>();
            log.trips.push(Trip {
                vehicle: format!("C{card}"),
                date,
                time_of_day,
                route: vec![card % 20, 21 + card % 20],
            });
        }
    }
    let memberships = log.run_stage("groups").read_metric("memberships");
    assert!(memberships <= 0.05 * 300.0, "{memberships}");
}

#[test]
fn members_of_a_group_are_active_at_the_same_time() {
    let mut log = TripLog::new();
    for (vehicle, weeks) in [("A", 0..6), ("B", 9..15), ("C", 20..26)] {
        log.add_routine(vehicle, list_weekly_dates(weeks), 8 * HOUR, &[1, 2, 3]);
    }
    let result = log.run_stage("groups");
    assert_eq!(result.read_groups(), []);
    assert_eq!(
        result.read_columns("routines", &["vehicle", "first_date", "last_date"]),
        ["A 2024-03-06 2024-04-10", "B 2024-05-08 2024-06-12", "C 2024-07-24 2024-08-28"]
    );
    log.add_routine("D", list_weekly_dates(11..18), 8 * HOUR, &[1, 2, 3]);
    let groups =
        log.run_stage("groups").read_columns("descriptions", &["members", "first_date", "last_date"]);
    assert_eq!(groups, ["B D 2024-05-22 2024-06-12"]);
}

#[test]
fn alternative_starts_are_not_one_route() {
    let mut log = TripLog::new();
    for vehicle in ["A", "B"] {
        log.add_routine(vehicle, (0..56).filter(|date| date % 7 < 5 && date % 2 == 0), 8 * HOUR, &[2, 12]);
        log.add_routine(
            vehicle,
            (0..56).filter(|date| date % 7 < 5 && date % 2 == 1),
            8 * HOUR + MINUTE,
            &[58, 12],
        );
    }
    let routes = log.run_stage("groups").read_columns("descriptions", &["route"]);
    assert_eq!(BTreeSet::from_iter(routes), ["2 > 12", "58 > 12"].map(String::from).into());
}

#[test]
fn a_route_has_only_the_places_that_every_member_passes() {
    let mut log = TripLog::new();
    for (vehicle, route) in [("A", &[1, 2, 3, 4][..]), ("B", &[1, 2, 3, 4]), ("C", &[1, 2, 3])] {
        log.add_routine(vehicle, list_weekly_dates(0..6), 8 * HOUR, route);
    }
    assert_eq!(
        log.run_stage("groups").read_columns("descriptions", &["members", "route"]),
        ["A B C 1 > 2 > 3"]
    );
}

#[test]
fn a_route_names_the_checkpoints_that_its_members_used() {
    let directory = TestDirectory::new();
    let mut rows = PASS_HEADER.to_owned();
    for week in 0..6 {
        let time = MONDAY + week * WEEK + 8 * HOUR;
        (0..20).for_each(|index| {
            rows += &format_pass(&format!("T{week}-{index}"), time + index * SECOND, "Busy")
        });
        for (vehicle, start) in [("A", "North"), ("B", "North"), ("C", "South")] {
            rows +=
                &(format_pass(vehicle, time, start) + &format_pass(vehicle, time + LEG_DURATION, "Office"));
        }
    }
    directory.write_file("site/passes.csv", rows);
    directory.write_file(
        "site/checkpoints.csv",
        "checkpoint,lon,lat\nBusy,0,50\nNorth,0,50.001\nSouth,0,49.999\nOffice,0,50.03\n",
    );
    let result = run_stage("groups --place-scale 400m", &[directory.get_path("site")]);
    assert_eq!(result.read_columns("descriptions", &["members", "route"]), ["A B C North | South > Office"]);
}

/// Runs `groups` on days 0 to 20, and returns the result for days 1 to 21 with `--since`.
fn compare_windows(log: &TripLog) -> (TestDirectory, StageResult) {
    let directory = TestDirectory::new();
    log.write_sites(&directory, SECOND, |_, _| true);
    let command = "run groups site0 site1 site2 --out result";
    directory.run_command(MYRMEX, &format!("{command} --from 2024-03-04 --to 2024-03-25"));
    directory.run_command(MYRMEX, &format!("{command} --from 2024-03-05 --to 2024-03-26 --since result"));
    let result = directory.open_result("result");
    (directory, result)
}

#[test]
fn moving_the_window_by_a_day_reports_only_the_routines_that_changed() {
    let mut log = TripLog::new();
    log.add_background_traffic(300, 0..22, 0.4, 6);
    for index in 0..900 {
        let route = log.sample_route(6);
        let time_of_day = log.sample_time_of_day();
        let weekday_count = if index % 2 == 0 { 5 } else { 1 };
        let dates: Vec<i64> =
            (0..22).filter(|date| date % 7 < weekday_count && log.rng.random_bool(0.85)).collect();
        log.add_routine(&format!("C{index}"), dates, time_of_day, &route);
    }
    let (_directory, result) = compare_windows(&log);
    assert!(result.read_metric("groups") > 100.0);
    assert!(
        result.read_table("changes").len() as f64 <= 0.02 * result.read_metric("groups"),
        "{}",
        result.read_text("changes.csv")
    );

    for vehicle in ["N1", "N2", "N3", "N4"] {
        log.add_routine(vehicle, [14, 15, 16, 17, 18, 21], 23 * HOUR, &[30, 31, 32]);
    }
    let (_directory, result) = compare_windows(&log);
    assert!(result.read_columns("changes", &["change", "joined"]).contains(&"new N1 N2 N3 N4".into()));
}

#[test]
fn a_weekly_group_that_begins_is_new_exactly_once() {
    let mut log = TripLog::new();
    for (vehicle, hour, weeks) in [("A", 8, 0..8), ("B", 8, 0..8), ("C", 12, 2..8), ("D", 12, 2..8)] {
        log.add_routine(vehicle, list_weekly_dates(weeks), hour * HOUR, &[3, 4, 5]);
    }
    let directory = TestDirectory::new();
    log.write_sites(&directory, SECOND, |_, _| true);
    let command = "run groups site0 site1 site2 --out result --to";
    directory.run_command(MYRMEX, &format!("{command} 2024-03-25"));
    let changes = ["04-01", "04-08", "04-15", "04-22"].map(|date| {
        directory.run_command(MYRMEX, &format!("{command} 2024-{date} --since result"));
        directory.open_result("result").read_columns("changes", &["change", "joined"])
    });
    assert_eq!(changes.concat(), ["new C D"]);
}

#[test]
fn a_group_is_gone_once_its_absence_is_beyond_chance() {
    let mut log = TripLog::new();
    let filter_workdays = |dates: Range<i64>| dates.filter(|date| date % 7 < 5);
    for (vehicle, hour, dates) in [("A", 8, 0..28), ("B", 8, 0..28), ("C", 12, 0..19), ("D", 12, 0..19)] {
        log.add_routine(vehicle, filter_workdays(dates), hour * HOUR, &[3, 4, 5]);
    }
    let directory = TestDirectory::new();
    log.write_sites(&directory, SECOND, |_, _| true);
    directory.run_command(MYRMEX, "run groups site0 site1 site2 --out result --to 2024-03-23");
    directory.run_command(MYRMEX, "run groups site0 site1 site2 --out result --since result");
    assert_eq!(directory.open_result("result").read_columns("changes", &["change", "left"]), ["gone C D"]);
}
