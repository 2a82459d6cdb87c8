//! Caches the parsed value of a cell by its bytes, so that each distinct text is parsed once.

use foldhash::HashMap;

pub struct ParseCache<T> {
    /// Direct-indexed cells of up to two bytes, such as codes and speeds. Grows on demand.
    tiny: Vec<Option<T>>,
    /// Cells of up to 15 bytes, packed inline with their length to avoid the cache miss of a pointer.
    short: HashMap<(u64, u64), T>,
    long: HashMap<Box<[u8]>, T>,
}

impl<T> Default for ParseCache<T> {
    fn default() -> Self {
        Self { tiny: Vec::new(), short: HashMap::default(), long: HashMap::default() }
    }
}

impl<T: Copy> ParseCache<T> {
    #[inline(always)]
    pub fn get_or_parse(&mut self, cell: &[u8], parse: impl FnOnce() -> T) -> T {
        let cached = match get_tiny_index(cell) {
            Some(index) => self.tiny.get(index).and_then(Option::as_ref),
            None => pack_key(cell).map_or_else(|| self.long.get(cell), |key| self.short.get(&key)),
        };
        cached.copied().unwrap_or_else(|| self.insert_value(cell, parse()))
    }

    /// Batch lookup for a table that exceeds the CPU cache. In a loop of lookups alone, the cache misses
    /// overlap.
    pub fn get_or_parse_all<C: AsRef<[u8]>>(
        &mut self,
        cells: &[C],
        mut parse: impl FnMut(&C) -> T,
    ) -> Vec<T> {
        let keys: Vec<(u64, u64)> =
            cells.iter().map(|cell| pack_key(cell.as_ref()).unwrap_or((0, u64::MAX))).collect();
        let cached: Vec<Option<T>> = keys.iter().map(|key| self.short.get(key).copied()).collect();
        cached
            .into_iter()
            .zip(cells)
            .map(|(cached, cell)| cached.unwrap_or_else(|| self.get_or_parse(cell.as_ref(), || parse(cell))))
            .collect()
    }

    #[cold]
    fn insert_value(&mut self, cell: &[u8], value: T) -> T {
        match (get_tiny_index(cell), pack_key(cell)) {
            (Some(index), _) => {
                self.tiny.resize(self.tiny.len().max(index + 1), None);
                *self.tiny[index].insert(value)
            }
            (_, Some(key)) => *self.short.entry(key).or_insert(value),
            _ => *self.long.entry(cell.into()).or_insert(value),
        }
    }
}

#[inline(always)]
fn get_tiny_index(cell: &[u8]) -> Option<usize> {
    match *cell {
        [] => Some(0),
        [only] => Some(1 + usize::from(only)),
        [first, last] => Some(257 + 256 * usize::from(first) + usize::from(last)),
        _ => None,
    }
}

/// Packs a `cell` of up to 15 bytes into a key. Overlapping loads of the first and last bytes are faster than
/// a copy of variable length.
#[inline(always)]
pub fn pack_key(cell: &[u8]) -> Option<(u64, u64)> {
    let length = cell.len() as u64;
    if let (Some(head), Some(tail)) = (cell.first_chunk::<8>(), cell.last_chunk::<8>()) {
        return (length < 16)
            .then(|| (u64::from_le_bytes(*head), u64::from_le_bytes(*tail) & !0xff | length));
    }
    if let (Some(head), Some(tail)) = (cell.first_chunk::<4>(), cell.last_chunk::<4>()) {
        return Some((
            u64::from(u32::from_le_bytes(*head)) << 32 | u64::from(u32::from_le_bytes(*tail)),
            length,
        ));
    }
    Some((cell.iter().fold(0, |packed, &byte| packed << 8 | u64::from(byte)), length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_differing_in_one_byte_or_in_length_do_not_collide() {
        let mut cells = Vec::new();
        for length in 0..20 {
            cells.push(vec![0; length]);
            cells.extend(
                (0..length).map(|set_index| (0..length).map(|index| u8::from(index == set_index)).collect()),
            );
        }
        let mut cache = ParseCache::default();
        for (index, cell) in cells.iter().enumerate() {
            assert_eq!(cache.get_or_parse(cell, || index), index);
            assert_eq!(cache.get_or_parse(cell, || usize::MAX), index);
        }
    }
}
