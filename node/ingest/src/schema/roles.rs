//! Column roles, the header names that imply them, and the user's column selections.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::LazyLock;

use clap::ValueEnum;
use foldhash::HashMap;
use serde::Deserialize;

use super::names::{self, normalize_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Vehicle,
    Time,
    Checkpoint,
    /// Used when the time column holds only the time of day.
    Date,
    Direction,
    Speed,
    #[value(alias = "color")]
    #[serde(alias = "color")]
    Colour,
    /// The vehicle class, such as car or truck.
    Class,
    Lon,
    Lat,
    /// Both coordinates in one cell, in an order that the values determine.
    Point,
    Latlon,
    Lonlat,
    /// The hemisphere of the latitude.
    Ns,
    /// The hemisphere of the longitude.
    Ew,
    /// The source's own flag for valid rows.
    Valid,
    /// The issuer of the plate. It is only compared between passes; `vehicle=plate+state` stores it.
    State,
    /// The zone or UTC offset of times that are written without one.
    Zone,
    /// Planar metres.
    X,
    Y,
}

/// The rank at which a date column is a candidate for the whole timestamp.
pub const LONE_DATE_RANK: usize = 2;

/// The ranks of `status` as a validity flag and of `zone` as a time zone, which only their values can confirm.
pub const STATUS_RANK: usize = 2;
pub const BARE_ZONE_RANK: usize = 2;

/// The roles that differ between the two passes of one row.
pub const TRIP_END_ROLES: [Role; 6] =
    [Role::Time, Role::Date, Role::Checkpoint, Role::Lon, Role::Lat, Role::Zone];

/// The meaning of a name such as `exit_time`.
pub struct TripName {
    /// 0 for the start of the trip, or 1.
    pub end: usize,
    /// The normalized word that states the end.
    pub word: &'static str,
    pub role: Role,
    pub rank: usize,
}

/// Names of measurement columns, which cannot be a vehicle id.
const MEASUREMENT_NAMES: &str = "ALT ALTITUDE ELE ELEVATION HEIGHT Z HEADING COURSE BEARING SOG COG VELOCITY VX VY VZ ACCURACY \
                        HDOP VDOP PDOP SAT SATS SATELLITES BATTERY TEMPERATURE DISTANCE TRACK 海拔 高度";

impl Role {
    pub const COUNT: usize = Self::Y as usize + 1;

