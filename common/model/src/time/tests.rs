//! Compares the time types with jiff and with plain integers.

use jiff::Timestamp;
use jiff::tz::Offset;
use proptest::prelude::*;

use super::*;
use crate::testing::make_seeded_config;
use crate::units::{Milliseconds, Quantity};

/// The years 1843 to 2223.
const MILLISECONDS: std::ops::Range<i64> = -4_000_000_000_000..8_000_000_000_000;

#[test]
fn week_starts_on_monday() {
    let friday_evening = LocalTime::EPOCH + 1_388_174_588 * SECOND;
    let format = |time| Cycle::Week.format_time(Cycle::Week.fold_time(time));
    assert_eq!(friday_evening.format_iso(Some(-210)), "2013-12-27T20:03:08-03:30");
    assert_eq!(format(friday_evening), "Friday 20:03:08");
    assert_eq!(format(LocalTime::EPOCH - MILLISECOND), "Wednesday 23:59:59");
}

#[test]
fn offset_wraps_around_cycle_end() {
    assert_eq!(Cycle::Week.compute_offset(WEEK - MINUTE, MINUTE), 2 * MINUTE);
    assert_eq!(Cycle::Day.compute_offset(MINUTE, DAY - MINUTE), -2 * MINUTE);
    assert_eq!(Cycle::None.compute_offset(MINUTE, WEEK), WEEK - MINUTE);
}

#[test]
fn quantity_is_rounded_in_the_requested_direction() {
    let quantity = Quantity::<Milliseconds>::new(1.5);
    assert_eq!([quantity.to_duration(), quantity.to_duration_ceil()], [MILLISECOND, 2 * MILLISECOND]);
    assert_eq!((90 * MINUTE).to_quantity().to_string(), "90min");
}

proptest! {
    #![proptest_config(make_seeded_config())]

    #[test]
    fn local_time_matches_jiff(milliseconds in MILLISECONDS, utc_offset_minutes in -900..900i16) {
        let offset = Offset::from_seconds(60 * i32::from(utc_offset_minutes)).unwrap();
        let expected = offset.to_datetime(Timestamp::from_millisecond(milliseconds).unwrap());
        let instant = Instant::from_millis(milliseconds);
        let actual = instant.to_local(utc_offset_minutes);
        prop_assert_eq!(actual.to_civil_time(), expected);
        prop_assert_eq!(LocalTime::from_civil_time(expected), actual);
        prop_assert_eq!(actual.to_instant(utc_offset_minutes), instant);
        prop_assert_eq!(actual.hour_of_day(), expected.hour() as usize);
        prop_assert_eq!(actual.start_of_day().to_civil_time(), expected.start_of_day());
        prop_assert_eq!(LocalTime::from_epoch_day(actual.epoch_day()) + actual.time_of_day(), actual);
        let weekday_index = expected.weekday().to_monday_zero_offset();
        prop_assert_eq!(get_weekday_index(actual.epoch_day()), weekday_index as usize);
        prop_assert_eq!(Cycle::Week.fold_time(actual), i64::from(weekday_index) * DAY + actual.time_of_day());
    }

    #[test]
    fn division_rounds_like_integer_division(dividend in MILLISECONDS, divisor in 1..100_000_000i64) {
        let duration = Duration::from_millis(dividend);
        let step = Duration::from_millis(divisor);
        prop_assert_eq!(duration / step, dividend / divisor);
        prop_assert_eq!((duration / divisor).as_millis(), dividend / divisor);
        prop_assert_eq!((duration % step).as_millis(), dividend % divisor);
        let instant = Instant::EPOCH + duration;
        prop_assert_eq!(instant.div_euclid(step), dividend.div_euclid(divisor));
        prop_assert_eq!(instant.rem_euclid(step).as_millis(), dividend.rem_euclid(divisor));
        prop_assert_eq!(instant.floor_to(step), Instant::EPOCH + dividend.div_euclid(divisor) * step);
    }

    #[test]
    fn saturating_operations_match_integers(a in any::<i64>(), b in any::<i64>()) {
        let instant = Instant::from_millis(a);
        let duration = Duration::from_millis(b);
        prop_assert_eq!(instant.saturating_add(duration).as_millis(), a.saturating_add(b));
        prop_assert_eq!(
            instant.saturating_duration_since(Instant::from_millis(b)).as_millis(),
            a.saturating_sub(b)
        );
        prop_assert_eq!(duration.saturating_mul(a).as_millis(), b.saturating_mul(a));
    }
}
