//! Passes and fixes with findings for every stage, ingested into shards.

use myrmex_model::geometry::Cartesian;
use myrmex_model::random::SplitMix64;
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, SECOND};

use crate::fixtures::pass_generator::{FAR_COLUMN, TrafficGenerator, build_route, make_timestamp};
use crate::fixtures::track_generator::TrackGenerator;
use crate::fixtures::{NODE, TestDirectory};
use crate::stages::companions::add_shared_trips;
use crate::stages::plates::{add_misread, with_regular_vehicle};

pub struct Dataset {
    pub directory: TestDirectory,
    /// The names of the shards in `directory`.
    pub sites: &'static [&'static str],
    /// The id and time of each record.
    pub records: Vec<(String, LocalTime)>,
    pub driveways: Vec<Cartesian>,
    /// The smallest `--area` that the default policy allows, around some of the records.
    pub small_area: &'static str,
}

pub fn generate_passes() -> Dataset {
    let mut traffic = with_regular_vehicle(TrafficGenerator::with_background_traffic(40, 14));
    add_misread(&mut traffic, 2, (3, 0), "A880");
    let days = Vec::from_iter(0..14);
    for index in 0..8 {
        add_shared_trips(
            &mut traffic,
            &[&format!("LEAD{index}{index}"), &format!("TAIL{index}{index}")],
            &days,
        );
        for day in 0..14 {
            let start = make_timestamp(day, 9, 0) + traffic.sample_duration(Duration::ZERO..10 * HOUR);
            for column in [0, FAR_COLUMN] {
                traffic.add_trip(
                    &[&format!("CLONE{index}{index}")],
                    start,
                    &build_route((column, 0), (column, 4)),
                );
            }
        }
    }
    for day in days {
        traffic.add_trip(
            &["POOL11", "POOL22", "POOL33"],
            make_timestamp(day, 6, 10),
            &build_route((0, 0), (5, 2)),
        );
    }
    let directory = TestDirectory::new();
    traffic.write_sites(&directory);
    let sites = &["even", "odd", "far"];
    for site in sites {
        directory.run_command(NODE, &format!("ingest --data {site} sites/{site}"));
    }
    let records = traffic.reads.into_iter().map(|read| (read.plate, read.time)).collect();
    Dataset { directory, sites, records, driveways: Vec::new(), small_area: "10,1,10.01,1.01" }
}

/// On each of three days, every car drives along one of five streets, and parks at its own driveway 20 m off it.
pub fn generate_fixes() -> Dataset {
    let mut fleet = TrackGenerator::new([116.405, 39.905]);
    let mut rng = SplitMix64::new(1, &[]);
    let mut driveways = Vec::new();
    for index in 0..50 {
        let street = f64::from(index / 10) * 500.0;
        let driveway = [f64::from(index % 10) * 250.0 + 30.0 * rng.sample_normal(), street + 20.0];
        driveways.push(fleet.to_cartesian(driveway));
        let vehicle = fleet.add_vehicle(&format!("CAR-{index}"), [-500.0, street]);
        let first_departure = vehicle.time + i64::from(index) * 171 * SECOND;
        for day in 0..3 {
            vehicle.time =
                first_departure + day * DAY + Duration::from_seconds((rng.next_u64() % 240) as i64);
            vehicle.position = [-500.0, street];
            vehicle.drive_through(&[[2700.0, street], [driveway[0], street], driveway]).park_for(12);
        }
    }
    let directory = TestDirectory::new();
    fleet.write_sites(&directory, "files", |index| index % 2);
    let sites = &["a", "b"];
    for (index, site) in sites.iter().enumerate() {
        directory.run_command(NODE, &format!("ingest --data {site} files/{index}.csv"));
    }
    let records = fleet.iter_rows().map(|row| {
        let cells = Vec::from_iter(row.split(','));
        (cells[0].to_owned(), LocalTime::from_civil_time(cells[1].parse().unwrap()))
    });
    Dataset { directory, sites, records: records.collect(), driveways, small_area: "116.4,39.9,116.41,39.91" }
}
