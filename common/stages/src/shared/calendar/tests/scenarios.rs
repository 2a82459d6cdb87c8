//! Logs with planted outages, holidays and outlier dates.

use super::*;

/// Returns the test hours in `hours` in which `checkpoint` has traffic by design and is not reporting.
fn list_excluded_hours(calendar: &ReportingCalendar, checkpoint: u32, hours: Range<i32>) -> Vec<i32> {
    let daytime = hours.filter(|&hour| get_hourly_fraction(hour) > 0.0);
    daytime.filter(|&hour| !calendar.is_reporting(checkpoint, convert_to_wall_clock(hour))).collect()
}

fn list_daytime_hours(hours: Range<i32>) -> Vec<i32> {
    list_excluded_hours(&ReportingCalendar::default(), 0, hours)
}

fn list_dates(days: Range<i32>) -> Vec<i32> {
    days.map(|day| MONDAY + day).collect()
}

fn is_weekend(hour: i32) -> bool {
    hour.div_euclid(24).rem_euclid(7) >= 5
}

#[test]
fn an_outage_and_outlier_dates_are_excluded_from_a_six_day_log() {
    let outage = 2 * 24 + 15..4 * 24 + 11;
    for seed in 0..20 {
        let get_rate = |hour| if hour < 7 * 24 { 20_000.0 } else { 30.0 };
        let healthy = generate_counts(seed, 1..12, get_rate);
        let failing =
            generate_counts(
                seed + 100,
                1..12,
                |hour| if outage.contains(&hour) { 2.0 } else { get_rate(hour) },
            );
        let calendar = compute_calendar(&[healthy, failing], 2);
        assert_eq!(calendar.dates(), list_dates(1..7));
        assert_eq!(list_excluded_hours(&calendar, 0, 24..7 * 24), [0; 0]);
        assert_eq!(list_excluded_hours(&calendar, 1, 24..7 * 24), list_daytime_hours(outage.clone()));
    }
}

