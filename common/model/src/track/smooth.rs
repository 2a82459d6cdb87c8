//! The particle filter of APDS: initialise, predict, weight, resample.
//!
//! It differs from the paper in two ways. A particle has a velocity, since the estimate would otherwise lag
//! behind a moving vehicle. And the proposal is conditioned on the new fix, since after a long gap no
//! particle would otherwise be near it. The axes are independent, so each has its own particles.

use super::point::TrackPoint;
use super::{CleaningOptions, CoordinateSystem};
use crate::random::SplitMix64;

/// The standard deviation of the initial velocity, in m/s.
const INITIAL_VELOCITY_DEVIATION: f64 = 15.0;

/// A fix this many standard deviations from every particle resets the filter.
const RESET_DEVIATIONS: f64 = 4.0;

#[derive(Clone, Copy, Default)]
struct Particle {
    position: f64,
    velocity: f64,
}

#[derive(Clone)]
struct ParticleFilter {
    fix_variance: f64,
    /// The increase of the velocity's variance per second.
    process_noise: f64,
    particles: Vec<Particle>,
    /// Each particle's predicted state and its weight.
    weighted: Vec<(Particle, f64)>,
}

pub(super) fn smooth_track(
    track: &mut [TrackPoint],
    coordinate_system: CoordinateSystem,
    cleaning: &CleaningOptions,
) {
    let filter = ParticleFilter {
        fix_variance: cleaning.fix_error.amount().powi(2),
        process_noise: cleaning.agility.powi(2),
        particles: vec![Particle::default(); cleaning.particles as usize],
        weighted: Vec::new(),
    };
    let mut filters = vec![filter; coordinate_system.select_value(3, 2)];
    let mut previous_instant = None;
    for point in track {
        let [x, y] = point.coordinates.map(f64::to_bits);
        let mut random = SplitMix64::new(cleaning.seed, &[point.instant.as_millis() as u64, x, y]);
        let start_instant = previous_instant.replace(point.instant).filter(|_| !point.follows_jump);
        let seconds = start_instant.map(|start_instant| (point.instant - start_instant).as_seconds_f64());
        for (filter, axis) in filters.iter_mut().zip(&mut point.position.0) {
            match seconds.and_then(|seconds| filter.update_estimate(*axis, seconds, &mut random)) {
                Some(estimate) => *axis = estimate,
                None => filter.reset_particles(*axis, &mut random),
            }
        }
        point.position = coordinate_system.project_to_surface(point.position);
        point.coordinates = coordinate_system.to_coordinates(point.position);
    }
}

impl ParticleFilter {
    fn reset_particles(&mut self, fix: f64, random: &mut SplitMix64) {
        let deviation = self.fix_variance.sqrt();
        self.particles.fill_with(|| Particle {
            position: fix + deviation * random.sample_normal(),
            velocity: INITIAL_VELOCITY_DEVIATION * random.sample_normal(),
        });
    }

    /// Returns the estimated position at the new fix, or `None` if no particle is consistent with it.
    fn update_estimate(&mut self, fix: f64, seconds: f64, random: &mut SplitMix64) -> Option<f64> {
        let motion_variance = self.process_noise * seconds.powi(3) / 3.0;
        let variance = motion_variance + self.fix_variance;
        self.weighted.clear();
        self.weighted.extend(self.particles.iter().map(|&Particle { position, velocity }| {
            let position = position + velocity * seconds;
            (Particle { position, velocity }, (-0.5 * (fix - position).powi(2) / variance).exp())
        }));
        let total_weight: f64 = self.weighted.iter().map(|(_, weight)| weight).sum();
        if total_weight < (-0.5 * RESET_DEVIATIONS.powi(2)).exp() {
            return None;
        }
        let mean_residual =
            self.weighted.iter().map(|(particle, weight)| (particle.position - fix) * weight).sum::<f64>()
                / total_weight;

        let gain = motion_variance / variance;
        let place_deviation = (gain * self.fix_variance).sqrt();
        let velocity_deviation = (self.process_noise * seconds / 4.0).sqrt();
        // Systematic resampling: one random offset, then equal strides through the weights.
        let stride = total_weight / self.particles.len() as f64;
        let mut remaining_weight = stride * random.sample_uniform();
        let mut parent = 0;
        for particle in &mut self.particles {
            while remaining_weight > self.weighted[parent].1 && parent + 1 < self.weighted.len() {
                remaining_weight -= self.weighted[parent].1;
                parent += 1;
            }
            remaining_weight += stride;
            let Particle { position, velocity } = self.weighted[parent].0;
            let displacement = gain * (fix - position) + place_deviation * random.sample_normal();
            *particle = Particle {
                position: position + displacement,
                velocity: velocity
                    + 1.5 * displacement / seconds
                    + velocity_deviation * random.sample_normal(),
            };
        }
        Some(fix + (1.0 - gain) * mean_residual)
    }
}
