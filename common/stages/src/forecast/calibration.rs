//! Corrects the reliability estimates by backtesting them on the job's own history.
//!
//! A reliability is constant, but real groups drift and dissolve. Each group is therefore forecast from past
//! *origins*, and a logistic regression maps those forecasts and the recent attendance to what followed.

use super::group_forecast::GroupForecast;
use super::reliability::{AttendanceHistory, estimate_probabilities};

/// Origins are one cycle apart.
const MAX_ORIGIN_COUNT: i32 = 26;

/// An origin counts only if the group had this age and this many appearances by then. Otherwise the group was
/// detected because of what followed, which would bias the backtest upward.
const MIN_AGE_CYCLES: i32 = 2;
const MIN_APPEARANCE_COUNT: usize = 3;

/// An origin also needs this many cycles of the log before it. In a shorter log, the tested week has largely
/// determined the groups' weekdays and times.
const MIN_LOG_CYCLES: i32 = 4;

/// The weight of a date in the recent attendance halves in this many days.
const HALF_LIFE_DAYS: f64 = 7.0;

/// The number of dates by which the recent attendance is shrunk towards the reliability.
const SHRINKAGE_DATE_COUNT: f64 = 0.5;

/// The weight of the penalty on a coefficient's squared distance from its prior.
const RIDGE_PENALTY: f64 = 5.0;
const MAX_NEWTON_ITERATIONS: usize = 50;

/// A constant, the log-odds of the reliability, and the excess log-odds of the recent attendance.
type Features = [f64; 3];

/// The coefficients that leave a reliability unchanged.
const IDENTITY: Features = [0.0, 1.0, 0.0];

/// One group's forecast at one origin, and its outcome in one later week.
struct Sample {
    features: Features,
    appearance_count: f64,
    date_count: f64,
}

/// Returns, for each of `forecasts`, the probability of an appearance in each of the `week_count` weeks from
/// `start_date`.
pub fn calibrate_probabilities(
    forecasts: &[GroupForecast],
    start_date: i32,
    cycle_day_count: i32,
    week_count: usize,
) -> Vec<Vec<f64>> {
    let first_dates = forecasts.iter().filter_map(|forecast| Some(forecast.outcomes.first()?.0));
    let earliest_origin = first_dates.min().unwrap_or(start_date) + MIN_LOG_CYCLES * cycle_day_count;
    let past_origins = forecasts.iter().flat_map(|forecast| {
        let mut appearances = forecast.outcomes.iter().filter(|&&(_, has_appeared)| has_appeared);
        let detection_date = appearances.nth(MIN_APPEARANCE_COUNT - 1).map_or(i32::MAX, |(date, _)| date + 1);
        let min_origin = detection_date.max(forecast.first_date + MIN_AGE_CYCLES * cycle_day_count);
        let origins = (1..=MAX_ORIGIN_COUNT).map(move |cycle| start_date - cycle * cycle_day_count);
        origins
            .take_while(move |&origin| origin >= min_origin.max(earliest_origin))
            .map(move |origin| (forecast, origin, forecast.summarise_history(origin)))
    });
    let past_origins: Vec<(&GroupForecast, i32, AttendanceHistory)> = past_origins.collect();
    let histories = Vec::from_iter(forecasts.iter().map(|forecast| forecast.summarise_history(i32::MAX)));
    let past_histories = past_origins.iter().map(|&(.., history)| history);
    let reliabilities = estimate_probabilities(histories.iter().copied(), past_histories);
    let past_features = Vec::from_iter(past_origins.iter().map(|(forecast, origin, history)| {
        compute_features(reliabilities[history], forecast.get_outcomes(i32::MIN..*origin), *origin)
    }));

    // A week that the history is too short to test keeps the coefficients of the week before.
    let models = (0..week_count as i32).scan(IDENTITY, |coefficients, week| {
        let samples =
            past_origins.iter().zip(&past_features).filter_map(|(&(forecast, origin, _), &features)| {
                let outcomes = forecast.get_outcomes(origin + 7 * week..origin + 7 * (week + 1));
                let appearance_count =
                    outcomes.iter().filter(|&&(_, has_appeared)| has_appeared).count() as f64;
                (!outcomes.is_empty()).then_some(Sample {
                    features,
                    appearance_count,
                    date_count: outcomes.len() as f64,
                })
            });
        *coefficients = fit_logistic_regression(&Vec::from_iter(samples), *coefficients);
        Some(*coefficients)
    });
    let models: Vec<Features> = models.collect();
    let predict_weeks = |(forecast, history): (&GroupForecast, &AttendanceHistory)| {
        let features = compute_features(reliabilities[history], &forecast.outcomes, start_date);
        models.iter().map(|&coefficients| predict_probability(coefficients, features)).collect()
    };
    forecasts.iter().zip(&histories).map(predict_weeks).collect()
}

