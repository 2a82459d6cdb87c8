//! A workbook gives the records that Excel shows.

use std::io::{Cursor, Write};

use rust_xlsxwriter::{Format, Workbook, Worksheet};
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::fixtures::assert_contains_all;
use crate::fixtures::format_checks::{assert_same_as_csv, ingest_expecting_error, ingest_site};
use crate::fixtures::format_writers::{Files, create_single_file};

const TIME: &str = "2024-03-14 08:05";

fn add_sheet<'a>(workbook: &'a mut Workbook, plates: &[&str]) -> &'a mut Worksheet {
    let sheet = workbook.add_worksheet();
    sheet.write_row(0, 0, ["plate", "time", "camera"]).unwrap();
    for (plate, row) in plates.iter().zip(1..) {
        sheet.write_row(row, 0, [plate, TIME, "G1"]).unwrap();
    }
    sheet
}

fn save_workbook(mut workbook: Workbook) -> Files {
    create_single_file("a.xlsx", workbook.save_to_buffer().unwrap())
}

fn format_expected(plates: &[&str]) -> String {
    "plate,time,camera\n".to_owned()
        + &plates.iter().map(|plate| format!("{plate},{TIME},G1\n")).collect::<String>()
}

#[test]
fn ids_are_padded_as_their_number_format_shows_them() {
    let mut workbook = Workbook::new();
    let sheet = add_sheet(&mut workbook, &[""; 4]);
    for (format, row) in ["000000", "\"A\"00\\-000", "00", "#,##0"].into_iter().zip(1..) {
        sheet.write_with_format(row, 0, 1230 + row, &Format::new().set_num_format(format)).unwrap();
    }
    assert_same_as_csv(save_workbook(workbook), "", &format_expected(&["001231", "A01-232", "1233", "1234"]));
}

#[test]
fn an_id_of_over_15_digits_is_rejected_but_a_time_is_not() {
    let mut workbook = Workbook::new();
    let sheet = add_sheet(&mut workbook, &[""; 5]);
    let ids = [8.98601234567890e19, 1234567890123450.0, 1234567890123456.0, 867530900000010.0, 7.0];
    sheet.write_column(1, 0, ids).unwrap().write_column(1, 1, [1710403500000000.0; 5]).unwrap();
    let (report, _) = ingest_site(save_workbook(workbook), "").unwrap();
    assert_contains_all(&report.to_string(), &["3 stored", "2 id rounded by a spreadsheet"]);
}

#[test]
fn a_hidden_worksheet_is_skipped_and_reported() {
    let mut workbook = Workbook::new();
    add_sheet(&mut workbook, &["AB1"]);
    add_sheet(&mut workbook, &["SAMPLE"]).set_name("Template").unwrap().set_hidden(true);
    let notes = assert_same_as_csv(save_workbook(workbook), "", &format_expected(&["AB1"]));
    assert_contains_all(&notes, &["Template", "hidden"]);
}

#[test]
fn notes_to_the_right_of_the_table_do_not_reject_their_rows() {
    let plates: Vec<String> = (0..150).map(|number| format!("AB{number}")).collect();
    let plates: Vec<&str> = plates.iter().map(String::as_str).collect();
    let mut workbook = Workbook::new();
    add_sheet(&mut workbook, &plates).write(2, 4, "checked").unwrap().write(140, 9, "again").unwrap();
    assert_same_as_csv(save_workbook(workbook), "", &format_expected(&plates));
}

#[test]
fn the_size_limit_applies_to_a_workbook_with_data_descriptors() {
    let mut archive = ZipWriter::new_stream(Cursor::new(Vec::new()));
    archive.start_file("xl/workbook.xml", SimpleFileOptions::default()).unwrap();
    archive.start_file("xl/sharedStrings.xml", SimpleFileOptions::default()).unwrap();
    archive.write_all(&vec![b' '; 100 << 20]).unwrap();
    let files = create_single_file("a.xlsx", archive.finish().unwrap().into_inner().into_inner());
    assert_contains_all(&ingest_expecting_error(files, ""), &["200 times"]);
}

/// Encodes one worksheet as BIFF8. A number in the second column is a date, and any other has the format `000000`.
fn encode_xls(rows: &[[&str; 3]]) -> Vec<u8> {
    let encode_record =
        |kind: u16, body: &[u8]| [&kind.to_le_bytes(), &(body.len() as u16).to_le_bytes(), body].concat();
    let encode_start =
        |stream_type: u8| encode_record(0x0809, &[&[0, 6, stream_type, 0][..], &[0; 12]].concat());
    let end = encode_record(0x000a, &[]);
    // The built-in number format 22 is a date with a time.
    let styles =
        [164, 22].map(|format_id| encode_record(0x00e0, &[&[0, 0, format_id][..], &[0; 17]].concat()));
    let formats = [encode_record(0x041e, b"\xa4\0\x06\0\x00000000"), styles.concat()].concat();
    let encode_globals = |sheet_offset: usize| {
        let sheet = [&(sheet_offset as u32).to_le_bytes()[..], &[0, 0, 1, 0, b'a']].concat();
        [encode_start(0x05), formats.clone(), encode_record(0x0085, &sheet), end.clone()].concat()
    };
    let mut stream = [encode_globals(encode_globals(0).len()), encode_start(0x10)].concat();
    for (cells, row) in rows.iter().zip(0u8..) {
        for (text, column) in cells.iter().zip(0u8..) {
            let position = [row, 0, column, 0, u8::from(column == 1), 0];
            stream.extend(match text.parse::<f64>() {
                Ok(days) => encode_record(0x0203, &[&position[..], &days.to_le_bytes()].concat()),
                Err(_) => encode_record(
                    0x0204,
                    &[&position[..], &[text.len() as u8, 0, 0], text.as_bytes()].concat(),
                ),
            });
        }
    }
    let mut file = cfb::CompoundFile::create(Cursor::new(Vec::new())).unwrap();
    file.create_stream("Workbook").unwrap().write_all(&[stream, end].concat()).unwrap();
    file.into_inner().into_inner()
}

#[test]
fn an_excel_97_workbook_is_read() {
    let file = encode_xls(&[["plate", "time", "camera"], ["AB1", "45365.25", "G1"]]);
    assert_same_as_csv(create_single_file("a.xls", file), "", "plate,time,camera\nAB1,2024-03-14 06:00,G1\n");
}

#[test]
fn ids_in_an_excel_97_workbook_are_padded_too() {
    let file = encode_xls(&[["plate", "time", "camera"], ["1234", "45365.25", "7"]]);
    let expected = "plate,time,camera\n001234,2024-03-14 06:00,000007\n";
    assert_same_as_csv(create_single_file("a.xls", file), "", expected);
}