    /// Space-separated header names for this role, by rank. Rank 0 is unambiguous; a higher rank applies only
    /// if no column matches a lower one.
    fn get_ranked_names(self) -> &'static [&'static str] {
        match self {
            Self::Vehicle => &[
                "HPHM VEHICLE VEHICLEID VEHICLENO VEHICLENUMBER VEHID PLATE PLATENUMBER PLATENO LICENSEPLATE \
                 LICENCEPLATE NUMBERPLATE REGISTRATION VRM CARID TAG TAGID TAGCODE MMSI ICAO24 TAXIID TRUCKID BUSID \
                 INDIVIDUALLOCALIDENTIFIER 号牌号码 车牌号码 车牌号 车牌 车辆 车辆ID 车辆编号 出租车ID 船舶识别码",
                "LICENSEPLATENUMBER LICENCEPLATENUMBER LICENSEPLATENO LICENCEPLATENO RECOGNIZEDLICENSEPLATE PLATETEXT \
                 PLATENUM PLATEREAD BESTPLATE BESTPLATENUMBER VEHICLEPLATE CARPLATE REGISTRATIONNUMBER REGNO VRN \
                 VEHICLENUM KENNZEICHEN KENTEKEN IMMATRICULATION MATRICULA PLACA TARGA",
                "ID CAR TAXI TRUCK BUS BIKE BIKEID SHIPID VESSEL VESSELID DEVICE DEVICEID IMEI UNIT UNITID USER USERID \
                 UID DRIVERID OBJECTID ANIMAL ANIMALID INDIVIDUAL PERSONID PEDESTRIANID AGENTID 编号 设备号 设备ID 用户ID 司机ID",
                "TRACKID TRAJID TRAJECTORYID TID TRIPID ROUTEID VESSELNAME CALLSIGN",
                "FEATURE",
                "CARD CARDID CARDNO CARDNUMBER BIKENUMBER DEVICETAG TRACKERID 卡号",
            ],
            Self::Time => &[
                "JGSJ TIME TIMESTAMP DATETIME PASSTIME EVENTTIME EVENTDATETIMEVALUE BASEDATETIME GPSTIME FIXTIME \
                 TIMEUTC DATETIMEUTC TIMESTAMPUTC UTCTIME TRACKEDAT RECORDEDAT 经过时间 过车时间 通过时间 时间 时间戳 定位时间 GPS时间",
                "TS T WHEN EPOCH UNIXTIME UTC FRAME FRAMEID",
                // `LONE_DATE_RANK`.
                "",
                "TST CAPTURETIME CAPTUREDAT READTIME READAT DETECTIONTIME DETECTEDAT PASSAGETIME DEVICETIME LOCALTIME \
                 EPOCHTIME UTCTIMESTAMP UTCDATETIME TIMEGMT GMTTIME TIMESTAMPMS 抓拍时间 交易时间",
            ],
            Self::Checkpoint => &[
                "JGDD CHECKPOINT CHECKPOINTID CHECKPOINTNAME CAMERA CAMERAID CAMERANAME GATE GATEID GATENAME GANTRY \
                 GANTRYID TOLLGATE TOLLGATEID READER READERID EVENTSITECODEVALUE 经过地点 卡口 卡口名称 卡口编号",
                "LOCATION PLACE SITE STATION SENSOR NAME 地点",
                "STATIONID STATIONCODE STATIONNUMBER SITEID LOCATIONID SENSORID STOPID PLAZAID PLAZA TOLLPLAZA 站点编号",
                "STATIONNAME SITENAME LOCATIONNAME STOPNAME STOP PLAZANAME 门架编号 门架 收费站 站点 车站 站名 站",
            ],
            Self::Date => &["DATE 日期", "UTCDATE DATEUTC SERVICEDATE", "LOCALDATE"],
            Self::Direction => &["XSFX DIRECTION DIR 行驶方向 方向"],
            Self::Speed => &["XSSD SPEED SPEEDKMH SPEEDKPH 行驶速度 速度 车速"],
            Self::Colour => &["CSYS COLOUR COLOR VEHICLECOLOUR VEHICLECOLOR 车身颜色 颜色"],
            // A bare `class` or `type` often describes the event, the road or the plate.
            Self::Class => &[
                "VEHICLECLASS VEHCLASS VCLASS 车型 車型",
                "VEHICLETYPE VEHTYPE VTYPE CLLX 车辆类型 車種",
                "VEHICLECATEGORY VEHICLECLASSIFICATION 车辆类别",
                "VEHICLECLASSNAME VEHICLETYPENAME CARTYPE VESSELTYPE SHIPTYPE",
                "VEHICLECLASSCODE VEHICLETYPECODE CARCLASS TOLLCLASS FHWACLASS 收费车型",
            ],
            Self::Lon => {
                &["LON LNG LONG LONGITUDE LOCATIONLONG DECIMALLONGITUDE GPSLON GPSLNG GPSLONGITUDE 经度"]
            }
            Self::Lat => &["LAT LATITUDE LOCATIONLAT DECIMALLATITUDE GPSLAT GPSLATITUDE 纬度"],
            Self::Point => {
                &["GEOM GEOMETRY THEGEOM WKT POINT GEOPOINT POSITION GPSPOSITION GPS COORDINATES COORDINATE \
                              COORDS GEOLOCATION LATLON LATLNG LATLONG LONLAT LNGLAT LONGLAT 经纬度 坐标 位置"]
            }
            Self::Latlon | Self::Lonlat => &[],
            // `match_normalized_name` also accepts the name of an axis with a hemisphere word.
            Self::Ns => &["NS NSFLAG NSIND NSINDICATOR NSHEMISPHERE NORTHSOUTH 南北纬"],
            Self::Ew => &["EW EWFLAG EWIND EWINDICATOR EWHEMISPHERE EASTWEST 东西经"],
            // Rank 1 applies only to fixes.
            Self::Valid => &[
                "VALID ISVALID INVALID ISINVALID NOTVALID VALIDFLAG INVALIDFLAG VALIDREAD READVALID INVALIDREAD \
                 VALIDRECORD RECORDVALID 是否有效 有效 无效 有效标志",
                "VALIDITY GPSVALID ISGPSVALID VALIDGPS GNSSVALID GPSVALIDITY FIXVALID VALIDFIX ISVALIDFIX POSITIONVALID \
                 VALIDPOSITION LOCATIONVALID GPSINVALID INVALIDGPS INVALIDFIX INVALIDPOSITION FIX HASFIX NOFIX GPSFIX \
                 GNSSFIX FIXTYPE GPSFIXTYPE FIXMODE FIXSTATUS GPSFIXSTATUS FIXQUALITY GPSSTATUS GPSSTATE GNSSSTATUS AV \
                 VISIBLE OUTLIER ISOUTLIER MANUALLYMARKEDOUTLIER ALGORITHMMARKEDOUTLIER 定位状态 定位有效 GPS状态",
                // `STATUS_RANK`.
                "STATUS DATASTATUS READSTATUS RECORDSTATUS POSITIONSTATUS LOCATIONSTATUS RMCSTATUS GPSFLAG FLAG \
                 QUALITY GPSQUALITY GPSSIGNAL 状态",
            ],
            Self::Zone => &[
                "UTCOFFSET GMTOFFSET OFFSETUTC OFFSETFROMUTC UTCOFFSETHOURS UTCOFFSETMIN UTCOFFSETMINUTES \
                 UTCOFFSETSECONDS",
                "TIMEZONE TZ TZNAME TZID TIMEZONENAME TIMEZONEID TZOFFSET TIMEZONEOFFSET ZONEOFFSET LOCALTIMEZONE \
                 ZEITZONE FUSEAUHORAIRE ZONAHORARIA 时区 時區",
                // `BARE_ZONE_RANK`.
                "ZONE OFFSET TIMEOFFSET",
            ],
            // A name of rank 1 may also describe the camera.
            Self::State => &[
                "PLATESTATE LICENSEPLATESTATE LICENSESTATE REGISTRATIONSTATE PLATECOUNTRY PLATEREGION PLATEPROVINCE \
                 PLATEJURISDICTION",
                "STATE COUNTRY REGION REGIONCODE PROVINCE JURISDICTION PLATECOLOR PLATECOLOUR HPZL 号牌种类 号牌颜色 车牌颜色",
            ],
            Self::X => &["X POSX XM EASTING UTMEASTING"],
            Self::Y => &["Y POSY YM NORTHING UTMNORTHING"],
        }
    }

    pub fn is_axis(self) -> bool {
        matches!(self, Self::Lon | Self::Lat | Self::X | Self::Y)
    }

    pub fn list_all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    /// Whether a name of `rank` only suggests this role, so that the values must confirm it.
    pub fn is_fallback_rank(self, rank: usize) -> bool {
        match self {
            Self::Vehicle => rank > 1,
            Self::Time | Self::Checkpoint => rank > 0,
            _ => false,
        }
    }

    /// Returns the role that the header `name` implies, and the rank of the match.
    pub fn match_name(name: &str) -> Option<(Self, usize)> {
        Self::match_nested_name(name).map(|(role, rank, _)| (role, rank))
    }

    /// Like `match_name`, and also returns how many leading components of a dotted name were ignored.
    pub fn match_nested_name(name: &str) -> Option<(Self, usize, usize)> {
        names::list_suffixes(name).zip(0..).find_map(|(suffix, depth)| {
            // Only the parent tells what a nested id or name identifies.
            if depth > 0 && names::is_listed(suffix, "ID NAME") {
                return None;
            }
            // A unit in brackets is ignored, except for speed, which must be in km/h.
            let without_unit = || {
                Self::match_normalized_name(&normalize_name(names::strip_unit(suffix)?))
                    .filter(|(role, _)| *role != Self::Speed)
            };
            let (role, rank) = Self::match_normalized_name(&normalize_name(suffix)).or_else(without_unit)?;
            Some((role, rank, depth))
        })
    }

    fn match_normalized_name(name: &str) -> Option<(Self, usize)> {
        static NAMES: LazyLock<HashMap<&str, (Role, usize)>> = LazyLock::new(|| {
            let ranks = Role::list_all()
                .flat_map(|role| role.get_ranked_names().iter().zip((0..).map(move |rank| (role, rank))));
            ranks
                .flat_map(|(names, meaning)| names.split_whitespace().map(move |name| (name, meaning)))
                .collect()
        });
        let match_hemisphere = || {
            names::strip_hemisphere_word(name).find_map(|stem| match NAMES.get(stem)? {
                (Role::Lat, _) => Some((Role::Ns, 0)),
                (Role::Lon, _) => Some((Role::Ew, 0)),
                _ => None,
            })
        };
        NAMES.get(name).copied().or_else(match_hemisphere).or_else(|| {
            let mut stems = names::strip_coordinate_qualifier(name).filter_map(|stem| NAMES.get(stem));
            stems.find(|(role, _)| role.is_axis()).map(|&(role, rank)| (role, rank + 1))
        })
    }

    /// Matches the name of a column for one end of a trip, such as `exit_time` or `trip.exit.time`.
    pub fn match_trip_name(name: &str) -> Option<TripName> {
        let match_suffix = |(suffix, depth): (&str, usize)| {
            names::split_trip_end(&normalize_name(suffix)).find_map(|(end, word, stem)| {
                let (role, rank) = match stem {
                    "AT" => (Self::Time, 0),
                    "" if depth == 0 => (Self::Checkpoint, Self::Checkpoint.get_ranked_names().len()),
                    _ => Self::match_normalized_name(stem)?,
                };
                TRIP_END_ROLES.contains(&role).then_some(TripName { end, word, role, rank })
            })
        };
        names::list_suffixes(names::strip_unit(name).unwrap_or(name)).zip(0..).find_map(match_suffix)
    }
}

