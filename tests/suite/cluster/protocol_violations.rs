//! The coordinator rejects unauthorized callers, and disconnects members that violate the protocol.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use myrmex_model::codec::{self, PROTOCOL_VERSION};
use myrmex_net::enrolment::redeem_token;
use myrmex_net::framing::Outbox;
use myrmex_net::identity::Identity;
use myrmex_net::{tls, token, transport};
use myrmex_proto::fleet_client::FleetClient;
use myrmex_proto::operator_client::OperatorClient;
use myrmex_proto::{
    InviteRequest, MemberStatus, MemberStatusList, NodeMessage, SiteInfo, Task, TaskReport, TaskResponse,
    hub_message, node_message,
};
use serde_json::json;
use tokio::runtime::Runtime;
use tokio_stream::StreamExt;
use tonic::Code;
use tonic::transport::Channel;

use super::harness::{Cluster, block_on};
use crate::fixtures::assert_contains_all;

fn enroll_member(cluster: &Cluster, name: &str, options: &str) -> Identity {
    let token = token::decode_token(&cluster.run_command(&format!("invite {name} {options}"))).unwrap();
    block_on(redeem_token(&cluster.directory.get_path(name), &token, None, &transport::create_tcp_dialer()))
        .unwrap()
}

/// Returns the status codes of one call to the operator service and one to the fleet service.
async fn call_both_services(channel: Channel) -> [Code; 2] {
    let invite = InviteRequest { name: "invitee".into(), ttl_seconds: 60, ..InviteRequest::default() };
    let invited = OperatorClient::new(channel.clone()).invite(invite).await.map(drop);
    let attached = FleetClient::new(channel).attach(tokio_stream::pending()).await.map(drop);
    [invited, attached].map(|response| response.map_or_else(|status| status.code(), |()| Code::Ok))
}

#[test]
fn a_certificate_authorizes_only_the_service_of_its_role() {
    let mut cluster = Cluster::start("");
    let other = Cluster::start("");
    cluster.add_relay("city", "");
    let [node, revoked, operator, relayed_node] =
        [("node", ""), ("revoked", ""), ("ada", "--role operator"), ("behind", "--via city")]
            .map(|(name, options)| enroll_member(&cluster, name, options));
    let foreign_operator = enroll_member(&other, "ada", "--role operator");
    cluster.run_command("revoke revoked");
    let get_status_codes = |identity: Option<&Identity>| {
        block_on(async {
            Some(
                call_both_services(
                    tls::open_channel(&transport::create_tcp_dialer(), &node.to_upstream(), identity)
                        .await
                        .ok()?,
                )
                .await,
            )
        })
    };
    let allowed = Code::Ok;
    let denied = Code::PermissionDenied;
    assert_eq!(get_status_codes(Some(&node)), Some([denied, allowed]));
    assert_eq!(get_status_codes(Some(&operator)), Some([allowed, denied]));
    for rejected_identity in [None, Some(&revoked), Some(&relayed_node)] {
        assert_eq!(get_status_codes(rejected_identity), Some([denied, denied]));
    }
    assert!(get_status_codes(Some(&foreign_operator)).is_none_or(|codes| !codes.contains(&allowed)));

    // A relay's certificate is not accepted as the coordinator's.
    let relay_upstream =
        myrmex_proto::Upstream { address: cluster.get_address("city"), ..node.to_upstream() };
    assert!(
        block_on(tls::open_socket(&transport::create_tcp_dialer(), &relay_upstream, Some(&node))).is_err()
    );

    let mut plaintext_stream = TcpStream::connect(cluster.get_address("centre")).unwrap();
    let mut response = Vec::new();
    plaintext_stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").unwrap();
    let _ = plaintext_stream.read_to_end(&mut response);
    const TLS_ALERT: u8 = 21;
    assert!(response.first().is_none_or(|&record_type| record_type == TLS_ALERT), "{response:?}");
}

type ProtocolViolation = fn(&str, &Task) -> Vec<node_message::Body>;

fn create_response(site: &str, task: &Task) -> node_message::Body {
    let coverage =
        myrmex_model::coverage::Coverage { records: 1, zone: Some("UTC".into()), ..Default::default() };
    let site_info = SiteInfo { coverage: serde_json::to_string(&coverage).unwrap(), ..SiteInfo::default() };
    let report = TaskReport { name: site.into(), site_info: Some(site_info), ..TaskReport::default() };
    node_message::Body::Response(TaskResponse {
        task_id: task.task_id,
        covered: vec![report],
        ..TaskResponse::default()
    })
}

