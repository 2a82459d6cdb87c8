//! The values of a `--vehicle` option that takes a list.

/// The key of a job's parameters that holds the list encrypted, in hexadecimal.
pub const SEALED_VEHICLES_KEY: &str = "sealed_vehicles";

/// Replaces the list in the stored options of a job.
pub const SEALED_PLACEHOLDER: &str = "(sealed)";

/// With these limits, a sealed list and its pseudonyms fit in one message.
pub const MAX_VEHICLE_COUNT: usize = 10_000;
pub const MAX_ID_BYTES: usize = 100;

/// Whether `text` is a number with thousands separators, such as `1,393`. Spreadsheets write ids so.
pub fn is_grouped_number(text: &str) -> bool {
    let mut groups = text.trim().split(',');
    let is_number = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit() || byte == b'?');
    groups.next().is_some_and(|group| (1..=3).contains(&group.len()) && is_number(group))
        && groups.all(|group| group.len() == 3 && is_number(group))
}

/// Splits a value at its commas, unless it is a grouped number.
pub fn split_vehicle_list(text: &str) -> impl Iterator<Item = &str> {
    text.splitn(if is_grouped_number(text) { 1 } else { usize::MAX }, ',').map(str::trim)
}

pub fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn decode_hex(text: &str) -> Option<Vec<u8>> {
    text.as_bytes()
        .chunks(2)
        .map(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_separate_ids_except_in_grouped_numbers() {
        let split = |text| Vec::from_iter(split_vehicle_list(text));
        assert_eq!(split("AB 1, cd2"), ["AB 1", "cd2"]);
        assert_eq!(split("1,393"), ["1,393"]);
        assert_eq!(split("1234,567"), ["1234", "567"]);
    }
}