/// Whether the unassigned column `name` could be the vehicle id.
pub fn is_possible_id(name: &str) -> bool {
    let normalized = normalize_name(name.split(['(', '[']).next().unwrap_or(name));
    !normalized.is_empty()
        && Role::match_name(name).is_none_or(|(role, _)| {
            matches!(role, Role::Checkpoint | Role::State | Role::Vehicle | Role::Point)
        })
        && !MEASUREMENT_NAMES.split_whitespace().any(|measure| measure == normalized)
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub type ColumnSelections = BTreeMap<Role, ColumnSelector>;

/// A column that the user selected.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a column name or a 1-based column position")]
pub enum ColumnSelector {
    /// 1-based.
    Position(NonZeroUsize),
    Name(String),
    /// One selector for each pass of a row.
    Repeated(Vec<ColumnSelector>),
}

/// Fails unless the repeated roles describe two passes in a row.
pub fn validate_repetitions(selections: &ColumnSelections) -> Result<(), String> {
    let is_repeated = |role| matches!(selections.get(&role), Some(ColumnSelector::Repeated(_)));
    for (&role, selector) in selections {
        let ColumnSelector::Repeated(selectors) = selector else { continue };
        if !matches!(role, Role::Time | Role::Checkpoint) {
            return Err(format!(
                "{role} is given more than once: only time and checkpoint can be, for two passes in a row. An id of \
                 several columns is vehicle=A+B"
            ));
        }
        if selectors.len() != 2 || selectors.iter().any(|inner| matches!(inner, ColumnSelector::Repeated(_)))
        {
            return Err(format!("{role} takes one column, or two for two passes in a row"));
        }
        if !is_repeated(Role::Time) {
            return Err("checkpoint is given twice, so give time twice too".into());
        }
    }
    Ok(())
}

/// The path component that gives the value of a role.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathPart {
    File,
    Directory,
}

