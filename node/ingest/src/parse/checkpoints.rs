//! Parses `checkpoints.csv`, which gives the position of each checkpoint, and recognises null checkpoints.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use myrmex_model::geometry::Position;
use myrmex_model::record::normalise_label;

use super::positions::{parse_coordinate, validate_degrees};
use super::rejects::RejectReason;
use super::values::{is_null_cell, parse_text};
use crate::row::Row;
use crate::schema::column_mapping::ColumnMapping;
use crate::schema::names::{is_listed, normalize_name};
use crate::schema::roles::Role;

/// Maximum distance at which two positions of one checkpoint are treated as a rounding difference.
const POSITION_TOLERANCE_METRES: f64 = 20.0;

/// Words for a checkpoint that is not known, without spaces and punctuation.
const NULL_WORDS: &str = "UNKNOWN UNK UNDEFINED UNASSIGNED UNSPECIFIED UNIDENTIFIED UNAVAILABLE UNMAPPED UNSET MISSING \
                          INVALID NONE NULL NIL NAN EMPTY BLANK TBD NODATA NOTSET NOTKNOWN NOTFOUND NOTAVAILABLE \
                          NOTAPPLICABLE NOTASSIGNED NOTSPECIFIED NOTRECORDED OBJECTOBJECT UNBEKANNT KEINEANGABE \
                          UNSTARTED UNFINISHED INCOMPLETE NOTOUCHIN NOTOUCHOUT NOTAPIN NOTAPOUT NOTAPON NOTAPOFF \
                          INCONNU INCONNUE DESCONOCIDO DESCONOCIDA DESCONHECIDO SCONOSCIUTO ONBEKEND НЕИЗВЕСТНО \
                          НЕТДАННЫХ 未知 不明 不详 无 無 空 暂无 未定义 알수없음";

/// Nouns that may accompany a null word, as in `Unknown camera`.
const CHECKPOINT_NOUNS: &str =
    "CHECKPOINT CAMERA GATE GANTRY READER LOCATION SITE STATION STOP PLAZA 卡口 地点 位置 站点";

/// Whether `name` says that the checkpoint is not known.
pub fn is_null_checkpoint(name: &str) -> bool {
    let key = normalise_label(name);
    let letters = normalize_name(&key);
    let strip_noun = |noun| letters.strip_prefix(noun).or_else(|| letters.strip_suffix(noun));
    letters.is_empty()
        || is_null_cell(key.as_bytes())
        || ["N.A.", "N.A", "K.A."].contains(&key.as_str())
        || is_listed(&letters, NULL_WORDS)
        || CHECKPOINT_NOUNS
            .split(' ')
            .filter_map(strip_noun)
            .any(|rest| rest == "NO" || is_listed(rest, NULL_WORDS))
}

/// Returns the checkpoint's name and position, or `None` if the row has no position. An invalid row is an
/// error, because a wrong position would silently merge or split locations.
pub fn parse_checkpoint_row(mapping: &ColumnMapping, row: &Row<'_>) -> Result<Option<(String, Position)>> {
    let name = parse_text(mapping.get_cell(row, Role::Checkpoint))
        .map_err(|reason| anyhow!("{reason}; an --encoding may be needed"))?;
    let parse_degrees = |role| match parse_coordinate(mapping, row, role) {
        Ok(value) => Ok(Some(value)),
        Err(RejectReason::NoPosition) => Ok(None),
        Err(_) => Err(anyhow!("\"{}\" is not a valid {role}", mapping.format_cell(row, role))),
    };
    // Exports write 0,0 or an empty cell for a camera whose position was never entered.
    let Some((lon, lat)) = parse_degrees(Role::Lon)?.zip(parse_degrees(Role::Lat)?) else { return Ok(None) };
    match validate_degrees(lon, lat) {
        Ok(()) if name.trim().is_empty() => {
            bail!("{lon}, {lat} is the position of a checkpoint whose name is empty")
        }
        Ok(()) => Ok(Some((name.to_owned(), Position { lon, lat }))),
        Err(RejectReason::ZeroPosition) => Ok(None),
        Err(RejectReason::LatitudeOutOfRange) => {
            bail!("latitude {lat} is impossible: are lon and lat swapped?")
        }
        Err(_) => bail!("{lon}, {lat} is not a longitude and latitude in degrees"),
    }
}

/// Inserts `position` under the key of `name`. Fails if it conflicts with an earlier position.
pub fn insert_position(
    positions: &mut BTreeMap<String, Position>,
    name: &str,
    position: Position,
) -> Result<()> {
    let existing = *positions.entry(normalise_label(name)).or_insert(position);
    ensure!(
        existing.to_cartesian().compute_distance(position.to_cartesian()) <= POSITION_TOLERANCE_METRES,
        "\"{name}\" is also at {}, {}. If these are two sites' checkpoints, give each as its own site",
        existing.lon,
        existing.lat
    );
    Ok(())
}
