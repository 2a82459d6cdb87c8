//! Converts the keys of a format 1 or 2 catalogue to the current normal forms of ids and labels.

use std::collections::BTreeMap;

use myrmex_model::record::normalise_label;
use myrmex_model::vehicle::normalise_plate;

use crate::manifest::Manifest;

/// Merges the entries whose keys have one normal form. Chunks need no change, since their texts are
/// normalised as they are read.
pub(crate) fn normalise_keys(manifest: &mut Manifest) {
    manifest.labels.iter_mut().for_each(normalise_label_keys);
    normalise_label_keys(&mut manifest.positions);
    for (vehicle, pass_count) in std::mem::take(&mut manifest.placeholders) {
        *manifest.placeholders.entry(normalise_plate(&vehicle)).or_default() += pass_count;
    }
}

/// Of the entries that merge, one whose key is already normal takes precedence.
fn normalise_label_keys<T>(entries: &mut BTreeMap<String, T>) {
    let outdated: Vec<_> = entries.extract_if(.., |key, _| normalise_label(key) != *key).collect();
    for (key, value) in outdated {
        entries.entry(normalise_label(&key)).or_insert(value);
    }
}
