//! A selection loads only its own records and ids from a shard.

use myrmex_engine::{CheckpointVisit, RecordSelection, VehicleSelector};
use myrmex_model::time::{DAY, MINUTE};
use myrmex_model::vehicle::Plate;
use myrmex_storage::spill_buffer::SpillSettings;
use myrmex_storage::{BufferedRecords, Snapshot};
use myrmex_support::keyfile::LOCAL_KEY;

use crate::fixtures::{MONDAY, PASS_HEADER, TestDirectory, format_pass};
use crate::storage::shards::ingest_in_process;

/// Adds a chunk with one pass of each of 100 vehicles, at the checkpoints G0 to G9.
fn ingest_day(directory: &TestDirectory, day: i64) {
    let format_row = |index: i64| {
        format_pass(&format!("ab {index}"), MONDAY + day * DAY + index * MINUTE, &format!("G{}", index % 10))
    };
    let file = format!("{day}.csv");
    directory.write_file(&file, PASS_HEADER.to_owned() + &String::from_iter((0..100).map(format_row)));
    ingest_in_process(directory, &file).unwrap();
}

/// Returns the numbers of loaded passes and of distinct raw ids.
fn load_selection(snapshot: &Snapshot, selection: &RecordSelection<'_>) -> anyhow::Result<[usize; 2]> {
    let spill = SpillSettings::new(&std::env::temp_dir(), usize::MAX);
    let revision = snapshot.records.revision().unwrap();
    let records = revision.load_selection(selection, &LOCAL_KEY, &snapshot.site, &spill, &|_| Ok(()))?;
    let BufferedRecords::Passes(buckets, raw_plates) = records else { panic!("the shard holds passes") };
    Ok([buckets.read_records(0..=0)?.len(), raw_plates.iter().filter(|id| id.starts_with("ab ")).count()])
}

fn select_vehicles(vehicles: VehicleSelector<'_>) -> RecordSelection<'_> {
    RecordSelection { vehicles, visits: None, max_record_count: u64::MAX }
}

#[test]
fn a_selection_loads_only_its_records_of_the_snapshot_even_after_compaction() {
    let directory = TestDirectory::new();
    (0..3).for_each(|day| ingest_day(&directory, day));
    let snapshot = Snapshot::open(&directory.get_path("shard")).unwrap();
    (3..10).for_each(|day| ingest_day(&directory, day));
    assert!(directory.list_files("shard/chunks").len() < 10);

    let by_id = select_vehicles(VehicleSelector::ById(&|id| id == "AB7"));
    assert_eq!(load_selection(&snapshot, &by_id).unwrap(), [3, 1]);
    let vehicle = LOCAL_KEY.pseudonymise_plate("AB7").vehicle;
    let has_pseudonym = |plate: &Plate| plate.vehicle == vehicle;
    assert_eq!(
        load_selection(&snapshot, &select_vehicles(VehicleSelector::ByPlate(&has_pseudonym))).unwrap(),
        [3, 1]
    );
    let visits = [CheckpointVisit { checkpoint: 4, times: MONDAY + DAY..MONDAY + 2 * DAY }];
    let by_visit = RecordSelection { visits: Some(&visits), ..select_vehicles(VehicleSelector::All) };
    assert_eq!(load_selection(&snapshot, &by_visit).unwrap(), [10, 10]);
}

#[test]
fn a_damaged_chunk_fails_a_selection_that_matches_nothing() {
    let directory = TestDirectory::new();
    ingest_day(&directory, 0);
    let path = directory.get_path("shard/chunks").join(&directory.list_files("shard/chunks")[0]);
    let mut content = std::fs::read(&path).unwrap();
    content[100] ^= 1;
    std::fs::write(path, content).unwrap();
    let snapshot = Snapshot::open(&directory.get_path("shard")).unwrap();
    let error = load_selection(&snapshot, &select_vehicles(VehicleSelector::ById(&|_| false))).unwrap_err();
    assert!(format!("{error:#}").contains("does not match its checksum"), "{error:#}");
}
