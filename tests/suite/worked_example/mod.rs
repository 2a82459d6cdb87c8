//! Tests the example stage of `docs/architecture.md`, exactly as it is printed there.

mod hours;

use myrmex_model::time::HOUR;

use crate::fixtures::{MONDAY, PASS_HEADER, TestDirectory, format_pass, run_stage_with};

#[test]
fn the_manual_prints_the_code_that_is_tested() {
    assert!(include_str!("../../../docs/architecture.md").contains(include_str!("hours.rs")));
}

#[test]
fn one_module_and_one_line_add_a_stage() {
    let directory = TestDirectory::new();
    let write_site = |name, passes: &[(&str, i64)]| {
        let rows: String =
            passes.iter().map(|&(plate, hour)| format_pass(plate, MONDAY + hour * HOUR, "Gate")).collect();
        directory.write_file(name, PASS_HEADER.to_owned() + &rows)
    };
    let sites = [
        write_site("north.csv", &[("A", 8), ("A", 32), ("B", 9)]),
        write_site("south.csv", &[("C", 8), ("C", 17)]),
    ];
    let run_hours = |line| {
        let registry = myrmex_stages::registry().with_stage::<hours::Hours>();
        run_stage_with(registry, line, &sites, usize::MAX).unwrap().read_text("hours.csv")
    };
    assert_eq!(run_hours("hours"), "hour,passes\n8,3\n9,1\n17,1\n");
    assert_eq!(run_hours("hours --min-passes 2"), "hour,passes\n8,3\n17,1\n");
}