impl ColumnSelector {
    pub fn from_index(column: usize) -> Self {
        Self::Position(NonZeroUsize::MIN.saturating_add(column))
    }

    /// Returns the 0-based index, if the column is selected by position.
    pub fn to_index(&self) -> Option<usize> {
        if let Self::Position(position) = self { Some(position.get() - 1) } else { None }
    }

    pub fn get_path_part(&self) -> Option<PathPart> {
        match self {
            Self::Name(name) if name == "@file" => Some(PathPart::File),
            Self::Name(name) if name == "@folder" => Some(PathPart::Directory),
            _ => None,
        }
    }

    /// Whether the selector turns an optional role off.
    pub fn is_none(&self) -> bool {
        matches!(self, Self::Name(name) if name == "@none")
    }

    /// Returns the selector for the record at `record_index` within a row.
    pub fn get_for_record(&self, record_index: usize) -> &Self {
        match self {
            Self::Repeated(selectors) => selectors.get(record_index).unwrap_or(self),
            _ => self,
        }
    }

    fn parse_one(text: &str) -> Self {
        text.trim().parse().map_or_else(|_| Self::Name(text.trim().to_owned()), Self::Position)
    }

    /// Splits `plate+state` into its parts, unless `header` has a column of that name.
    pub fn split_parts(&self, header: &[String]) -> Vec<Self> {
        match self {
            Self::Name(name)
                if !header.iter().any(|other| other.eq_ignore_ascii_case(name)) && name.contains('+') =>
            {
                name.split('+').map(Self::parse_one).collect()
            }
            _ => vec![self.clone()],
        }
    }

