//! The test target for which Cargo builds `myrmex-node`. The tests in `suite/` run that build.

use std::process::Command;

#[test]
fn program_prints_its_version() {
    let output = Command::new(env!("CARGO_BIN_EXE_myrmex-node")).arg("--version").output().unwrap();
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        format!("myrmex-node {}\n", env!("CARGO_PKG_VERSION"))
    );
}
