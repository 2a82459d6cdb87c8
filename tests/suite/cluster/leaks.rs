//! No plate reaches the coordinator without a reveal. A proxy with the test cluster's keys captures all that
//! nodes send.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use myrmex_net::identity::{Identity, generate_key};
use myrmex_net::tls;
use myrmex_net::transport::{self, Listener};
use myrmex_proto::{IssuedCertificate, NodeMessage, node_message};
use prost::Message;
use rcgen::{CertificateParams, Issuer, KeyPair};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;

use super::harness::{Cluster, SITES};
use crate::fixtures::{MONDAY, NODE, PASS_HEADER, format_pass, read_csv};

/// The plaintext bytes that nodes sent inside TLS, for each connection.
pub type CapturedStreams = Arc<Mutex<Vec<Vec<u8>>>>;

/// Starts a TLS proxy that acts as the coordinator to the enrolled node `site`, and as that node to the
/// coordinator.
pub fn start_capture_proxy(cluster: &mut Cluster, site: &str, runtime: &Runtime, captured: &CapturedStreams) {
    let store = Connection::open(cluster.directory.get_path("centre/coordinator.sqlite")).unwrap();
    let (key, certificate): (Vec<u8>, Vec<u8>) =
        store.query_row("SELECT key, certificate FROM authority", [], |row| row.try_into()).unwrap();
    let issuer = Issuer::from_ca_cert_der(&certificate.into(), KeyPair::try_from(key).unwrap()).unwrap();
    let node = Identity::read_from_directory(&cluster.directory.get_path(site)).unwrap().unwrap();
    let key = generate_key().unwrap();
    let certificate =
        CertificateParams::new([tls::derive_server_name("")]).unwrap().signed_by(&key, &issuer).unwrap();
    let issued =
        IssuedCertificate { certificate: certificate.der().to_vec().into(), ..IssuedCertificate::default() };
    let proxy_identity = Identity::new("", node.to_upstream(), &key, &issued).unwrap();

    let listener = runtime.block_on(Listener::bind_tcp("127.0.0.1:0")).unwrap();
    let address = listener.get_local_address();
    let captured = captured.clone();
    runtime.spawn(tls::accept_members(listener, move || Ok(proxy_identity.clone())).for_each_concurrent(
        None,
        move |downstream| {
            let node = node.clone();
            let captured = captured.clone();
            async move {
                let upstream =
                    tls::open_socket(&transport::create_tcp_dialer(), &node.to_upstream(), Some(&node))
                        .await
                        .unwrap();
                let (mut downstream_reader, mut downstream_writer) = tokio::io::split(downstream.unwrap());
                let (mut upstream_reader, mut upstream_writer) = tokio::io::split(upstream);
                let connection = {
                    let mut captured = captured.lock().unwrap();
                    captured.push(Vec::new());
                    captured.len() - 1
                };
                let forward_upstream = async {
                    let mut bytes = vec![0; 1 << 16];
                    while let Ok(length @ 1..) = downstream_reader.read(&mut bytes).await {
                        captured.lock().unwrap()[connection].extend(&bytes[..length]);
                        upstream_writer.write_all(&bytes[..length]).await?;
                        upstream_writer.flush().await?;
                    }
                    Ok(())
                };
                let _ = tokio::try_join!(
                    forward_upstream,
                    tokio::io::copy(&mut upstream_reader, &mut downstream_writer)
                );
            }
        },
    ));
    cluster.start_server(site, &format!("--pseudonym-key key --upstream {address}"));
    cluster.get_server(site).wait_for_event(&serde_json::json!({ "message": "connected" }));
}

