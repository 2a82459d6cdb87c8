//! Offers the misreads that `plates` lists to an erasure.

use myrmex_engine::{MisreadPair, MisreadSource, Stage, StageOutput};
use myrmex_model::{Error, Result};

pub const MISREAD_SOURCE: MisreadSource = MisreadSource { stage: super::Plates::NAME, read_pairs };

fn read_pairs(output: &StageOutput) -> Result<Vec<MisreadPair>> {
    let read_table = || {
        let table = output.tables.iter().find(|table| table.name == "misreads")?;
        let find_column = |name| table.columns.iter().position(|column| *column == name);
        let (read_column, vehicle_column) = (find_column("read")?, find_column("vehicle")?);
        let read_pair = |row_index| {
            let row = table.row(row_index);
            let parse_pseudonym = |column: usize| row[column].to_string().parse().ok();
            Some(MisreadPair {
                read: parse_pseudonym(read_column)?,
                vehicle: parse_pseudonym(vehicle_column)?,
            })
        };
        (0..table.row_count).map(read_pair).collect::<Option<Vec<_>>>()
    };
    read_table()
        .ok_or_else(|| Error::Invalid("the table misreads lacks pseudonyms in read and vehicle".into()))
}
