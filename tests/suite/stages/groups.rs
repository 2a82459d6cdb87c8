//! Tests `groups` on simulated provinces and on small constructed inputs.

use myrmex::demo::{PlantedGroup, SyntheticDataset};
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MINUTE, WEEK, WEEKDAYS};

use crate::fixtures::{
    MONDAY, MYRMEX, PASS_HEADER, Row, StageResult, TestDirectory, assert_contains_all, format_pass,
    generate_weekly_trips, run_stage, run_stage_with,
};

const FRIDAY_EVENING: LocalTime = MONDAY.saturating_add(Duration::from_minutes((4 * 24 + 20) * 60 + 4));

fn run_on_rows(line: &str, rows: &str) -> StageResult {
    let directory = TestDirectory::new();
    run_stage(line, &[directory.write_file("site.csv", PASS_HEADER.to_owned() + rows)])
}

fn create_group(members: &str, when: &str) -> (String, String) {
    (members.to_owned(), when.to_owned())
}

#[track_caller]
fn find_description(club: &PlantedGroup, result: &StageResult) -> Row {
    let contains_club = |row: &Row| club.plates.iter().all(|plate| row["members"].contains(plate));
    result
        .read_table("descriptions")
        .into_iter()
        .find(contains_club)
        .unwrap_or_else(|| panic!("{:?} are no group", club.plates))
}

#[test]
fn every_club_is_found_with_its_true_day_time_and_route_and_ranks_high() {
    for seed in [11, 12] {
        let directory = TestDirectory::new();
        let province = SyntheticDataset::simulate_traffic(seed, 600);
        let result = run_stage("groups", &province.write_sites(&directory.get_path("sites")).unwrap());
        for club in &province.planted_groups {
            let description = find_description(club, &result);
            let route: Vec<String> =
                club.from.route_to(club.to).iter().map(|(junction, _)| junction.to_string()).collect();
            assert_eq!(description["vehicles"], club.plates.len().to_string());
            // A route omits an endpoint at which some member was read only once.
            let inner = 1..route.len() - 1;
            let routes = [0..route.len(), 0..inner.end, inner.start..route.len(), inner];
            assert!(
                routes.map(|stops| route[stops].join(" > ")).contains(&description["route"]),
                "{description:?}"
            );
            assert!(description["when"].starts_with(WEEKDAYS[club.weekday as usize]), "{description:?}");
            let (hour, minute) = description["time"].split_once(':').unwrap();
            let time = hour.parse::<i64>().unwrap() * HOUR + minute.parse::<i64>().unwrap() * MINUTE;
            assert!((time - club.departure).abs() < 6 * MINUTE, "{description:?}");
            assert!(description["group"].parse::<usize>().unwrap() <= 12, "{description:?}");
        }
    }
}

#[test]
fn clubs_are_found_with_pooled_sites_or_a_week_long_outage_at_one_site() {
    let directory = TestDirectory::new();
    let mut province = SyntheticDataset::simulate_traffic(13, 300);
    province.write_sites(&directory.get_path("pooled")).unwrap();
    province.passes.retain(|sighting| {
        sighting.junction.get_site_index() != 1
            || !(MONDAY + WEEK..MONDAY + 2 * WEEK).contains(&sighting.wall_clock)
    });
    let pooled = run_stage("groups", &[directory.get_path("pooled")]);
    let with_outage = run_stage("groups", &province.write_sites(&directory.get_path("silent")).unwrap());
    for club in &province.planted_groups {
        find_description(club, &pooled);
        find_description(club, &with_outage);
    }
    assert!(with_outage.read_summary()["sites"][1]["gaps"][0]["hours"].as_u64().unwrap() >= 7 * 24);
}

#[test]
fn independent_days_produce_no_groups() {
    // The same plates and traffic model, but each day comes from a differently seeded province.
    let days = (0..28).flat_map(|index| {
        let sightings = SyntheticDataset::simulate_traffic(20 + index as u64, 900).passes.into_iter();
        sightings.filter(move |sighting| (sighting.wall_clock - MONDAY) / DAY == index)
    });
    let directory = TestDirectory::new();
    let province = SyntheticDataset { passes: days.collect(), planted_groups: Vec::new() };
    let result = run_stage("groups", &province.write_sites(&directory.get_path("sites")).unwrap());
    assert!(result.read_summary()["records"].as_u64().unwrap() > 50_000);
    assert_eq!(result.read_groups(), []);
}

