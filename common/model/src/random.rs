//! Pseudorandom numbers that depend only on a seed and a key, and not on the thread or order of sampling.

/// The SplitMix64 generator.
pub struct SplitMix64(u64);

impl SplitMix64 {
    #[inline]
    pub fn new(seed: u64, key: &[u64]) -> Self {
        Self(key.iter().fold(Self(seed).next_u64(), |state, word| Self(state ^ word).next_u64()))
    }

    #[inline]
    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// Samples uniformly from [0, 1).
    #[inline]
    pub fn sample_uniform(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Samples an approximately standard normal value: the scaled sum of four uniform values.
    #[inline]
    pub fn sample_normal(&mut self) -> f64 {
        let bits = self.next_u64();
        let sum: u32 = (0..4).map(|part| u32::from((bits >> (16 * part)) as u16)).sum();
        (f64::from(sum) - 2.0 * 65_535.0) * (3f64.sqrt() / 65_536.0)
    }
}
