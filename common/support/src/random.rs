//! Secrets and identifiers from the random number generator of the operating system.

pub fn generate_random_bytes<const BYTES: usize>() -> anyhow::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("cannot generate random bytes: {error}"))?;
    Ok(bytes)
}

/// Returns `BYTES` random bytes as two hexadecimal digits each.
pub fn generate_random_hex<const BYTES: usize>() -> anyhow::Result<String> {
    Ok(generate_random_bytes::<BYTES>()?.iter().map(|byte| format!("{byte:02x}")).collect())
}