#[test]
fn quiet_nights_and_weekends_are_not_outages() {
    for (seed, daily_rate) in (0..).zip([5.0, 30.0, 300.0, 20_000.0]) {
        for weekend_fraction in [0.0, 0.02, 0.4] {
            for days in [0..12, 3..9, 0..61] {
                let get_rate = |hour| daily_rate * if is_weekend(hour) { weekend_fraction } else { 1.0 };
                let checkpoints: Vec<_> = (0..10)
                    .map(|index| generate_counts(100 * seed + index, days.clone(), get_rate))
                    .collect();
                let calendar = compute_calendar(&checkpoints, 10);
                // The first and last date may be weekend days without traffic.
                let expected =
                    convert_to_wall_clock(days.start * 24 + 24)..convert_to_wall_clock(days.end * 24 - 48);
                for checkpoint in 0..10 {
                    let intervals = calendar.intervals(checkpoint);
                    assert!(
                        intervals
                            .iter()
                            .any(|interval| interval.start <= expected.start && interval.end >= expected.end),
                        "daily_rate {daily_rate}, weekend_fraction {weekend_fraction}, days {days:?}: {intervals:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_quiet_final_weekend_belongs_to_the_log() {
    let counts = generate_counts(1, 0..21, |hour| if is_weekend(hour) { 100.0 } else { 20_000.0 });
    assert_eq!(compute_calendar(&[counts], 1).dates(), list_dates(0..21));
}

#[test]
fn a_holiday_is_excluded_except_where_traffic_is_normal_however_sites_are_partitioned() {
    let holiday = 16 * 24..17 * 24;
    let get_rate = |hour| if holiday.contains(&hour) { 1.0 } else { 5.0 };
    let mut checkpoints: Vec<_> = (0..200).map(|seed| generate_counts(seed, 0..35, get_rate)).collect();
    checkpoints.push(generate_counts(200, 0..35, |_| 200.0));
    let calendar = compute_calendar(&checkpoints, 201);
    for checkpoint in 0..200 {
        assert!(!calendar.is_reporting(checkpoint, convert_to_wall_clock(holiday.start + 12)));
        assert!(calendar.is_reporting(checkpoint, convert_to_wall_clock(holiday.end + 12)));
    }
    assert_eq!(list_excluded_hours(&calendar, 200, 0..35 * 24), [0; 0]);
    for site_size in [1, 7] {
        assert_eq!(compute_calendar(&checkpoints, site_size), calendar);
    }
}

#[test]
fn a_silent_site_is_an_outage_of_its_sparse_checkpoints() {
    let outage = 9 * 24 + 8..9 * 24 + 14;
    let get_rate = |hour| if outage.contains(&hour) { 0.0 } else { 5.0 };
    let mut checkpoints: Vec<_> = (0..100).map(|seed| generate_counts(seed, 0..28, get_rate)).collect();
    checkpoints.push(generate_counts(100, 0..28, |_| 20_000.0));
    let calendar = compute_calendar(&checkpoints, 100);
    for checkpoint in 0..100 {
        assert_eq!(
            list_excluded_hours(&calendar, checkpoint, 0..28 * 24),
            list_daytime_hours(outage.clone())
        );
    }
    assert_eq!(list_excluded_hours(&calendar, 100, 0..28 * 24), [0; 0]);
}

#[test]
fn a_sparse_station_reports_only_between_its_opening_and_closing() {
    for seed in 0..20 {
        let busy = generate_counts(seed + 100, 0..200, |_| 1000.0);
        let calendar = compute_calendar(&[generate_counts(seed, 60..130, |_| 5.0), busy], 2);
        let [interval] = calendar.intervals(0) else { panic!("seed {seed}: {:?}", calendar.intervals(0)) };
        assert!((convert_to_wall_clock(60 * 24)..convert_to_wall_clock(62 * 24)).contains(&interval.start));
        assert!((convert_to_wall_clock(128 * 24)..convert_to_wall_clock(130 * 24)).contains(&interval.end));
    }
}

#[test]
fn a_test_pass_during_a_long_closure_does_not_hide_it() {
    let closure = 60 * 24..200 * 24;
    let test_hour = 114 * 24 + 12;
    let mut station = generate_counts(1, 0..270, |hour| if closure.contains(&hour) { 0.0 } else { 20.0 });
    station.push(HourCount { hour: MONDAY * 24 + test_hour, pass_count: 2 });
    station.sort();
    let calendar = compute_calendar(&[station, generate_counts(2, 0..270, |_| 1000.0)], 2);
    let mut expected = list_daytime_hours(closure.clone());
    expected.retain(|&hour| hour != test_hour);
    assert_eq!(list_excluded_hours(&calendar, 0, closure), expected);
}

#[test]
fn a_lasting_change_of_traffic_is_not_an_outage() {
    for factor in [0.2, 5.0] {
        let counts = generate_counts(1, 0..56, |hour| if hour < 28 * 24 { 5000.0 } else { 5000.0 * factor });
        assert_eq!(list_excluded_hours(&compute_calendar(&[counts], 1), 0, 0..56 * 24), [0; 0]);
    }
}

#[test]
fn dates_decades_away_are_excluded_and_a_second_period_is_not() {
    let ranges = [-19_000..-18_999, 0..14, 300..314, 40_000..40_001];
    let counts = ranges.map(|days| {
        let daily_rate = if days.len() == 1 { 200.0 } else { 1000.0 };
        generate_counts(1, days, |_| daily_rate)
    });
    let calendar = compute_calendar(&[counts.concat()], 1);
    assert_eq!(calendar.dates(), [list_dates(0..14), list_dates(300..314)].concat());
}

#[test]
fn a_log_without_enough_evidence_reports_throughout() {
    let counts = [3, 170, 500].map(|hour| HourCount { hour: MONDAY * 24 + hour, pass_count: 4 });
    let calendar = compute_calendar(&[counts.to_vec(), Vec::new()], 2);
    for checkpoint in 0..2 {
        let expected = convert_to_wall_clock(0)..convert_to_wall_clock(21 * 24);
        assert_eq!(calendar.intervals(checkpoint), [expected]);
    }
    assert_eq!(compute_calendar(&[Vec::new()], 1).dates(), [0; 0]);
}
