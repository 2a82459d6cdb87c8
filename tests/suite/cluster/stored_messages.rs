//! The protobuf and JSON forms of the messages that the coordinator stores or prints.

use myrmex_proto::{JobEntry, JobState, MemberEntry, MemberState, MemberStatus, Role, SiteRound, SiteState};
use prost::Message;
use serde_json::json;

#[test]
fn a_stored_site_round_decodes_and_prints_with_its_external_keys() {
    // Fields 1 and 2 are strings, field 4 is the float 0.5, and field 7 is the integer 3.
    let stored = b"\x0a\x05north\x12\x07working\x25\x00\x00\x00\x3f\x38\x03";
    let site = SiteRound::decode(&stored[..]).unwrap();
    assert_eq!(site.state(), SiteState::Working);
    assert_eq!(
        json!(site),
        json!({ "name": "north", "state": "working", "records": 0, "share": 0.5, "milliseconds": 0, "bytes": 0, "tries": 3 })
    );
}

#[test]
fn a_stored_member_status_round_trips() {
    let stored = json!({
        "name": "north", "protocol_version": 1, "address": "", "records": 2, "last_record": "", "trouble": "error",
    });
    let status: MemberStatus = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(status.error_message, "error");
    assert_eq!(json!(status), stored);
}

#[test]
fn enum_fields_print_as_their_names() {
    let print_state =
        |state: JobState| json!(JobEntry { state: state.into(), ..JobEntry::default() })["state"].clone();
    assert_eq!(
        JobState::ALL.map(print_state),
        ["queued", "running", "done", "partial", "failed", "cancelled"]
    );
    let member = MemberEntry {
        role: Role::Relay.into(),
        state: MemberState::Offline.into(),
        ..MemberEntry::default()
    };
    let member = json!(member);
    assert_eq!([&member["role"], &member["state"]], ["relay", "offline"]);
}
