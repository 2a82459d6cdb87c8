//! Every spelling of a time gives the same instant, and an ambiguous one stops the ingest.

use super::comparison::{assert_reads_as, assert_stops, ingest_site, write_site};
use crate::fixtures::{assert_contains_all, is_on_disk, run_stage};
use crate::storage::shards::ingest_in_process;

/// Returns passes of one vehicle, whose times are in `cells` under `names`.
fn format_passes(names: &str, cells: &[&str]) -> String {
    let rows = cells.iter().enumerate().map(|(index, cell)| format!("A,{cell},G{index}\n"));
    format!("plate,{names},camera\n{}", rows.collect::<String>())
}

#[test]
fn unambiguous_spellings_need_no_option() {
    let expected =
        format_passes("time", &["2024-03-14 01:05:00", "2024-03-15 00:04:07", "2024-03-16 13:20:30"]);
    for (names, cells) in [
        ("date,time", ["20240314,10500", "20240315,407", "20240316,132030"]),
        ("date,time", ["14.03.2024,010500", "15.03.2024,000407", "16.03.2024,132030.0"]),
        ("date,time", ["20240314,01:05:00", "20240314,24:04:07", "20240315,37:20:30"]),
        ("time", ["240314010500", "240315000407", "240316132030"]),
        ("time", ["24/03/14 01:05:00", "24/03/15 00:04:07", "24/03/16 13:20:30"]),
        ("time", ["14/03/24 01:05:00", "15/03/24 00:04:07", "16/03/24 13:20:30"]),
        ("time", ["3/14/24 1:05", "3/15/24 0:04:07", "3/16/24 13:20:30"]),
    ] {
        assert_reads_as(&[("a.csv", &format_passes(names, &cells))], "", &expected);
    }
    let expected = format_passes("time", &["2000-01-01 00:00:00.123Z"]);
    assert_reads_as(&[("a.csv", &format_passes("time", &["946684800123"]))], "", &expected);
}

#[test]
fn ambiguous_spellings_stop_and_the_named_option_reads_them() {
    let expected = format_passes("time", &["2020-03-04 08:05:00"]);
    for (names, cell, phrase, toml) in [
        ("time", "200304080500", "--time-format '%y%m%d%H%M%S'", "time-format = '%y%m%d%H%M%S'"),
        ("time", "20/03/04 08:05", "--date-order year-first", "date-order = 'year-first'"),
        ("date,time", "20200304,805", "'%Y%m%d %H%M'", "time-format = '%Y%m%d %H%M'"),
        ("date,time", "4.3.2020,08.05", "--time-format", "time-format = '%d.%m.%Y %H.%M'"),
        ("date,time", "20200304,80500000", "%3f", "time-format = '%Y%m%d %H%M%S%3f'"),
        ("time", "04-03-2020_08h05", "--time-format", "time-format = '%d-%m-%Y_%Hh%M'"),
        ("time", "08:05:00", "The times have no date", "columns = { date = '2020-03-04' }"),
        ("time", "08:05:00", "date=@file", "columns = { date = '@file' }"),
    ] {
        let file = ("cam1_20200304.csv", &*format_passes(names, &[cell]));
        assert_stops(&[file], "", &[phrase]);
        assert_reads_as(&[file, ("site.toml", toml)], "", &expected);
    }
    assert_stops(&[("a.csv", &format_passes("time", &["6803140805"]))], "", &["'%y%m%d%H%M'"]);
    assert_stops(&[("a.csv", &format_passes("date,time", &["20240314,86399"]))], "", &["--time-format"]);
    assert_stops(&[("a.csv", &expected)], "--time-format %d.%m.%Y", &["does not match --time-format"]);
}

#[test]
fn an_hour_past_24_inside_a_continuous_track_is_corrupt() {
    let format_day = |times: [&str; 3]| {
        format_passes("time", &times.map(|time| format!("2024-03-14 {time}")).each_ref().map(String::as_str))
    };
    for (times, expected_count) in
        [(["07:00:01", "25:00:02", "07:00:03"], 2), (["07:00:01", "25:00:02", "25:00:03"], 3)]
    {
        assert_eq!(ingest_site(&[("a.csv", &format_day(times))], "--timezone UTC").1.stored, expected_count);
    }
}

