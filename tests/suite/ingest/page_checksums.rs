//! The CRCs of the pages of an input Parquet file.

use crate::fixtures::{TestDirectory, assert_contains_all};
use crate::storage::shards::ingest_in_process;

/// One pass of AB123, written uncompressed by pyarrow 27 with `write_page_checksum=True`.
const FILE: &[u8] = include_bytes!("page_checksums.parquet");

#[test]
fn a_page_with_a_wrong_crc_fails_the_ingest() {
    let directory = TestDirectory::new();
    let mut content = FILE.to_vec();
    content[FILE.windows(5).position(|window| window == b"AB123").unwrap() + 4] ^= 1;
    directory.write_file("damaged.parquet", content);
    let error = ingest_in_process(&directory, "damaged.parquet").unwrap_err();
    assert_contains_all(&format!("{error:#}"), &["damaged.parquet", "CRC"]);

    directory.write_file("intact.parquet", FILE);
    assert_eq!(ingest_in_process(&directory, "intact.parquet").unwrap().stored, 1);
}
