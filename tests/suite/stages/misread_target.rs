//! `--vehicle` with a misread gives the result of the vehicle that the misread is corrected to.

use crate::fixtures::pass_generator::TrafficGenerator;
use crate::fixtures::{TestDirectory, run_stage};
use crate::stages::companions::add_shared_trips;
use crate::stages::plates::{add_misread, with_regular_vehicle};

#[test]
fn a_misread_and_its_pseudonym_give_the_result_of_the_correct_plate() {
    let mut traffic = with_regular_vehicle(TrafficGenerator::with_background_traffic(60, 14));
    add_misread(&mut traffic, 2, (3, 0), "A880");
    add_shared_trips(&mut traffic, &["AB80", "MATE7"], &[1, 4, 10, 12]);
    let directory = TestDirectory::new();
    let sites = traffic.write_sites(&directory);
    let pseudonym = myrmex_support::keyfile::LOCAL_KEY.pseudonymise_plate("A880").vehicle.to_string();
    for (stage, table) in [("companions", "companions"), ("periods", "periods")] {
        let expected = run_stage(&format!("{stage} --vehicle AB80"), &sites);
        assert!(!expected.read_table(table).is_empty() && !expected.read_hints().contains("is a misread"));
        for id in ["a880", &pseudonym] {
            let actual = run_stage(&format!("{stage} --vehicle {id}"), &sites);
            assert_eq!(actual.read_tables(), expected.read_tables(), "{stage} --vehicle {id}");
            assert!(actual.read_hints().contains("is a misread"));
        }
    }
}