fn compute_features(reliability: f64, outcomes: &[(i32, bool)], origin: i32) -> Features {
    let (mut appearance_weight, mut total_weight) =
        (SHRINKAGE_DATE_COUNT * reliability, SHRINKAGE_DATE_COUNT);
    // Older dates weigh under a thousandth.
    let is_recent = |(date, _): &&(i32, bool)| f64::from(origin - date) < 10.0 * HALF_LIFE_DAYS;
    for &(date, has_appeared) in outcomes.iter().rev().take_while(is_recent) {
        let weight = (f64::from(date - origin) / HALF_LIFE_DAYS).exp2();
        appearance_weight += weight * f64::from(has_appeared);
        total_weight += weight;
    }
    let [overall, recent] = [reliability, appearance_weight / total_weight].map(|p| (p / (1.0 - p)).ln());
    [1.0, overall, recent - overall]
}

fn predict_probability(coefficients: Features, features: Features) -> f64 {
    let log_odds: f64 =
        coefficients.iter().zip(features).map(|(coefficient, value)| coefficient * value).sum();
    1.0 / (1.0 + (-log_odds).exp())
}

/// Maximizes the likelihood of `samples`, with a ridge penalty around `prior`, by Newton's method.
fn fit_logistic_regression(samples: &[Sample], prior: Features) -> Features {
    let mut coefficients = prior;
    for _ in 0..MAX_NEWTON_ITERATIONS {
        let mut gradient: Features =
            std::array::from_fn(|row| RIDGE_PENALTY * (prior[row] - coefficients[row]));
        let mut hessian = [[RIDGE_PENALTY, 0.0, 0.0], [0.0, RIDGE_PENALTY, 0.0], [0.0, 0.0, RIDGE_PENALTY]];
        for &Sample { features, appearance_count, date_count } in samples {
            let probability = predict_probability(coefficients, features);
            let variance = date_count * probability * (1.0 - probability);
            for (row, value) in features.into_iter().enumerate() {
                gradient[row] += value * (appearance_count - date_count * probability);
                hessian[row]
                    .iter_mut()
                    .zip(features)
                    .for_each(|(sum, other)| *sum += variance * value * other);
            }
        }
        // Cramer's rule; the Hessian is symmetric and positive definite.
        let step: Features = std::array::from_fn(|row| {
            let mut matrix = hessian;
            matrix[row] = gradient;
            compute_determinant(matrix) / compute_determinant(hessian)
        });
        // A full step can overshoot where the probabilities are near 0 or 1.
        let length = step.iter().map(|value| value.abs()).sum::<f64>();
        coefficients
            .iter_mut()
            .zip(step)
            .for_each(|(coefficient, value)| *coefficient += value / (1.0 + length));
        if length < 1e-6 {
            break;
        }
    }
    coefficients
}

fn compute_determinant([top, middle, bottom]: [Features; 3]) -> f64 {
    let compute_term = |column: usize| {
        let (next, last) = ((column + 1) % 3, (column + 2) % 3);
        top[column] * (middle[next] * bottom[last] - middle[last] * bottom[next])
    };
    (0..3).map(compute_term).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn no_nearby_coefficients_have_a_higher_penalized_likelihood(
            rows in prop::collection::vec((-4.0..4.0, -4.0..2.0, 0..200u8, 0..200u8), 0..30),
        ) {
            let samples = Vec::from_iter(rows.iter().map(|&(overall, recent, present, absent)| Sample {
                features: [1.0, overall, recent],
                appearance_count: present.into(),
                date_count: f64::from(present) + f64::from(absent),
            }));
            let compute_objective = |coefficients: Features| {
                let log_likelihoods = samples.iter().map(|sample| {
                    let p = predict_probability(coefficients, sample.features);
                    sample.appearance_count * p.ln() + (sample.date_count - sample.appearance_count) * (1.0 - p).ln()
                });
                let penalty: f64 = (0..3).map(|index| (coefficients[index] - IDENTITY[index]).powi(2)).sum();
                log_likelihoods.sum::<f64>() - RIDGE_PENALTY * penalty / 2.0
            };
            let fitted = fit_logistic_regression(&samples, IDENTITY);
            for (index, offset) in (0..3).flat_map(|index| [(index, -0.001), (index, 0.001)]) {
                let mut nearby = fitted;
                nearby[index] += offset;
                prop_assert!(compute_objective(nearby) < compute_objective(fitted));
            }
        }
    }
}