#[test]
fn daily_files_determine_a_leading_year_together() {
    let [first, second] = ["24/03/05 08:00", "24/03/06 08:00"].map(|time| format_passes("time", &[time]));
    let expected = "plate,time,camera\nA,2024-03-05 08:00,G0\nA,2024-03-06 08:00,G0\n";
    assert_reads_as(&[("a.csv", &first), ("b.csv", &second)], "", expected);
}

#[test]
fn times_in_another_zone_are_converted_to_that_of_the_site() {
    let expected = format_passes("time", &["2024-03-14 08:05:00+08:00"]);
    for (name, cell, options) in [
        ("time", "2024-03-14 08:05:00", "--timezone UTC+8"),
        ("time", "2024-03-14 08:05:00 GMT+8", ""),
        ("time", "2024-03-14 08:05:00 CST", "--timezone Asia/Shanghai"),
        ("time", "2024-03-14 00:05:00", "--timezone Asia/Shanghai --input-timezone UTC"),
        ("timestamp_utc", "2024-03-14 00:05:00", "--timezone Asia/Shanghai"),
        ("Time (GMT+1)", "2024-03-14 01:05:00", "--timezone Asia/Shanghai"),
        ("utc_time", "2024-03-14 08:05:00", "--timezone Asia/Shanghai --input-timezone Asia/Shanghai"),
    ] {
        assert_reads_as(&[("a.csv", &format_passes(name, &[cell]))], options, &expected);
    }
    let toml = "timezone = 'Asia/Shanghai'\ntime-format = '%a %b %d %T %Z %Y'";
    let unix_date = format_passes("time", &["Thu Mar 14 08:05:00 CST 2024"]);
    assert_reads_as(&[("a.csv", &unix_date), ("site.toml", toml)], "", &expected);
    let pacific = format_passes("time", &["3/14/2024 8:05:00 AM PDT"]);
    for options in ["", "--timezone America/New_York"] {
        assert_stops(&[("a.csv", &pacific)], options, &["--timezone", "uses PDT"]);
    }
}

#[test]
fn a_time_that_a_clock_change_skipped_stops_the_ingest() {
    let file = ("a.csv", &*format_passes("time", &["2018-03-25 01:30", "2018-03-25 02:30"]));
    assert_stops(
        &[file],
        "--timezone Europe/Copenhagen",
        &["line 3", "did not exist", "--input-timezone UTC"],
    );
    let expected = format_passes("time", &["2018-03-25 01:30+01:00", "2018-03-25 03:30+02:00"]);
    assert_reads_as(&[file], "--timezone Europe/Copenhagen --input-timezone +01:00", &expected);
}

/// Asserts that `rows` (vehicle, time of day and UTC offset in hours) regain their offsets from their order.
#[track_caller]
fn assert_offsets_are_restored(rows: &[(String, String, u8)]) {
    let format_table = |has_offsets: bool| {
        let format_row = |(vehicle, time, offset): &(String, String, u8)| {
            let suffix = if has_offsets { format!("+0{offset}:00") } else { String::new() };
            format!("{vehicle},2018-10-28 {time}{suffix},{offset}.5,57\n")
        };
        format!("vehicle,time,lon,lat\n{}", rows.iter().map(format_row).collect::<String>())
    };
    let report = assert_reads_as(
        &[("a.csv", &format_table(false))],
        "--timezone Europe/Copenhagen",
        &format_table(true),
    );
    assert!(report.notes.is_empty() && report.rejected.is_empty(), "{report}");
}

#[test]
fn the_row_order_resolves_the_repeated_hour() {
    // `second` counts from 01:00 summer time, and the clock changes two hours later.
    let create_row = |vehicle: &str, second: u32| {
        let (clock, offset) = if second < 7200 { (second + 3600, 2) } else { (second, 1) };
        (vehicle.to_owned(), format!("{:02}:{:02}:{:02}", clock / 3600, clock / 60 % 60, clock % 60), offset)
    };
    // Several blocks in time order, in which no vehicle is seen twice.
    let mut by_time: Vec<_> = (0..14_400).map(|second| create_row(&format!("V{second}"), second)).collect();
    assert_offsets_are_restored(&by_time);
    by_time.reverse();
    assert_offsets_are_restored(&by_time);

    let create_track = |vehicle, minutes: std::ops::Range<u32>| {
        minutes.step_by(5).map(move |minute| create_row(vehicle, minute * 60))
    };
    let by_vehicle: Vec<_> = [("A", 0..240), ("B", 150..200), ("C", 40..90), ("D", 100..140)]
        .into_iter()
        .flat_map(|(vehicle, minutes)| create_track(vehicle, minutes))
        .collect();
    assert_offsets_are_restored(&by_vehicle);
}

