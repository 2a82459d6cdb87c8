//! The permissions of results and keys, and the escaping of formulas in tables.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use myrmex_model::time::HOUR;

use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, generate_weekly_trips,
};

fn write_site(plates: &[&str], extra_rows: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    let passes = generate_weekly_trips(plates, MONDAY + 8 * HOUR);
    directory.write_file("site.csv", format!("{PASS_HEADER}{passes}{extra_rows}"));
    directory
}

#[test]
fn only_the_owner_can_read_a_result() {
    let directory = write_site(&["A", "B"], "");
    let get_mode = |name: &str| directory.get_path(name).metadata().unwrap().permissions().mode() & 0o777;
    // The second run replaces the files of the first.
    for _ in 0..2 {
        directory.run_command(MYRMEX, "run groups site.csv --out result");
        assert_eq!(get_mode("result"), 0o700);
        for file in directory.list_files("result") {
            assert_eq!(get_mode(&format!("result/{file}")), 0o600, "{file}");
        }
    }
}

#[test]
fn a_key_that_other_users_can_read_is_refused() {
    let directory = write_site(&["A", "B"], "");
    directory.run_command(NODE, "keygen key");
    let command_line = "run groups site.csv --pseudonym-key key --out result";
    fs::set_permissions(directory.get_path("key"), Permissions::from_mode(0o644)).unwrap();
    assert_contains_all(&directory.run_expecting_failure(MYRMEX, command_line), &["0644", "chmod 600 key"]);
    fs::set_permissions(directory.get_path("key"), Permissions::from_mode(0o400)).unwrap();
    directory.run_command(MYRMEX, command_line);
}

#[test]
fn formulas_are_escaped_in_every_cell_and_match_a_baseline_without_those_escapes() {
    let directory = write_site(&["X;=1+1;", "Y;@A1"], "＝2+2,never,Z;=3+3\n");
    directory.run_command(MYRMEX, "run groups site.csv --out old");
    let mut vehicles = directory.open_result("old").read_columns("groups", &["vehicle"]);
    vehicles.sort();
    assert_eq!(vehicles, ["X;'=1+1;", "Y;'@A1"]);
    let rejected_row = &directory.open_result("old").read_table("rejected")[0]["row"];
    assert_eq!(rejected_row, "'＝2+2,never,Z;'=3+3");

    for file in directory.list_files("old").iter().filter(|file| file.ends_with(".csv")) {
        let name = format!("old/{file}");
        assert!(!directory.read_file(&name).contains(";="), "{file}");
        directory.write_file(&name, directory.read_file(&name).replace(";'", ";"));
    }
    directory.run_command(MYRMEX, "run groups site.csv --since old --out new");
    let counts = &directory.open_result("new").read_summary()["figures"]["changes"];
    assert_eq!(["new", "changed", "gone", "unchanged"].map(|change| &counts[change]), [0, 0, 0, 1]);
}
