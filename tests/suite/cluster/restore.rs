//! A restore from a backup that lacks later revocations and jobs.

use super::harness::Cluster;
use super::result_lifecycle::start_small_cluster;
use crate::fixtures::{MYRMEX, assert_contains_all};

fn delete_coordinator(cluster: &mut Cluster) {
    cluster.kill_server("centre");
    std::fs::remove_dir_all(cluster.directory.get_path("centre")).unwrap();
}

#[test]
fn a_restore_keeps_only_confirmed_members() {
    let mut cluster = start_small_cluster("");
    let open_token = cluster.run_command("invite bob --role operator");
    cluster.kill_server("north");
    cluster.directory.run_command(MYRMEX, "submit groups --detach --data ada");
    cluster.run_command("backup copy");
    cluster.run_command("revoke ada");
    cluster.run_command("revoke bob");
    delete_coordinator(&mut cluster);

    assert_contains_all(&cluster.run_expecting_failure("restore copy"), &["--keep ada,north"]);
    assert_contains_all(&cluster.run_expecting_failure("restore copy --keep nroth"), &["nroth"]);
    assert!(!cluster.directory.get_path("centre").exists());
    cluster.run_command("restore copy --keep north");
    cluster.restart_server("centre");
    cluster.restart_server("north");
    cluster.wait_for_state("north", "online");
    assert_eq!(["ada", "bob"].map(|name| cluster.get_member(name)["state"].clone()), ["revoked"; 2]);
    assert_eq!(cluster.run_json("show 1")["state"], "cancelled");
    cluster.directory.run_expecting_failure(MYRMEX, "jobs --data ada");
    cluster.directory.run_expecting_failure(MYRMEX, &format!("join {open_token} --data bob"));
}

#[test]
fn repeated_restores_of_one_backup_reuse_no_job_number() {
    let mut cluster = start_small_cluster("");
    cluster.run_command("backup copy");
    let submit_job =
        |cluster: &Cluster| cluster.run_command("submit groups --detach").parse::<u64>().unwrap();
    let mut numbers = vec![submit_job(&cluster)];
    for _ in 0..2 {
        delete_coordinator(&mut cluster);
        cluster.run_command("restore copy --keep north");
        cluster.restart_server("centre");
        numbers.extend((0..3).map(|_| submit_job(&cluster)));
    }
    assert!(numbers.is_sorted_by(|earlier, later| earlier < later), "{numbers:?}");
    assert_eq!(cluster.fetch_result(&numbers[6].to_string()).read_summary()["job"], numbers[6]);
}
