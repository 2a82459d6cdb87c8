//! Option values with units, such as `15min` and `800m`, and numbers with bounds.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A physical dimension and its units.
pub trait Dimension: Copy {
    /// Each unit's name and size, smallest first.
    const UNITS: &[(&str, f64)];
}

/// A positive amount of dimension `D`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String", bound = "")]
pub struct Quantity<D: Dimension>(f64, PhantomData<D>);

impl<D: Dimension> Quantity<D> {
    /// `amount` must be positive, in the dimension's smallest unit.
    pub fn new(amount: f64) -> Self {
        Self(amount, PhantomData)
    }

    /// Returns the amount in the dimension's smallest unit.
    pub fn amount(self) -> f64 {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milliseconds {}

impl Dimension for Milliseconds {
    const UNITS: &[(&str, f64)] = &[("ms", 1.0), ("s", 1e3), ("min", 6e4), ("h", 3.6e6), ("d", 8.64e7)];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metres {}

impl Dimension for Metres {
    const UNITS: &[(&str, f64)] = &[("m", 1.0), ("km", 1e3)];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kmh {}

impl Dimension for Kmh {
    const UNITS: &[(&str, f64)] = &[("km/h", 1.0)];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bytes {}

impl Dimension for Bytes {
    const UNITS: &[(&str, f64)] =
        &[("B", 1.0), ("KiB", 1024.0), ("MiB", 1_048_576.0), ("GiB", 1_073_741_824.0)];
}

impl<D: Dimension> FromStr for Quantity<D> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let size = D::UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
        match (number.trim().parse::<f64>(), size) {
            (Ok(number), Some((_, size))) if (1e-3..1e15).contains(&(number * size)) => {
                Ok(Self(number * size, PhantomData))
            }
            _ => {
                let units: Vec<_> = D::UNITS.iter().map(|(name, _)| *name).collect();
                Err(format!("give a number above zero and a unit ({})", units.join(", ")))
            }
        }
    }
}

impl<D: Dimension> fmt::Display for Quantity<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, size) = D::UNITS.iter().rfind(|(_, size)| self.0 % size == 0.0).unwrap_or(&D::UNITS[0]);
        write!(f, "{}{unit}", self.0 / size)
    }
}

impl<D: Dimension> TryFrom<String> for Quantity<D> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl<D: Dimension> From<Quantity<D>> for String {
    fn from(quantity: Quantity<D>) -> Self {
        quantity.to_string()
    }
}

/// Returns a parser for an option that takes a number in `min..=max`.
pub fn make_range_parser(min: f64, max: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (min..=max).contains(number));
        number.ok_or_else(|| format!("give a number from {min} to {max}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantity_displays_in_largest_whole_unit() {
        let time: Quantity<Milliseconds> = "1.5 H".parse().unwrap();
        assert_eq!((time.amount(), time.to_string().as_str()), (5.4e6, "90min"));
        assert_eq!("0.8km".parse::<Quantity<Metres>>().unwrap().to_string(), "800m");
    }

    #[test]
    fn missing_unit_or_invalid_amount_is_rejected() {
        for text in ["15", "15m", "0s", "-1h", "min", "infs", ""] {
            assert!(text.parse::<Quantity<Milliseconds>>().unwrap_err().contains("min"), "{text}");
        }
        assert!(make_range_parser(0.0, 1.0)("NaN").is_err());
    }
}
