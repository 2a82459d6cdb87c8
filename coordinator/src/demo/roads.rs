//! The synthetic road network: two towns of ring roads and avenues, with a camera at every junction.

use std::f64::consts::TAU;
use std::fmt;

use myrmex_model::geometry::Position;

/// In each town, the police and the toll operator watch alternate junctions.
pub const SITES: [&str; 4] = ["ashford-police", "ashford-tolls", "brill-police", "brill-tolls"];

pub const TOWN_COUNT: u8 = 2;
pub const RING_COUNT: u8 = 5;
pub const AVENUE_COUNT: u8 = 12;

const RING_NAMES: [&str; RING_COUNT as usize] = ["1st", "2nd", "3rd", "4th", "5th"];
const AVENUE_NAMES: [[&str; AVENUE_COUNT as usize]; TOWN_COUNT as usize] = [
    ["Alder", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Larch", "Maple", "Oak", "Pine", "Rowan", "Willow"],
    ["Crane", "Dove", "Finch", "Gull", "Heron", "Kite", "Lark", "Owl", "Robin", "Swift", "Tern", "Wren"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Junction {
    pub town: u8,
    /// Index from the centre outward.
    pub ring: u8,
    /// Index clockwise from north.
    pub avenue: u8,
}

pub fn iter_junctions() -> impl Iterator<Item = Junction> {
    (0..TOWN_COUNT * RING_COUNT * AVENUE_COUNT).map(|n| Junction {
        town: n / AVENUE_COUNT / RING_COUNT,
        ring: n / AVENUE_COUNT % RING_COUNT,
        avenue: n % AVENUE_COUNT,
    })
}

impl Junction {
    pub fn get_site_index(self) -> usize {
        usize::from(2 * self.town + (self.ring + self.avenue) % 2)
    }

    pub fn get_position(self) -> Position {
        let degrees = 0.009 * f64::from(self.ring + 1);
        let angle = TAU * f64::from(self.avenue) / f64::from(AVENUE_COUNT);
        Position {
            lon: 119.2 + 0.3 * f64::from(self.town) + 1.18 * degrees * angle.sin(),
            lat: 32.4 + degrees * angle.cos(),
        }
    }

    /// Returns the junctions after `self` on the route to `destination` in the same town, each with the
    /// heading on arrival. The route changes avenue on the inner of the two rings.
    pub fn route_to(self, destination: Self) -> Vec<(Self, &'static str)> {
        let mut current = self;
        let mut route = Vec::new();
        while current != destination {
            let clockwise = (destination.avenue + AVENUE_COUNT - current.avenue) % AVENUE_COUNT;
            let (next, heading) = match clockwise {
                _ if current.ring > destination.ring => (Self { ring: current.ring - 1, ..current }, "in"),
                0 => (Self { ring: current.ring + 1, ..current }, "out"),
                steps if steps <= AVENUE_COUNT / 2 => {
                    (Self { avenue: (current.avenue + 1) % AVENUE_COUNT, ..current }, "clockwise")
                }
                _ => (
                    Self { avenue: (current.avenue + AVENUE_COUNT - 1) % AVENUE_COUNT, ..current },
                    "anticlockwise",
                ),
            };
            current = next;
            route.push((current, heading));
        }
        route
    }
}

impl fmt::Display for Junction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} Ave at {} Ring",
            AVENUE_NAMES[usize::from(self.town)][usize::from(self.avenue)],
            RING_NAMES[usize::from(self.ring)]
        )
    }
}
