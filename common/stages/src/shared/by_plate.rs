//! A map from a site's plate indexes to values, without hashing.

/// Grows on demand. Plate indexes differ between runs, so no result may depend on their order.
#[derive(Default)]
pub struct PlateMap<T>(Vec<T>);

impl<T: Clone + Default> PlateMap<T> {
    #[inline]
    pub fn entry(&mut self, plate: u32) -> &mut T {
        if plate as usize >= self.0.len() {
            self.0.resize(plate as usize + 1, T::default());
        }
        &mut self.0[plate as usize]
    }
}
