//! Positions on a spherical Earth, and distances that are valid at any latitude and longitude.

use serde::{Deserialize, Serialize};

pub const EARTH_RADIUS_METRES: f64 = 6_371_008.8;

/// WGS 84 degrees.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub lon: f64,
    pub lat: f64,
}

/// Earth-centred coordinates in metres. Unlike degrees, they can be averaged across the antimeridian.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cartesian(pub [f64; 3]);

impl From<Position> for [f64; 2] {
    fn from(Position { lon, lat }: Position) -> Self {
        [lon, lat]
    }
}

impl Position {
    pub fn to_cartesian(self) -> Cartesian {
        let (sin_lon, cos_lon) = self.lon.to_radians().sin_cos();
        let (sin_lat, cos_lat) = self.lat.to_radians().sin_cos();
        Cartesian([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat].map(|axis| axis * EARTH_RADIUS_METRES))
    }
}

impl Cartesian {
    pub fn position(self) -> Position {
        let [x, y, z] = self.0;
        Position { lon: y.atan2(x).to_degrees(), lat: z.atan2(x.hypot(y)).to_degrees() }
    }

    #[inline]
    pub fn compute_squared_distance(self, other: Self) -> f64 {
        self.0.iter().zip(other.0).map(|(a, b)| (a - b) * (a - b)).sum()
    }

    /// Returns the chord length in metres, which is within 1 m of the ground distance up to 100 km.
    #[inline]
    pub fn compute_distance(self, other: Self) -> f64 {
        self.compute_squared_distance(other).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_point(lon: f64, lat: f64) -> Cartesian {
        Position { lon, lat }.to_cartesian()
    }

    #[test]
    fn distances_are_correct_at_antimeridian_and_near_pole() {
        assert!((make_point(179.9995, 0.0).compute_distance(make_point(-179.9995, 0.0)) - 111.2).abs() < 0.1);
        assert!((make_point(10.0, 80.0).compute_distance(make_point(10.001, 80.0)) - 19.3).abs() < 0.1);
        let round_trip = make_point(-71.5, 42.25).position();
        assert!((round_trip.lon + 71.5).abs() < 1e-9 && (round_trip.lat - 42.25).abs() < 1e-9);
    }
}
