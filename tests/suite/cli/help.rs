//! The help text, shell completions and man pages of both programs.

use clap::Command;

use crate::fixtures::{MYRMEX, NODE, TestDirectory, assert_contains_all};

fn list_programs() -> [(&'static str, Command); 2] {
    [
        (MYRMEX, myrmex::cli::build_command(&myrmex_stages::registry())),
        (NODE, myrmex_node::cli::build_command()),
    ]
}

/// Returns `command` and all its subcommands recursively, each with its command path.
fn list_commands(command: &Command) -> Vec<(Vec<&str>, &Command)> {
    let mut commands = vec![(Vec::new(), command)];
    commands.extend(command.get_subcommands().flat_map(list_commands));
    commands.iter_mut().for_each(|(command_path, _)| command_path.insert(0, command.get_name()));
    commands
}

/// Splits `line` into arguments as a shell would: handles quotes, and drops an output redirection.
fn split_arguments(line: &str) -> Vec<&str> {
    let before_redirection = line.split(" > ").next().unwrap();
    let parts = before_redirection.split(['\'', '"']).enumerate();
    parts
        .flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() })
        .collect()
}

#[test]
fn every_help_has_an_example_that_parses() {
    for (_, program) in list_programs() {
        for (command_path, command) in list_commands(&program) {
            let help = command.get_after_help().map_or_default(ToString::to_string);
            let examples: Vec<_> =
                help.lines().filter(|line| line.starts_with("  myrmex")).map(split_arguments).collect();
            assert!(
                examples.iter().any(|example| example.starts_with(&command_path)),
                "{command_path:?} has no example"
            );
            for example in examples {
                if let Err(error) = program.clone().try_get_matches_from(&example) {
                    panic!("{example:?}: {error}");
                }
            }
        }
    }
}

#[test]
fn every_option_has_help_text() {
    for (_, program) in list_programs() {
        let mut undocumented = Vec::new();
        for (command_path, command) in list_commands(&program) {
            let without_help = command.get_arguments().filter(|argument| argument.get_help().is_none());
            undocumented.extend(
                without_help.map(|argument| format!("{} {}", command_path.join(" "), argument.get_id())),
            );
        }
        assert!(undocumented.is_empty(), "{undocumented:#?}");
    }
}

#[test]
fn every_command_has_a_man_page_and_completions() {
    let directory = TestDirectory::new();
    for (path, program) in list_programs() {
        directory.run_command(path, "manual man/man1");
        let scripts =
            ["bash", "zsh", "fish"].map(|shell| directory.run_command(path, &format!("completions {shell}")));
        for (command_path, command) in list_commands(&program) {
            assert_contains_all(
                &directory.read_file(&format!("man/man1/{}.1", command_path.join("-"))),
                &["SYNOPSIS", "Example"],
            );
            assert!(scripts.iter().all(|script| script.contains(command.get_name())), "{command_path:?}");
        }
    }
    directory.write_file("file", "");
    assert_contains_all(&directory.run_expecting_failure(MYRMEX, "manual file"), &["pages to file"]);
}
