//! Options for reading a site's files, from the command line or from a `site.toml` next to the files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs::Encoding;
use jiff::tz::TimeZone;
use myrmex_model::units::{Milliseconds, Quantity};
use myrmex_support::timezone::parse_zone;
use serde::Deserialize;

use crate::schema::roles::{ColumnSelections, ColumnSelector, Role, validate_repetitions};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Reading files")]
pub struct IngestOptions {
    /// Columns that are not recognised, by name or by position from 1: vehicle=Tag,time=2,lon=3,lat=4.
    /// Also vehicle=plate+state, checkpoint=@file, and time and checkpoint twice for two passes in a row
    #[arg(long, value_name = "ROLE=COLUMN,...", value_parser = ColumnSelector::parse_list)]
    pub columns: Option<ColumnSelections>,

    /// The site's zone, such as Asia/Shanghai or +08:00
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,

    /// The zone of times written without an offset, such as UTC, if it is not the site's
    #[arg(long, value_name = "ZONE")]
    pub input_timezone: Option<String>,

    /// The strptime format of times that are not recognised: '%y%m%d%H%M%S'
    #[arg(long, value_name = "FORMAT", conflicts_with = "time_unit")]
    pub time_format: Option<String>,

    /// The reference system to convert positions from: gcj02, bd09, e7, ddmm, EPSG:32632 or a PROJ string
    #[arg(long, value_name = "SYSTEM")]
    pub crs: Option<String>,

    /// How to read 01/02/2024, where no date in the files determines the order
    #[arg(long, value_enum)]
    pub date_order: Option<DateOrder>,

    /// Times are plain numbers, such as frames, and this is the length of one: 40ms
    #[arg(long, value_name = "DURATION")]
    pub time_unit: Option<Quantity<Milliseconds>>,

    /// The files' encoding, such as gbk or windows-1252 [default: UTF-8, or as a byte order mark says]
    #[arg(long)]
    pub encoding: Option<String>,

    /// The table or view to read from a database, or the list to read from JSON, such as data.results
    /// [default: the only one]
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,

    /// Or a SELECT statement to read from it
    #[arg(long, value_name = "SQL", conflicts_with = "table")]
    pub query: Option<String>,

    /// A mostly increasing column of the database, such as an id: the next ingest reads only what has changed
    #[arg(long, value_name = "COLUMN")]
    pub cursor: Option<String>,

    /// An additional id that stands for "not read"
    #[arg(long, value_name = "ID")]
    pub placeholder: Vec<String>,

    /// An id that is a real vehicle, though it looks like a placeholder
    #[arg(long, value_name = "ID")]
    pub keep: Vec<String>,

    /// Keep dates that lie over 15 years from the rest, which mostly come from a clock that was not set
    #[arg(long)]
    pub keep_far_dates: bool,

    /// Whether watched files appear complete, so that a last line without a newline is a whole row.
    #[arg(skip)]
    pub complete_files: bool,

    /// The site's direction codes, each with the name that all sites use for it.
    #[arg(skip)]
    pub directions: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::enum_variant_names, reason = "the names are the values of --date-order")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    /// With a two-digit year: 24/03/05.
    YearFirst,
}

impl DateOrder {
    pub(crate) fn get_leading_part(self) -> &'static str {
        match self {
            Self::DayFirst => "day",
            Self::MonthFirst => "month",
            Self::YearFirst => "year",
        }
    }
}

impl IngestOptions {
    /// Returns these options merged with those of `site_toml`. Values in `self` take precedence.
    pub(crate) fn merge_site_toml(&self, site_toml: &Path) -> Result<Self> {
        let parse = || anyhow::Ok(toml::from_str::<Self>(&std::fs::read_to_string(site_toml)?)?);
        let file = parse().with_context(|| format!("cannot read {}", site_toml.display()))?;
        let overrides = self.clone();
        let columns = file.columns.into_iter().chain(overrides.columns).flatten().collect();
        validate_repetitions(&columns).map_err(|cause| anyhow!("{}: {cause}", site_toml.display()))?;
        Ok(Self {
            columns: Some(columns),
            timezone: overrides.timezone.or(file.timezone),
            input_timezone: overrides.input_timezone.or(file.input_timezone),
            time_format: overrides.time_format.or(file.time_format.filter(|_| overrides.time_unit.is_none())),
            crs: overrides.crs.or(file.crs),
            date_order: overrides.date_order.or(file.date_order),
            time_unit: overrides.time_unit.or(file.time_unit.filter(|_| self.time_format.is_none())),
            encoding: overrides.encoding.or(file.encoding),
            table: file
                .table
                .filter(|_| overrides.query.is_none() && overrides.table.is_none())
                .or(self.table.clone()),
            query: overrides.query.or(file.query.filter(|_| overrides.table.is_none())),
            cursor: overrides.cursor.or(file.cursor),
            placeholder: [overrides.placeholder, file.placeholder].concat(),
            keep: [overrides.keep, file.keep].concat(),
            keep_far_dates: overrides.keep_far_dates || file.keep_far_dates,
            complete_files: file.complete_files,
            directions: file.directions,
        })
    }

    pub(crate) fn parse_timezone(&self) -> Result<Option<TimeZone>> {
        self.timezone.as_deref().map(parse_zone).transpose()
    }

    pub(crate) fn parse_input_timezone(&self) -> Result<Option<TimeZone>> {
        self.input_timezone.as_deref().map(parse_zone).transpose()
    }

    /// Whether `--columns` or `site.toml` assigns `role`.
    pub(crate) fn is_role_selected(&self, role: Role) -> bool {
        self.columns.as_ref().is_some_and(|selections| selections.contains_key(&role))
    }

    pub(crate) fn parse_encoding(&self) -> Result<Option<&'static Encoding>> {
        let parse = |name: &String| {
            let encoding = Encoding::for_label_no_replacement(name.as_bytes());
            encoding.with_context(|| format!("{name} is not an encoding: give one like gbk or windows-1252"))
        };
        self.encoding.as_ref().map(parse).transpose()
    }
}
