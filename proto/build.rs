//! Generates the messages and services, with serde support for the messages that also appear as JSON.

const FILES: [&str; 2] = ["fleet.proto", "operator.proto"];

/// The messages that commands and the console's API print as JSON.
const PRINTED_MESSAGES: [&str; 8] = [
    "ErasureEntry",
    "SiteErasure",
    "FetchLogEntry",
    "MemberEntry",
    "JobEntry",
    "RoundEntry",
    "SiteRound",
    "Convergence",
];

/// The fields whose JSON key differs from their name, with that key.
const JSON_KEYS: [(&str, &str); 5] = [
    ("MemberEntry.error_message", "trouble"),
    ("MemberStatus.error_message", "trouble"),
    ("SiteRound.attempt_count", "tries"),
    ("SiteRound.completed_fraction", "share"),
    ("SiteRound.state_name", "state"),
];

/// The enum fields of printed messages, with their type.
const ENUM_FIELDS: [(&str, &str); 4] = [
    ("SiteErasure.state", "ErasureState"),
    ("MemberEntry.role", "Role"),
    ("MemberEntry.state", "MemberState"),
    ("JobEntry.state", "JobState"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    FILES.iter().for_each(|file| println!("cargo::rerun-if-changed={file}"));
    // The coordinator stores the last status of each member as JSON.
    let mut builder = tonic_prost_build::configure()
        .bytes(".")
        .boxed(".myrmex.v1.JobSpec.vehicle_request")
        .type_attribute(".myrmex.v1.MemberStatus", "#[derive(serde::Serialize, serde::Deserialize)]");
    for message in PRINTED_MESSAGES {
        builder = builder.type_attribute(format!(".myrmex.v1.{message}"), "#[derive(serde::Serialize)]");
    }
    for (field, key) in JSON_KEYS {
        builder =
            builder.field_attribute(format!(".myrmex.v1.{field}"), format!("#[serde(rename = {key:?})]"));
    }
    for (field, enum_type) in ENUM_FIELDS {
        let function = format!("crate::enum_field::serialize::<{enum_type}, _>");
        builder = builder.field_attribute(
            format!(".myrmex.v1.{field}"),
            format!("#[serde(serialize_with = {function:?})]"),
        );
    }
    Ok(builder.compile_fds(protox::compile(FILES, ["."])?)?)
}
