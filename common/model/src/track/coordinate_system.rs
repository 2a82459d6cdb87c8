//! Conversion between coordinates and metres. Geographic points are held in three dimensions, which have no
//! singularity at a pole or the antimeridian. A [`TangentPlane`] projects them to two for angles and areas.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::geometry::{Cartesian, EARTH_RADIUS_METRES, Position};
use crate::record::RecordKind;

/// The coordinate system of a job's fixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CoordinateSystem {
    Geographic,
    /// The third axis is zero.
    Planar,
}

/// Sine and cosine of each whole degree from -180 to 180.
static SIN_COS_TABLE: LazyLock<[(f64, f64); 361]> =
    LazyLock::new(|| std::array::from_fn(|index| (index as f64 - 180.0).to_radians().sin_cos()));

/// Returns sine and cosine from a table of whole degrees and a short series for the remainder. It is as
/// accurate as `f64::sin_cos` and several times as fast.
#[inline]
fn compute_sin_cos(degrees: f64) -> (f64, f64) {
    let index = ((degrees + 180.5) as u32).min(360);
    let (whole_sin, whole_cos) = SIN_COS_TABLE[index as usize];
    let remainder = (degrees - (f64::from(index) - 180.0)).to_radians();
    let squared = remainder * remainder;
    let sin = remainder * (1.0 - squared * (1.0 / 6.0 - squared * (1.0 / 120.0)));
    let cos = 1.0 - squared * (0.5 - squared * (1.0 / 24.0));
    (whole_sin * cos + whole_cos * sin, whole_cos * cos - whole_sin * sin)
}

impl CoordinateSystem {
    pub fn from_record_kind(kind: RecordKind) -> Self {
        if kind.is_planar() { Self::Planar } else { Self::Geographic }
    }

    /// Returns the argument that applies to this coordinate system, such as a column name.
    pub fn select_value<T>(self, if_geographic: T, if_planar: T) -> T {
        if self == Self::Geographic { if_geographic } else { if_planar }
    }

    /// The names of the two columns of a position.
    pub fn axis_names(self) -> [&'static str; 2] {
        self.select_value(["lon", "lat"], ["x", "y"])
    }

    #[inline]
    pub fn to_cartesian(self, [x, y]: [f64; 2]) -> Cartesian {
        if self == Self::Planar {
            return Cartesian([x, y, 0.0]);
        }
        let (sin_lon, cos_lon) = compute_sin_cos(x);
        let (sin_lat, cos_lat) = compute_sin_cos(y);
        Cartesian([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat].map(|axis| axis * EARTH_RADIUS_METRES))
    }

    /// Returns the coordinates of `point` projected to the surface, rounded to about a centimetre or less.
    pub fn to_coordinates(self, point: Cartesian) -> [f64; 2] {
        let (exact, scale) = match self.to_position(point) {
            Some(Position { lon, lat }) => ([lon, lat], 1e7),
            None => ([point.0[0], point.0[1]], 1e3),
        };
        // Adding zero turns -0 into 0.
        exact.map(|axis| (axis * scale).round() / scale + 0.0)
    }

    /// Returns longitude and latitude, or `None` for planar coordinates.
    pub fn to_position(self, point: Cartesian) -> Option<Position> {
        (self == Self::Geographic).then(|| point.position())
    }

    /// Like [`Self::to_position`], but from coordinates.
    pub fn to_map_position(self, [lon, lat]: [f64; 2]) -> Option<Position> {
        self.select_value(Some(Position { lon, lat }), None)
    }

    /// Projects `point`, such as a mean of points, radially onto the surface.
    #[inline]
    pub fn project_to_surface(self, point: Cartesian) -> Cartesian {
        match (self, point.compute_distance(Cartesian::default())) {
            (Self::Geographic, height) if height > 0.0 => {
                Cartesian(point.0.map(|axis| axis * (EARTH_RADIUS_METRES / height)))
            }
            _ => point,
        }
    }

    /// Returns the ground distance in metres. On the globe this is the haversine distance, whose sine term
    /// is half the chord.
    #[inline]
    pub fn compute_ground_distance(self, from: Cartesian, to: Cartesian) -> f64 {
        let chord = from.compute_distance(to);
        let sine = chord * (0.5 / EARTH_RADIUS_METRES);
        match self {
            Self::Planar => chord,
            // Up to 60 km, the next term of the arcsine is below 0.01 mm.
            Self::Geographic if sine < 0.005 => chord * (1.0 + sine * sine * (1.0 / 6.0)),
            Self::Geographic => 2.0 * EARTH_RADIUS_METRES * sine.min(1.0).asin(),
        }
    }

    /// Returns the position after `fraction` of the time of uniform motion from `from` to `to`.
    #[inline]
    pub fn interpolate_point(self, from: Cartesian, to: Cartesian, fraction: f64) -> Cartesian {
        self.project_to_surface(Cartesian(std::array::from_fn(|axis| {
            from.0[axis] + (to.0[axis] - from.0[axis]) * fraction
        })))
    }
}

/// The plane that is tangent to the surface at an origin, with axes east and north in metres. Lengths are
/// accurate to 0.1% within 280 km of the origin.
#[derive(Clone, Copy, Debug)]
pub struct TangentPlane {
    coordinate_system: CoordinateSystem,
    origin: Cartesian,
    east_and_north: [[f64; 3]; 2],
}

impl TangentPlane {
    pub fn new(origin: Cartesian, coordinate_system: CoordinateSystem) -> Self {
        let east_and_north =
            coordinate_system.to_position(origin).map_or([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], |position| {
                let (sin_lon, cos_lon) = compute_sin_cos(position.lon);
                let (sin_lat, cos_lat) = compute_sin_cos(position.lat);
                [[-sin_lon, cos_lon, 0.0], [-sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat]]
            });
        Self { coordinate_system, origin: coordinate_system.project_to_surface(origin), east_and_north }
    }

    #[inline]
    pub fn project_point(&self, point: Cartesian) -> [f64; 2] {
        let project_on_axis =
            |unit: [f64; 3]| (0..3).map(|axis| (point.0[axis] - self.origin.0[axis]) * unit[axis]).sum();
        self.east_and_north.map(project_on_axis)
    }

    /// The inverse of [`Self::project_point`], on the origin's hemisphere.
    pub fn unproject_point(&self, [east, north]: [f64; 2]) -> Cartesian {
        let relative_height =
            (1.0 - (east * east + north * north) / EARTH_RADIUS_METRES.powi(2)).max(0.0).sqrt();
        let height = self.coordinate_system.select_value(relative_height, 1.0);
        let [east_axis, north_axis] = self.east_and_north;
        Cartesian(std::array::from_fn(|axis| {
            self.origin.0[axis] * height + east * east_axis[axis] + north * north_axis[axis]
        }))
    }
}