#[test]
fn tables_do_not_depend_on_threads_memory_or_the_order_of_sites() {
    let directory = TestDirectory::new();
    let mut sites =
        SyntheticDataset::simulate_traffic(15, 900).write_sites(&directory.get_path("sites")).unwrap();
    for stage in ["groups", "classes"] {
        let line = format!(
            "run {stage} sites/ashford-police sites/ashford-tolls sites/brill-police sites/brill-tolls"
        );
        directory.run_command(MYRMEX, &format!("{line} --out one --threads 1"));
        directory.run_command(MYRMEX, &format!("{line} --out many --threads 7 --ants 1"));
        sites.reverse();
        let spilled = run_stage_with(myrmex_stages::registry(), stage, &sites, 0).unwrap();
        let expected = directory.open_result("one").read_tables();
        assert!(expected[&format!("{stage}.csv")].lines().count() > 50);
        assert!(directory.open_result("many").read_tables() == expected && spilled.read_tables() == expected);
    }
}

#[test]
fn a_group_comes_with_its_description_and_the_rows_of_table_6() {
    let noise = format_pass("A", MONDAY + 9 * HOUR, "Gate 1") + &format_pass("Z", FRIDAY_EVENING, "Gate 1");
    let result = run_on_rows("groups", &(generate_weekly_trips(&["A", "B", "C"], FRIDAY_EVENING) + &noise));
    assert_eq!(result.read_groups(), [create_group("A B C", "Fridays, about 20:05")]);
    assert!(
        result
            .read_text("groups.csv")
            .starts_with("group,vehicle,when,trips,chances,first_date,last_date\n1,A,\"Fridays, about 20:05\",4,4,2024-03-08,2024-03-29\n")
    );
    assert_eq!(result.read_table("descriptions")[0]["route"], "Gate 1 > Gate 2 > Gate 3 > Gate 4");
    assert_eq!(result.read_table("evidence").len(), 3 * 4 * 4);
    assert_eq!(
        result.read_text("evidence.csv").lines().nth(1),
        Some("1,A,2024-03-08T20:04:00,Gate 1,,,,site")
    );
    // A has four of its 17 passes in one class, and B and C four of 16.
    assert_eq!(result.read_summary()["figures"]["accuracy"], 0.2451);
}

#[test]
fn the_radius_changes_the_groups() {
    let rows = generate_weekly_trips(&["A", "B"], FRIDAY_EVENING)
        + &generate_weekly_trips(&["C", "D"], FRIDAY_EVENING + 35 * MINUTE);
    let list_members = |line| {
        run_on_rows(line, &rows).read_groups().into_iter().map(|(members, _)| members).collect::<Vec<_>>()
    };
    assert_eq!(list_members("groups"), ["A B", "C D"]);
    assert_eq!(list_members("groups --radius 2"), ["A B C D"]);
    assert!(list_members("groups --radius 0.02").is_empty());
}

#[test]
fn passes_that_the_ants_abandon_make_no_habits() {
    let rows = generate_weekly_trips(&["A", "B"], FRIDAY_EVENING);
    assert_eq!(run_on_rows("groups --min-density 7", &rows).read_groups().len(), 1);
    assert_eq!(run_on_rows("groups --min-density 9", &rows).read_groups().len(), 0);
}

#[test]
fn eta_is_the_fraction_of_shared_habits() {
    let generate_detour = |plate: &str| {
        generate_weekly_trips(&[plate], FRIDAY_EVENING).replace("Gate 4", &format!("Home of {plate}"))
    };
    let rows = generate_detour("A") + &generate_detour("B");
    assert_eq!(run_on_rows("groups --eta 0.75", &rows).read_groups().len(), 1);
    assert_eq!(run_on_rows("groups --eta 0.8", &rows).read_groups().len(), 0);
}

#[test]
fn monday_to_friday_is_one_group() {
    let rows: String =
        (0..5).map(|day| generate_weekly_trips(&["A", "B"], MONDAY + day * DAY + 8 * HOUR)).collect();
    assert_eq!(
        run_on_rows("groups", &rows).read_groups(),
        [create_group("A B", "Monday to Friday, about 08:00")]
    );
    assert_eq!(
        run_on_rows("groups --cycle day", &rows).read_groups(),
        [create_group("A B", "Daily, about 08:00")]
    );
}

