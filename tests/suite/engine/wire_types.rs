//! Fails if a type that crosses the network changes while `PROTOCOL_VERSION` stays the same.

use std::collections::BTreeMap;
use std::path::Path;

use myrmex_model::codec::PROTOCOL_VERSION;

const PROTO_FILES: [(&str, &str); 2] = [
    ("fleet.proto", include_str!("../../../proto/fleet.proto")),
    ("operator.proto", include_str!("../../../proto/operator.proto")),
];

/// Returns a digest of the schema of each .proto file, without its comments, and of each phase.
fn compute_schema_digests() -> BTreeMap<String, String> {
    let proto_schemas = PROTO_FILES.into_iter().map(|(name, source)| {
        let code = source.lines().flat_map(|line| line.split("//").next());
        (name, code.flat_map(str::split_whitespace).collect::<String>())
    });
    let registry = myrmex_stages::registry();
    let phase_schemas = registry.iter_phases().map(|(name, phase)| (name, (phase.describe_wire_types)()));
    let digests = proto_schemas
        .chain(phase_schemas)
        .map(|(name, schema)| (name.to_owned(), blake3::hash(schema.as_bytes()).to_hex()[..16].to_owned()));
    digests.collect()
}

#[test]
fn wire_types_match_those_recorded_for_the_protocol_version() {
    let actual = compute_schema_digests();
    let file = format!("tests/suite/engine/protocol-{PROTOCOL_VERSION}.json");
    let Ok(json) = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(&file)) else {
        panic!("replace the file of the previous version with {file}:\n{:#}", serde_json::json!(actual));
    };
    // A phase that the file lacks is new, and a node without it refuses it by name.
    let recorded: BTreeMap<String, String> = serde_json::from_slice(&json).unwrap();
    let changed = recorded.iter().filter(|&(name, digest)| actual.get(name) != Some(digest));
    let changed: Vec<_> = changed.map(|(name, _)| name).collect();
    assert!(changed.is_empty(), "the wire types of {changed:?} have changed: raise PROTOCOL_VERSION");
}
