//! Join tokens, certificates and revocation.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use myrmex_net::identity::Identity;
use myrmex_net::token;
use serde_json::json;

use super::harness::Cluster;
use crate::fixtures::processes::wait_until;
use crate::fixtures::{MYRMEX, NODE, assert_contains_all};

#[test]
fn a_token_works_once_and_not_after_it_has_expired_or_been_replaced() {
    let mut cluster = Cluster::start("");
    let replaced = cluster.run_command("invite north");
    let short_lived = cluster.run_command("invite south --expires 1s");
    let used = cluster.run_command("invite north");
    cluster.start_server("north", &format!("--join {used}"));
    cluster.wait_for_state("north", "online");
    cluster.wait_for_state("south", "expired");
    let join_expecting_failure = |token: &str| {
        cluster.directory.run_expecting_failure(NODE, &format!("serve --data unenrolled --join {token}"))
    };
    assert_contains_all(&join_expecting_failure(&used), &["been used"]);
    assert_contains_all(&join_expecting_failure(&replaced), &["been used"]);
    assert_contains_all(&join_expecting_failure(&short_lived), &["expired"]);
    assert_contains_all(&join_expecting_failure(&used[..used.len() - 3]), &["truncated"]);
    let mut forged = token::decode_token(&cluster.run_command("invite east")).unwrap();
    forged.secret = vec![0; 16].into();
    assert_contains_all(&join_expecting_failure(&token::encode_token(&forged)), &["been used"]);
    assert_eq!(cluster.get_member("east")["state"], "invited");
    assert_contains_all(&cluster.run_expecting_failure("invite north"), &["joined already"]);
    assert_contains_all(&cluster.run_expecting_failure("invite ../up"), &["../up"]);
    assert_contains_all(&cluster.run_expecting_failure("invite west --via north"), &["no relay", "north"]);
    assert_contains_all(
        &cluster.directory.run_expecting_failure(NODE, "serve --data north"),
        &["being served"],
    );

    cluster.kill_server("north");
    let other_token = cluster.run_command("invite west");
    assert_contains_all(
        &cluster.directory.run_expecting_failure(NODE, &format!("serve --data north --join {other_token}")),
        &["directory of north"],
    );

    // A service file still passes the used token on restart.
    cluster.restart_server("north");
    cluster.get_server("north").wait_for_event(&json!({ "message": "connected" }));
    assert_eq!(cluster.get_member("north")["trouble"], "nothing has been ingested");
}

#[test]
fn a_token_pins_its_coordinator() {
    let mut cluster = Cluster::start("");
    let other = Cluster::start("");
    let token = cluster.run_command("invite north");
    other.run_command("invite north");
    cluster.start_server("north", &format!("--join {token} --upstream {}", other.get_address("centre")));
    let event =
        cluster.get_server("north").wait_for_event(&json!({ "message": "cannot join yet; retrying" }));
    assert_contains_all(event["error"].as_str().unwrap(), &["not match", "join token"]);
    assert_eq!(other.get_member("north")["state"], "invited");
}

#[test]
fn certificates_renew_automatically_even_after_expiry() {
    let mut cluster = Cluster::start_with_shards("--certificate-life 4s");
    cluster.add_relay("city", "");
    cluster.add_node("brill-police", "--via city", "");
    cluster.wait_until_online();
    cluster.kill_server("brill-police");
    let node_directory = cluster.directory.get_path("brill-police");
    let read_expiry = || Identity::read_from_directory(&node_directory).unwrap().unwrap().expires;
    let initial_expiry = read_expiry();
    wait_until("it has expired", || {
        (jiff::Timestamp::now() > initial_expiry + Duration::from_secs(2)).then_some(())
    });
    assert!(
        !cluster.get_server("city").find_events(&json!({ "message": "renewed the certificate" })).is_empty()
    );
    cluster.restart_server("brill-police");
    assert_eq!(cluster.run_job("classes").read_summary()["complete"], true);
    assert!(read_expiry() > initial_expiry);
}

#[test]
fn revoking_one_site_stops_only_that_site() {
    let mut cluster = Cluster::start_province();
    cluster.kill_server("brill-police");
    for site in ["ashford-tolls", "brill-police"] {
        cluster.run_command(&format!("revoke {site}"));
    }
    cluster.restart_server("brill-police");
    for site in ["ashford-tolls", "brill-police"] {
        assert_eq!(cluster.get_server(site).wait_for_exit().code(), Some(1));
        let error_event = cluster.get_server(site).wait_for_event(&json!({ "level": "ERROR" }));
        assert_contains_all(error_event["message"].as_str().unwrap(), &["revoked"]);
    }
    assert_eq!(cluster.run_job("classes").read_summary()["sites"].as_array().unwrap().len(), 2);
    for unaffected in ["city", "ashford-police", "brill-tolls"] {
        assert_eq!(cluster.get_server(unaffected).find_events(&json!({ "message": "connected" })).len(), 1);
    }

    // The node rejoins with a new token under another upstream, and retains its shard.
    cluster.add_node("ashford-tolls", "", "");
    cluster.wait_for_state("ashford-tolls", "online");
    assert_eq!(cluster.run_job("classes").read_summary()["sites"].as_array().unwrap().len(), 3);
}

#[test]
fn key_files_are_accessible_only_to_their_owner() {
    let mut cluster = Cluster::start("");
    // A directory that other users can access, as a volume mount or a plain `mkdir` creates.
    std::fs::create_dir(cluster.directory.get_path("north")).unwrap();
    cluster.add_node("north", "", "");
    cluster.wait_until_online();
    cluster.run_command("backup copy");
    cluster.run_command("invite south --save tokens");
    let files = [
        "key",
        "copy",
        "tokens/south",
        "north/identity.json",
        "centre/identity.json",
        "centre/coordinator.sqlite",
        "centre/coordinator.sqlite-wal",
    ];
    for file in files {
        assert_eq!(
            cluster.directory.get_path(file).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{file}"
        );
    }
    let key = cluster.directory.read_file("key");
    assert_contains_all(&cluster.directory.run_expecting_failure(NODE, "keygen key"), &["exists already"]);
    cluster.directory.run_command(NODE, "keygen key --if-missing");
    assert_eq!(cluster.directory.read_file("key"), key);
    assert_contains_all(
        &cluster.directory.run_expecting_failure(MYRMEX, "jobs --data north"),
        &["not of an operator"],
    );
    assert_contains_all(
        &cluster.directory.run_expecting_failure(MYRMEX, "serve --data north"),
        &["needs its own"],
    );
}