#[test]
fn a_trip_over_sunday_midnight_is_one_routine() {
    let result =
        run_on_rows("groups", &generate_weekly_trips(&["A", "B", "C", "D", "E"], MONDAY - 5 * MINUTE));
    assert_eq!(result.read_groups(), [create_group("A B C D E", "Sundays, about 23:55")]);
    assert_eq!(result.read_table("descriptions")[0]["route"], "Gate 1 > Gate 2 > Gate 3 > Gate 4");
    assert_eq!(result.read_table("evidence").len(), 5 * 4 * 4);
}

#[test]
fn a_routine_keeps_its_wall_clock_through_daylight_saving() {
    // New York's clocks go forward on 10 March 2024, in the first of these four weeks.
    let directory = TestDirectory::new();
    let zone = jiff::tz::TimeZone::get("America/New_York").unwrap();
    let convert_to_utc = |row: &str| {
        let fields: Vec<&str> = row.split(',').collect();
        format!("{},{},{}\n", fields[0], zone.to_timestamp(fields[1].parse().unwrap()).unwrap(), fields[2])
    };
    directory.write_file(
        "site/passes.csv",
        PASS_HEADER.to_owned()
            + &generate_weekly_trips(&["A", "B"], MONDAY + 8 * HOUR)
                .lines()
                .map(convert_to_utc)
                .collect::<String>(),
    );
    directory.write_file("site/site.toml", "timezone = 'America/New_York'");
    let result = run_stage("groups", &[directory.get_path("site")]);
    assert_eq!(result.read_groups(), [create_group("A B", "Mondays, about 08:00")]);
    assert_contains_all(
        &result.read_text("evidence.csv"),
        &["2024-03-04T08:00:00-05:00", "2024-03-11T08:00:00-04:00"],
    );
}

#[test]
fn one_trip_joins_across_sites_that_spell_plates_and_directions_differently() {
    let directory = TestDirectory::new();
    let trips = generate_weekly_trips(&["AB 1", "AB 2"], FRIDAY_EVENING);
    let select_rows = |gates: [&str; 2], code: &str| {
        let rows = trips.lines().filter(|row| gates.iter().any(|gate| row.ends_with(gate)));
        "plate,time,checkpoint,direction\n".to_owned()
            + &rows.map(|row| format!("{row},{code}\n")).collect::<String>()
    };
    directory.write_file("odd/passes.csv", select_rows(["1", "3"], "north").to_lowercase());
    directory.write_file("even/passes.csv", select_rows(["2", "4"], "7").replace("AB ", "AB"));
    directory.write_file("even/site.toml", "[directions]\n7 = 'North'");
    let result = run_stage("groups", &[directory.get_path("odd"), directory.get_path("even")]);
    assert_eq!(result.read_groups(), [create_group("AB1 AB2", "Fridays, about 20:05")]);
    assert_eq!(result.read_table("descriptions")[0]["route"], "gate 1 > Gate 2 > gate 3 > Gate 4");
    assert!(result.read_table("evidence").iter().all(|row| row["direction"].eq_ignore_ascii_case("north")));
}

#[test]
fn two_cameras_at_one_junction_are_one_place() {
    let directory = TestDirectory::new();
    let sites = [("a", 0.0), ("b", 0.0003)].map(|(site, east)| {
        let rows = generate_weekly_trips(&["A", "B"], FRIDAY_EVENING);
        let rows = rows.lines().filter(|row| row.ends_with(['1', '2'])).map(|row| format!("{row}{site}\n"));
        directory.write_file(
            &format!("{site}/checkpoints.csv"),
            format!("checkpoint,lon,lat\nGate 1{site},{east},50\nGate 2{site},{east},50.01"),
        );
        directory
            .write_file(&format!("{site}/passes.csv"), PASS_HEADER.to_owned() + &rows.collect::<String>())
    });
    assert!(run_stage("groups --min-places 3", &sites).read_groups().is_empty());
    assert_eq!(
        run_stage("groups", &sites).read_table("descriptions")[0]["route"],
        "Gate 1a | Gate 1b > Gate 2a | Gate 2b"
    );
}

#[test]
fn a_stationary_tag_between_readers_has_no_routine() {
    let rows = (0..21 * 24 * 6).map(|index| {
        ["A", "B"]
            .map(|tag| format_pass(tag, MONDAY + index * 10 * MINUTE, &format!("R{}", index % 3)))
            .concat()
    });
    assert!(run_on_rows("groups", &rows.collect::<String>()).read_groups().is_empty());
}