#[test]
fn an_unresolved_repeated_hour_rejects_a_fix_and_keeps_a_pass() {
    let options = "--timezone Europe/Copenhagen";
    let rows = "A,2018-10-28 00:10,8,57\nA,never,8,57\nB,2018-10-28 02:20,8,57\nA,2018-10-28 09:00,8,57\n";
    let directory = write_site(&[("a.csv", &format!("vehicle,time,lon,lat\n{rows}"))]);
    let report = ingest_in_process(&directory, &format!("site {options}")).unwrap();
    assert_eq!((report.stored, report.rejected["time repeated by a clock change"]), (2, 1));
    for row in ["A,NEVER,8,57", "B,2018-10-28 02:20,8,57"] {
        assert!(is_on_disk(&directory.get_path("shard/rejected"), row), "{row}");
    }

    let expected = format_passes("time", &["2018-10-28 02:20+02:00"]);
    let report =
        assert_reads_as(&[("a.csv", &format_passes("time", &["2018-10-28 02:20"]))], options, &expected);
    assert_contains_all(&report.notes.concat(), &["in 1 row: the first was taken"]);
}

#[test]
fn prepare_keeps_the_fixes_of_both_occurrences_of_the_repeated_hour() {
    let rows =
        [1, 2, 2, 3].into_iter().flat_map(|hour| [0, 15, 30, 45].map(|minute| (hour, minute))).zip(10..);
    let rows: String = rows
        .map(|((hour, minute), step)| format!("A,2018-10-28 0{hour}:{minute:02},8.{step},57\n"))
        .collect();
    let directory = write_site(&[
        ("a.csv", &format!("vehicle,time,lon,lat\n{rows}")),
        ("site.toml", "timezone = 'Europe/Copenhagen'"),
    ]);
    let result = run_stage("prepare --no-compress", &[directory.get_path("site")]);
    assert_eq!(result.read_table("fixes").len(), 16);
    assert_contains_all(
        &result.read_text("fixes.csv"),
        &["02:45:00+02:00", "02:00:00+01:00", "02:45:00+01:00"],
    );
}

#[test]
fn dates_of_a_faulty_clock_are_rejected_even_as_a_majority() {
    let valid = format_passes("time", &["2024-03-14 08:00"]);
    for (date, is_rollover) in [("2004-07-29", true), ("1970-01-01", false), ("2000-01-01", false)] {
        let faulty: String = (0..5).map(|minute| format!("B,{date} 08:0{minute},G0\n")).collect();
        let text = format!("{valid}{faulty}");
        let report = assert_reads_as(&[("a.csv", &text)], "", &valid);
        assert_eq!(report.to_string().contains("1,024 weeks"), is_rollover);
        assert_eq!(ingest_site(&[("a.csv", &text)], "--keep-far-dates").1.stored, 6);
    }
}

#[test]
fn rarer_spellings_of_the_time_of_day_are_read_with_or_without_a_date_column() {
    for (date, clock, expected_clock) in [
        ("2024-03-14", "08:05:00:123", "08:05:00.123"),
        ("14-MAR-24", "08.05.00.000000 PM", "20:05"),
        ("14-MAR-24", "12.05.00.250000000 AM", "00:05:00.25"),
        ("14.03.2024", "20.05.07", "20:05:07"),
        ("2024/3/14", "下午 8:05", "20:05"),
        ("2024年3月14日", "上午12:05:07", "00:05:07"),
        ("2024. 3. 14.", "오후 8:05:00", "20:05"),
        ("2024年3月14日", "20时5分7秒", "20:05:07"),
        ("14/03/2024", "8:05:00 p. m.", "20:05"),
    ] {
        let expected = format_passes("time", &[&format!("2024-03-14 {expected_clock}")]);
        for (names, separator) in [("time", ' '), ("date,time", ',')] {
            let text = format_passes(names, &[&format!("{date}{separator}{clock}")]);
            assert_reads_as(&[("a.csv", &text)], "", &expected);
        }
    }
    let expected = format_passes("time", &["2024-03-14 20:05:07"]);
    assert_reads_as(&[("a.csv", &format_passes("time", &["2024-03-14-20.05.07.000000"]))], "", &expected);
    assert_stops(&[("a.csv", &format_passes("time", &["20.05.07 14.03.24"]))], "", &["--time-format"]);
}