    pub fn parse_list(text: &str) -> Result<ColumnSelections, String> {
        let mut selections = ColumnSelections::new();
        for pair in text.split(',') {
            let (role, column) = pair.split_once('=').ok_or("give pairs such as vehicle=Plate,time=2")?;
            let role = Role::from_str(role.trim(), true).map_err(|_| {
                let roles: Vec<String> = Role::value_variants().iter().map(Role::to_string).collect();
                format!("{role} is not one of {}", roles.join(", "))
            })?;
            let selector = match selections.remove(&role) {
                Some(earlier) => Self::Repeated(vec![earlier, Self::parse_one(column)]),
                None => Self::parse_one(column),
            };
            selections.insert(role, selector);
        }
        validate_repetitions(&selections).map(|()| selections)
    }

    pub fn find_candidates(&self, header: &[String]) -> Vec<usize> {
        let find_matching = |is_match: &dyn Fn(&String) -> bool| -> Vec<usize> {
            (0..header.len()).filter(|&column| is_match(&header[column])).collect()
        };
        match self {
            Self::Position(position) => {
                Vec::from_iter(Some(position.get() - 1).filter(|&column| column < header.len()))
            }
            Self::Name(_) if self.get_path_part().is_some() || self.is_none() => Vec::new(),
            Self::Name(name) if header.contains(name) => find_matching(&|other| other == name),
            Self::Name(name) => {
                let normalized = normalize_name(name);
                let is_match = |other: &str| normalize_name(other) == normalized;
                Some(find_matching(&|other| is_match(other)))
                    .filter(|columns| !columns.is_empty())
                    .unwrap_or_else(|| find_matching(&|other| names::list_suffixes(other).any(is_match)))
            }
            Self::Repeated(selectors) => {
                selectors.iter().flat_map(|selector| selector.find_candidates(header)).collect()
            }
        }
    }
}

impl fmt::Display for ColumnSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Position(position) => write!(f, "number {position}"),
            Self::Name(name) => write!(f, "named \"{name}\""),
            Self::Repeated(selectors) => write!(f, "for each of {} passes", selectors.len()),
        }
    }
}