#[test]
fn two_visits_in_a_year_are_no_routine_but_four_in_a_row_are() {
    let year: String =
        (0..365).map(|day| format_pass(&format!("T{day}"), MONDAY + day * DAY, "Gate 1")).collect();
    let month = generate_weekly_trips(&["A", "B"], FRIDAY_EVENING);
    let two_weeks: String = month.split_inclusive('\n').take(16).collect();
    assert!(run_on_rows("groups", &(year.clone() + &two_weeks)).read_groups().is_empty());
    let periods =
        run_on_rows("groups", &(year + &month)).read_columns("descriptions", &["first_date", "last_date"]);
    assert_eq!(periods, ["2024-03-08 2024-03-29"]);
}

#[test]
fn insufficient_data_produces_a_hint() {
    let get_hints = |line: &str, rows: &str| run_on_rows(line, rows).read_hints();
    let week: String = (0..7).map(|day| format_pass("A", MONDAY + day * DAY, "Gate")).collect();
    assert_contains_all(&get_hints("groups", &week), &["7 days", "need 14"]);
    assert_contains_all(&get_hints("groups --cycle week", &week), &["7 days", "--cycle day"]);
    assert_contains_all(&get_hints("groups", &format_pass("A", MONDAY, "Gate")), &["1 day", "two days"]);
    let tickets: String =
        (0..60).map(|day| format_pass(&format!("T{day}"), MONDAY + day * DAY, "Gate")).collect();
    assert_contains_all(&get_hints("groups", &tickets), &["0.0% of the ids", "classes"]);
    assert_contains_all(
        &get_hints("groups --min-places 5", &generate_weekly_trips(&["A", "B"], MONDAY)),
        &["--min-places"],
    );
    assert_eq!(get_hints("groups", &generate_weekly_trips(&["A", "B"], MONDAY)), "[]");
}

#[test]
fn hints_name_the_step_that_eliminated_the_data() {
    let rows = generate_weekly_trips(&["A", "B"], FRIDAY_EVENING);
    assert_contains_all(
        &run_on_rows("groups --min-density 9", &rows).read_hints(),
        &["abandoned", "--cycle day"],
    );
    assert!(!run_on_rows("groups --min-density 9 --cycle day", &rows).read_hints().contains("--cycle day"));
    assert_contains_all(&run_on_rows("classes --preset paper", &rows).read_hints(), &["--plate-weight 0"]);

    let two_fridays: String = rows.split_inclusive('\n').take(16).collect();
    assert_contains_all(
        &run_on_rows("groups --cycle week", &two_fridays).read_hints(),
        &["8 days", "some weekdays"],
    );

    let directory = TestDirectory::new();
    directory.write_file("site/passes.csv", PASS_HEADER.to_owned() + &rows);
    let positions: String = (1..=4).map(|gate| format!("Gate {gate},0,50.0{gate}\n")).collect();
    directory.write_file("site/checkpoints.csv", "checkpoint,lon,lat\n".to_owned() + &positions);
    let coarse = run_stage("groups --place-scale 50km --min-places 2", &[directory.get_path("site")]);
    assert_contains_all(&coarse.read_hints(), &["4 checkpoints", "1 place", "--place-scale"]);
}

#[test]
fn unshared_routines_are_shown_if_there_is_no_group() {
    let single_vehicle_rows = generate_weekly_trips(&["LONER"], MONDAY + 8 * HOUR);
    let result = run_on_rows("groups", &single_vehicle_rows);
    assert!(result.read_groups().is_empty());
    assert_contains_all(
        &result.read_text("report.html"),
        &["On its own: LONER, Mondays, about 08:00", "on 4 of 4"],
    );
    let with_a_group =
        run_on_rows("groups", &(single_vehicle_rows + &generate_weekly_trips(&["A", "B"], FRIDAY_EVENING)));
    assert!(!with_a_group.read_text("report.html").contains("LONER"));
}

#[test]
fn help_offers_only_the_cycles_that_a_routine_can_have() {
    let directory = TestDirectory::new();
    assert_contains_all(
        &directory.run_command(MYRMEX, "run groups --help"),
        &["[possible values: day, week]"],
    );
    directory.write_file("site.csv", PASS_HEADER.to_owned() + &generate_weekly_trips(&["A"], MONDAY));
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, "run groups site.csv --out out --cycle none"),
        &["needs a cycle"],
    );
}