/// Returns the raw bytes, the payload of their HTTP/2 DATA frames, and each decompressed partial.
pub fn decode_stream(connection: &[u8]) -> Vec<Vec<u8>> {
    let mut rest = &connection[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".len()..];
    let mut stream = Vec::new();
    while let Some((&[a, b, c, frame_type, ..], after)) = rest.split_first_chunk::<9>() {
        let (payload, after) = after.split_at(after.len().min(u32::from_be_bytes([0, a, b, c]) as usize));
        const DATA: u8 = 0;
        stream.extend(if frame_type == DATA { payload } else { &[] });
        rest = after;
    }
    let mut buffers = vec![connection.to_vec(), stream.clone()];
    let mut rest = &stream[..];
    let mut partial = Vec::new();
    while let Some((&[_, a, b, c, d], after)) = rest.split_first_chunk() {
        let (message, after) = after.split_at(u32::from_be_bytes([a, b, c, d]) as usize);
        match NodeMessage::decode(message).unwrap().body {
            Some(node_message::Body::Frame(frame)) => partial.extend(frame),
            Some(node_message::Body::Response(_)) => {
                buffers.push(zstd::decode_all(&std::mem::take(&mut partial)[..]).unwrap_or_default())
            }
            _ => {}
        }
        rest = after;
    }
    buffers
}

/// Returns every file of the coordinator and every value in its store, decompressed where applicable.
fn read_stored_bytes(cluster: &Cluster) -> Vec<Vec<u8>> {
    let files = cluster
        .directory
        .list_files("centre")
        .into_iter()
        .filter_map(|file| std::fs::read(cluster.directory.get_path("centre").join(file)).ok());
    let mut buffers = files.collect::<Vec<_>>();
    let store = Connection::open(cluster.directory.get_path("centre/coordinator.sqlite")).unwrap();
    let mut tables = store.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").unwrap();
    for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap() {
        let mut statement = store.prepare(&format!("SELECT * FROM {}", table.unwrap())).unwrap();
        let column_count = statement.column_count();
        let mut rows = statement.query([]).unwrap();
        while let Some(row) = rows.next().unwrap() {
            for value in (0..column_count).map(|column| row.get_ref_unwrap(column)) {
                if let ValueRef::Blob(bytes) | ValueRef::Text(bytes) = value {
                    buffers.push(zstd::decode_all(bytes).unwrap_or_else(|_| bytes.to_vec()));
                }
            }
        }
    }
    buffers
}

#[test]
fn no_plate_is_received_stored_or_logged_without_a_reveal_and_a_planted_one_is_detected() {
    let mut cluster = Cluster::start_with_shards("");
    let passes = SITES
        .iter()
        .flat_map(|site| read_csv(&cluster.directory.get_path(&format!("sites/{site}/passes.csv"))));
    let plates: HashSet<Vec<u8>> =
        passes.map(|row| row["plate"].clone().into_bytes()).filter(|plate| plate.len() == 6).collect();
    let runtime = Runtime::new().unwrap();
    let captured = CapturedStreams::default();
    SITES.iter().for_each(|site| cluster.add_node(site, "", ""));
    cluster.wait_until_online();
    SITES.iter().for_each(|site| start_capture_proxy(&mut cluster, site, &runtime, &captured));
    // Returns the plates that the coordinator received, stored and logged.
    let find_leaked_plates = |cluster: &mut Cluster| {
        let received: Vec<Vec<u8>> =
            captured.lock().unwrap().iter().flat_map(|connection| decode_stream(connection)).collect();
        let logged = cluster
            .get_server("centre")
            .get_log()
            .iter()
            .map(|event| event.to_string().into_bytes())
            .collect();
        [received, read_stored_bytes(cluster), logged].map(|buffers| {
            let found =
                buffers.iter().flat_map(|buffer| buffer.windows(6)).filter(|window| plates.contains(*window));
            found.map(|plate| String::from_utf8_lossy(plate).into_owned()).collect::<BTreeSet<_>>()
        })
    };

    let groups = cluster.run_job("groups");
    cluster.run_job("classes --plate-weight 0.1");
    assert!(plates.len() > 150 && groups.read_table("groups").len() > 30);
    assert_eq!(find_leaked_plates(&mut cluster), <[BTreeSet<String>; 3]>::default());

    SITES
        .iter()
        .for_each(|site| drop(cluster.directory.write_file(&format!("{site}/policy.toml"), "reveal = true")));
    cluster.run_command("reveal 1 --group 1 --reason test --out revealed");
    let revealed: BTreeSet<String> = cluster
        .directory
        .open_result("revealed")
        .read_table("vehicles")
        .iter()
        .map(|row| row["vehicle"].clone())
        .collect();
    assert_eq!(find_leaked_plates(&mut cluster), [revealed.clone(), revealed.clone(), BTreeSet::new()]);
    cluster.run_command("discard 3");
    assert_eq!(find_leaked_plates(&mut cluster)[1], BTreeSet::new());
    crate::fixtures::assert_contains_all(
        &cluster.run_expecting_failure("fetch 3 --out gone"),
        &["discarded"],
    );

    // Positive control: a checkpoint and a site that are named after a plate transmit it through the normal
    // paths.
    let planted = plates
        .iter()
        .map(|plate| String::from_utf8_lossy(plate))
        .find(|plate| !revealed.contains(&**plate))
        .unwrap();
    cluster.directory.write_file(
        "planted.csv",
        PASS_HEADER.to_owned() + &["A", "B", "C"].map(|plate| format_pass(plate, MONDAY, &planted)).concat(),
    );
    cluster.directory.run_command(NODE, "ingest --data brill-tolls planted.csv --timezone Asia/Shanghai");
    cluster.run_job("classes");
    assert_eq!(find_leaked_plates(&mut cluster).map(|found| found.contains(&*planted)), [true, true, false]);
    cluster.run_command(&format!("invite {planted}"));
    cluster.get_server("centre").wait_for_event(&serde_json::json!({ "member": planted }));
    assert!(find_leaked_plates(&mut cluster)[2].contains(&*planted));
}