/// Starts a member that opens every job correctly, sends `violation` in the first round, and reconnects.
fn start_faulty_member(
    runtime: &Runtime,
    identity: Identity,
    protocol_version: u32,
    violation: ProtocolViolation,
) {
    let run_session = async move |identity: &Identity| {
        let (outbox, outgoing) = Outbox::new();
        let channel =
            tls::open_channel(&transport::create_tcp_dialer(), &identity.to_upstream(), Some(identity))
                .await?;
        let mut incoming = FleetClient::new(channel)
            .attach(outgoing.map(|message| NodeMessage { body: Some(message) }))
            .await?
            .into_inner();
        // It also claims to be another site.
        let statuses = [&*identity.name, "brill-police"].map(|name| MemberStatus {
            name: name.into(),
            protocol_version,
            ..MemberStatus::default()
        });
        outbox.send_message(node_message::Body::Statuses(MemberStatusList { statuses: statuses.into() }));
        while let Some(received) = incoming.message().await? {
            if let Some(hub_message::Body::Task(task)) = received.body {
                let messages = if task.steps.is_empty() {
                    vec![create_response(&identity.name, &task)]
                } else {
                    violation(&identity.name, &task)
                };
                messages.into_iter().for_each(|message| outbox.send_message(message));
            }
        }
        anyhow::Ok(())
    };
    runtime.spawn(async move {
        loop {
            let _ = run_session(&identity).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
}

#[test]
fn a_protocol_violation_disconnects_only_its_sender() {
    let mut cluster = Cluster::start_with_shards("--max-answer 2MiB");
    cluster.add_relay("city", "");
    cluster.add_node("brill-police", "", "");
    cluster.add_node("brill-tolls", "--via city", "");
    cluster.wait_until_online();
    let baseline = cluster.run_job("classes").read_tables();
    let runtime = Runtime::new().unwrap();
    fn create_frame(bytes: usize) -> node_message::Body {
        node_message::Body::Frame(vec![7; bytes].into())
    }
    let violations: [(&str, &str, ProtocolViolation, &str); 7] = [
        (
            "oversized-decompressed",
            "",
            |name, task| {
                vec![
                    node_message::Body::Frame(codec::encode(&vec![0u8; 3 << 20]).unwrap().into()),
                    create_response(name, task),
                ]
            },
            "decompresses",
        ),
        ("oversized-frame", "", |_, _| vec![create_frame(5 << 20)], "too large"),
        ("oversized-partial", "", |_, _| vec![create_frame(1 << 20); 3], "over the limit"),
        (
            "invalid-partial",
            "",
            |name, task| vec![create_frame(100), create_response(name, task)],
            "malformed",
        ),
        (
            "invalid-relayed",
            "--via city",
            |name, task| vec![create_frame(100), create_response(name, task)],
            "malformed",
        ),
        ("wrong-site", "", |_, task| vec![create_response("brill-police", task)], "not in the task"),
        ("wrong-task", "", |name, _| vec![create_response(name, &Task::default())], "not pending"),
    ];
    for (name, options, violation, _) in violations {
        start_faulty_member(&runtime, enroll_member(&cluster, name, options), PROTOCOL_VERSION, violation);
    }
    start_faulty_member(&runtime, enroll_member(&cluster, "newer", ""), PROTOCOL_VERSION + 1, |_, _| {
        Vec::new()
    });
    cluster.wait_until_online();

    let newer_protocol = format!("protocol {}", PROTOCOL_VERSION + 1);
    assert_contains_all(
        &cluster.run_expecting_failure("submit classes --out none"),
        &[&format!("site newer: {newer_protocol}")],
    );
    assert_contains_all(cluster.get_member("newer")["trouble"].as_str().unwrap(), &[&newer_protocol]);
    let partial = cluster.run_partial_job("submit classes");
    assert_eq!(partial.read_tables(), baseline);
    for (name, .., expected_error) in violations {
        assert_contains_all(
            partial.read_summary()["missing"][name].as_str().unwrap(),
            &["violated the protocol", expected_error],
        );
    }
    for valid_member in ["city", "brill-police", "brill-tolls"] {
        assert_eq!(cluster.get_server(valid_member).find_events(&json!({ "message": "connected" })).len(), 1);
    }
}

#[test]
fn an_unresponsive_site_fails_the_job_and_only_that_site_is_named() {
    let mut cluster = Cluster::start_with_shards("");
    let runtime = Runtime::new().unwrap();
    cluster.add_relay("city", "");
    cluster.add_node("brill-tolls", "--via city", "");
    start_faulty_member(
        &runtime,
        enroll_member(&cluster, "stuck", "--via city"),
        PROTOCOL_VERSION,
        |_, _| Vec::new(),
    );
    cluster.wait_until_online();
    let error = cluster.run_expecting_failure("submit classes --round-limit 5s --out none");
    assert_contains_all(&error, &["site stuck", "round limit", "5s"]);
}
